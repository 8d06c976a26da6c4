"""The model card: what an exported model does, how well, and under which licence."""

import re

from replens.core.errors import listing
from replens.core.section import Record

_ANSWERS = {
    "classify": "one class",
    "multilabel": "any number of labels",
    "regress": "a number",
    "retrieve": "the nearest gallery images",
}
_FRAMINGS = {"crop": "its own crop", "tiles": "the mean over square tiles", "squash": "squashed", "pad": "padded"}


def model_card(description: Record, onnx: bool) -> str:
    """The card as Markdown."""
    backbone, expected = description["backbone"], description["expected"]
    preprocessing, decoding = backbone["preprocessing"], description["decoding"]
    facts = {
        "Answers with": _ANSWERS[description["task"]],
        "Target": description["target"],
        "Classes": listing(description["classes"], most=30),
        "Fitted on": f"all {description['images']:,} labelled images of {description['dataset']}",
        "Expected score": expected["text"],
        "Backbone": f"{backbone['name']} ({backbone['architecture']})",
        "Backbone's licence": backbone["licence"] or "not stated with the weights; ask their publisher",
        "Layer": description["layer"] or "the default features",
        "Input": f"{description['image_size']} px, {_FRAMINGS[description['framing']]}",
        "Preprocessing": ", ".join(f"{name} {value}" for name, value in preprocessing.items()),
        "Preprocessing from": backbone["preprocessing_source"],
        "Bands": listing(decoding.get("bands", [])),
        "Intensity scale": " to ".join(f"{end:g}" for end in decoding.get("intensity", [])),
        "Precision": description["precision"],
    }
    lines = [f"# {_as_text(backbone['name'])} on {_as_text(description['dataset'])}", "", "| | |", "|---|---|"]
    lines += [f"| {name} | {_as_text(value)} |" for name, value in facts.items() if value]
    lines += [
        "",
        expected["basis"],
        "The score and the confidences hold for images like those that it was fitted on. "
        "The column `unfamiliar` marks images that are not.",
        "",
        "```sh",
        "replens predict THIS_FOLDER new-images/ --out labels.csv",
        "```",
    ]
    if onnx:
        lines += ["", "`model.onnx` is the same model as one graph. Its input and outputs are in its `doc_string`."]
    return "\n".join([*lines, ""])


def _as_text(text: str) -> str:
    """A user's names must not become markup."""
    return re.sub(r"([\\`*\[\]|<>&])", r"\\\1", " ".join(text.split()))
