"""A paper's values beside ours, wherever the study ran that paper's own models and datasets."""

import pandas as pd

from replens.analyses import Findings
from replens.core.section import Figure, Format, Record
from replens.study.opening import OpenStudy
from replens.study.spec import BUNDLED

_KEY = ["analysis", "metric", "dataset", "target", "model", "other", "slice"]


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
            ours[tuple(row.get(name) or "" for name in _KEY)] = row["value"]

    found = Findings("Beside the published values")
    tables: dict[tuple[str, Format], list[Record]] = {}
    for paper in papers.to_dict("records"):
        key = {name: paper[name] for name in _KEY}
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
