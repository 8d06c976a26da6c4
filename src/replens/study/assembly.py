"""From each dataset's findings to one `Results`."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from replens.analyses import Findings, Trial
from replens.analyses.findings import Failure, Standout
from replens.core.errors import joined
from replens.core.results import FINDING_COLUMNS, Results, results_table
from replens.core.section import Record
from replens.evaluation import prediction_table, predictions_frame
from replens.study.files import study_text
from replens.study.opening import OpenStudy
from replens.study.overview import beside_published, model_table, ranks_across

_MOST_PROBABILITIES = 20_000_000
"""In the table of predictions, unless the deciding metric needs them. Writing it takes about 20 bytes for each."""


@dataclass(frozen=True)
class DatasetResults:
    trial: Trial
    findings: dict[str, Findings]
    """By the analysis's name in the study."""
    failures: list[Failure]


def assemble(opened: OpenStudy, outcomes: list[DatasetResults]) -> Results:
    parts: list[tuple[str, str, Findings]] = []
    failures: dict[tuple[str, str], str] = {}
    for outcome in outcomes:
        dataset = outcome.trial.dataset.name
        answer_first = sorted(outcome.findings.items(), key=lambda item: item[1].verdict is None)
        parts += [(analysis, dataset, found) for analysis, found in answer_first]
        failures |= {(f"{each.what} on {dataset}", each.why): each.traceback for each in outcome.failures}
    verdicts = {outcome.trial.dataset.name: _verdict(outcome) for outcome in outcomes}
    own_rows = _rows(parts)
    before = [("summary", "", found) for found in ranks_across(verdicts, own_rows)]
    after = [("published", "", found) for found in beside_published(opened, own_rows)]
    parts = [*before, *parts, *after, ("models", "", model_table(opened, outcomes[0].trial.layers))]

    flagged = [line | {"dataset": dataset} for _, dataset, found in parts for line in found.flagged]
    models = [str(spec.name) for spec, _ in opened.models]
    compared = joined(models, 3)
    if opened.study.search:  # the finalists get the first colours
        compared = f"A search among {len(models)} models"
        models = list(dict.fromkeys([*(model.name for model in outcomes[0].trial.models), *models]))
    cache = outcomes[0].trial.cache
    return Results(
        table=results_table(_rows(parts)),
        predictions=_predictions(outcomes),
        verdict=verdicts,
        sections=[replace(found.section(), analysis=analysis, dataset=dataset) for analysis, dataset, found in parts],
        models=models,
        failures=[{"what": what, "why": why} for what, why in failures],
        images={key: image for _, _, found in parts for key, image in found.images.items()},
        title=opened.study.title or f"{compared} on {joined(verdicts, 3)}",
        study=study_text(opened, {"device": cache.device.type, "precision": cache.precision}),
        findings=pd.DataFrame(flagged, columns=FINDING_COLUMNS),
        log="\n".join(f"{what} failed:\n{traceback}" for (what, _), traceback in failures.items()),
        live=opened,
    )


def _rows(parts: list[tuple[str, str, Findings]]) -> list[Record]:
    rows = []
    for analysis, dataset, found in parts:
        rows += [{"dataset": dataset} | row | {"analysis": analysis} for row in found.rows]
    return rows


def _verdict(outcome: DatasetResults) -> Record:
    findings = outcome.findings
    for analysis, found in findings.items():
        if found.verdict:
            caveats = [_caveat(found.verdict["best"], each.standout) for each in findings.values() if each.standout]
            sentence = " ".join([found.verdict["sentence"], *filter(None, caveats)])
            return found.verdict | {"sentence": sentence, "analysis": analysis}
    first = next((found.sentence for found in findings.values() if found.sentence), "Nothing could be computed.")
    cause = "" if outcome.trial.labelled else "There are no labels to classify, so no model is ranked. "
    return {"winner": None, "contenders": [], "best": None, "sentence": cause + first}


def _caveat(top_scorer: str, standout: Standout) -> str:
    if top_scorer == standout.best or top_scorer not in standout.judged:
        return ""
    sureness = ", though within noise" if top_scorer in standout.contenders else ""
    return f"The top scorer is not the {standout.quality}: {standout.best} is{sureness}."


def _predictions(outcomes: list[DatasetResults]) -> pd.DataFrame:
    """Several analyses may use one probe, or score overlapping samples in one view. Each answer is written once."""
    tables, crowded = [], _count_probabilities(outcomes) > _MOST_PROBABILITIES
    written: dict[tuple[object, ...], np.ndarray] = {}
    for outcome in outcomes:
        dataset = outcome.trial.dataset
        groups = dataset.column(dataset.group) if dataset.group else None
        for found in outcome.findings.values():
            for fit, outputs in found.predictions:
                model = fit.model
                who: Record = {"dataset": dataset.name, "target": fit.trial.target.name, "probe": fit.probe.name}
                who |= {"model": model.name, "epoch": model.epoch, "run": model.replicate, "layer": fit.layer}
                key = (*who.values(), fit.view if isinstance(fit.view, str) else hash(tuple(fit.view)))
                new = outputs.take(np.flatnonzero(~np.isin(outputs.rows, written.get(key, []))))
                if len(new.rows):
                    written[key] = np.union1d(written.get(key, new.rows), new.rows)
                    view = fit.view if isinstance(fit.view, str) else fit.view[np.isin(np.asarray(fit.rows), new.rows)]
                    if crowded and new.target.task.has_classes and not fit.metrics[0].needs_probabilities:
                        who |= {"probabilities": None, "classes": None}
                    tables.append(prediction_table(new, dataset.ids, groups, **who, view=view))
    return predictions_frame(tables)


def _count_probabilities(outcomes: list[DatasetResults]) -> int:
    runs = []
    for outcome in outcomes:
        for found in outcome.findings.values():
            for _, outputs in found.predictions:
                runs += outputs.runs
    return sum(run.answers.probabilities.size for run in runs if run.answers.probabilities is not None)
