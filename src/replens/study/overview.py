"""The sections about the study as a whole: ranks across datasets, a paper's values, and what each model is."""

import pandas as pd

from replens.analyses import Findings
from replens.analyses.describe.phrases import extreme
from replens.core.errors import joined
from replens.core.section import Figure, Format, Record
from replens.study.opening import OpenStudy
from replens.study.spec import BUNDLED

_PUBLISHED_KEY = ["analysis", "metric", "dataset", "target", "model", "other", "slice"]


def ranks_across(verdicts: dict[str, Record], rows: list[Record]) -> list[Findings]:
    """One section, or none unless several datasets have a verdict."""
    verdicts = {dataset: verdict for dataset, verdict in verdicts.items() if verdict["best"]}
    if len(verdicts) < 2:
        return []
    found, ranks = Findings("Across datasets", headline=True), {}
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


def beside_published(opened: OpenStudy, rows: list[Record]) -> list[Findings]:
    """One section, or none if no published value concerns this run."""
    study = opened.study
    if not study.published:
        return []
    papers = pd.read_csv(BUNDLED / f"{study.published}.csv", dtype=str, keep_default_na=False)
    models = {spec.name for spec, series in opened.models if spec.objective or series[0].card.zoo == spec.name}
    datasets = {dataset.name for _, dataset in opened.datasets if dataset.layout == dataset.name}
    ours = {}
    for row in rows:
        if row.get("seed") is None and row["value"] is not None and row["dataset"] in datasets:
            ours[tuple(row.get(name) or "" for name in _PUBLISHED_KEY)] = row["value"]

    found = Findings("Beside the published values")
    tables: dict[tuple[str, Format], list[Record]] = {}
    for paper in papers.to_dict("records"):
        key = {name: paper[name] for name in _PUBLISHED_KEY}
        if tuple(key.values()) not in ours or not set(paper["needs"].split()) <= models:
            continue
        note = f"{paper['source']}; suspect: {paper['suspect']}" if paper["suspect"] else paper["source"]
        found.add(value=float(paper["value"]), protocol=paper["analysis"], note=note, **key)
        parts = [paper[name] for name in ("metric", "other", "slice", "target") if paper[name] not in ("", "label")]
        line = {"dataset": paper["dataset"], "model": paper["model"], "quantity": ", ".join(parts)}
        line.update(published=float(paper["value"]), ours=ours[tuple(key.values())], suspect=paper["suspect"])
        tables.setdefault((paper["source"], paper["format"]), []).append(line)
    if not found.rows:
        return []
    suspect = sum("suspect" in row["note"] for row in found.rows)
    found.sentence = (
        f"{len(found.rows):,} published values have a counterpart here; {suspect:,} of them are marked as suspect."
    )
    if changes := [change for change in study.changes if not change.startswith("device=")]:
        found.notes.append(
            f"This run changed the paper's settings ({'; '.join(changes)}), so values may differ for that reason."
        )
    found.figures = [
        Figure("table", source, lines, formats={"published": style, "ours": style}, folded=len(tables) > 3)
        for (source, style), lines in tables.items()
    ]
    return [found]


def model_table(opened: OpenStudy, layers: dict[str, str]) -> Findings:
    found = Findings("Models", "Each model ran with its own preprocessing, which study.toml records in full.")
    recorded = opened.study.provenance.get("models", {})
    lines = []
    for spec, series in opened.models:
        card, layer = series[-1].card, layers.get(str(spec.name), "")
        name, _, pooling = card.resolve(layer).partition(":")
        line = {
            "model": spec.name,
            "architecture": card.architecture,
            "input": card.image_size or None,
            "preprocessing": card.preprocessing_source,
            "layer": name or card.layer,
            "pooling": pooling or card.pooling,
            "width": None if layer else card.width,
            "weights": card.weights_hash[:12],
        }
        lines.append(line)
        if card.mapping:
            found.notes.append(f"{spec.name}: {card.mapping}")
        if recorded.get(spec.name, {}).get("weights_hash", card.weights_hash) != card.weights_hash:
            found.notes.append(f"{spec.name} has other weights now than when this study file was written.")
    formats: dict[str, Format] = {"input": "integer", "width": "integer"}
    found.figures = [Figure("table", "Models", lines, formats=formats)]
    return found
