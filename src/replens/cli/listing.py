"""`replens list`."""

import tomllib
from typing import Annotated

from typer import Argument

from replens.cli.summary import print_table
from replens.core import registry
from replens.core.errors import InputError, unknown_name

_REGISTRIES = ("datasets", "tasks", "metrics", "analyses", "measures", "probes", "views", "objectives")
_KINDS = ("models", "layers", "studies", *_REGISTRIES)


def list_things(
    kind: Annotated[str, Argument(help=", ".join(_KINDS))],
    name: Annotated[str, Argument(help="For layers, the MODEL. Otherwise, part of a name to look for.")] = "",
) -> None:
    """Show the models, datasets, layers, analyses and other parts that there are."""
    if kind in _REGISTRIES:
        found = {key: text for key, text in getattr(registry, kind).summaries().items() if name in key}
    elif kind == "models":
        from replens.models import list_models

        found = list_models(name)
    elif kind == "studies":
        from replens.study.files import bundled_studies

        paths = {key: path for key, path in bundled_studies().items() if name in key}
        found = {key: tomllib.loads(path.read_text("utf-8"))["title"] for key, path in paths.items()}
    elif kind == "layers":
        found = _layers(name)
    else:
        raise unknown_name("kind", kind, _KINDS)
    if not found:
        raise InputError(f"None of the {kind} has {name!r} in its name.")
    print_table((), found.items())


def _layers(model: str) -> dict[str, str]:
    from replens.models import load_model

    if not model:
        raise InputError("Name a model, as in `replens list layers resnet50.tv_in1k`.")
    card = load_model(model).card
    stages = {layer: f"stage{number + 1}" for number, layer in enumerate(card.stages)}
    return {layer: stages.get(layer, "") for layer in card.layers}
