"""The sections about the study as a whole: ranks across datasets, and what each model is."""

import pandas as pd

from replens.analyses import Findings
from replens.analyses.describe.phrases import extreme
from replens.core.errors import joined
from replens.core.section import Figure, Format, Record
from replens.study.opening import OpenStudy


def ranks_across(verdicts: dict[str, Record], rows: list[Record]) -> list[Findings]:
    """One section, or none unless several datasets have a verdict."""
    verdicts = {dataset: verdict for dataset, verdict in verdicts.items() if verdict["best"]}
    if len(verdicts) < 2:
        return []
    found, ranks = Findings("Across datasets"), {}
    for dataset, verdict in verdicts.items():
        wanted = (dataset, verdict["analysis"], verdict["metric"], None)
        own = [row for row in rows if (row["dataset"], row["analysis"], row["metric"], row.get("seed")) == wanted]
        scores = pd.Series({row["model"]: row["value"] for row in own}, dtype=float)
        ranks[dataset] = scores.rank(ascending=not verdict["higher_is_better"])
    table = pd.DataFrame(ranks).dropna(how="all")
    lines, cells = [], []
    for model, mean in table.mean(axis=1).sort_values(kind="stable").items():
        own_ranks = table.loc[model].dropna()
        found.add("mean_rank", mean, str(model), n=len(own_ranks))
        wins = sum(verdict["winner"] == model for verdict in verdicts.values())
        close = sum(model in verdict["contenders"] for verdict in verdicts.values())
        lines.append({"model": model, "mean rank": mean, "clear wins": wins, "contender": close})
        cells += [{"row": model, "column": dataset, "value": rank} for dataset, rank in own_ranks.items()]
    best = extreme(found.rows, style="number", highest=False)
    found.sentence = f"Over {len(verdicts)} datasets, the best mean rank goes to {best}."
    if partial := [f"{row['model']} ({row['n']})" for row in found.rows if row["n"] < len(verdicts)]:
        found.sentence += f" Some means cover fewer datasets: {joined(partial)}."
    caption = "A rank ignores the size of a gap; a clear win is one that the paired test confirms."
    found.figures = [
        Figure("table", "Ranks", lines, caption, formats={"clear wins": "integer", "contender": "integer"}),
        Figure("heatmap", "Rank by dataset", cells, "1 is the best.", folded=True),
    ]
    return [found]


def model_table(opened: OpenStudy, layers: dict[str, str]) -> Findings:
    found = Findings("Models", "Each model ran with its own preprocessing, which study.toml records in full.")
    recorded = opened.study.provenance.get("models", {})
    lines = []
    for spec, series in opened.models:
        card, layer = series[-1].card, layers.get(str(spec.name), "")
        name, _, pooling = card.resolve(layer).partition(":")
        lines.append(
            {
                "model": spec.name,
                "architecture": card.architecture,
                "input": card.image_size or None,
                "preprocessing": card.preprocessing_source,
                "layer": name or card.layer,
                "pooling": pooling or card.pooling,
                "width": None if layer else card.width,
                "weights": card.weights_hash[:12],
            }
        )
        if card.mapping:
            found.notes.append(f"{spec.name}: {card.mapping}")
        if recorded.get(spec.name, {}).get("weights_hash", card.weights_hash) != card.weights_hash:
            found.notes.append(f"{spec.name} has other weights now than when this study file was written.")
    formats: dict[str, Format] = {"input": "integer", "width": "integer"}
    found.figures = [Figure("table", "Models", lines, formats=formats)]
    return found
