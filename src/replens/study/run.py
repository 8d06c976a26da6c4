"""The one path that every comparison takes: open, reuse or compute, and publish."""

from dataclasses import replace
from pathlib import Path

from replens.core import registry
from replens.core.folder import check_writable, free_folder, publishing, stamp_of
from replens.core.hashing import code_fingerprint, fingerprint
from replens.core.progress import say
from replens.core.ranks import launch
from replens.core.results import Results
from replens.study import pretraining
from replens.study.files import NEEDED_AGAIN, library_versions, plain
from replens.study.opening import OpenStudy, fetch_candidates, load_plugins, open_study
from replens.study.spec import Study


def run_study(study: Study, base: Path, out: Path | None, *, share_out: bool = False) -> Results:
    """The study's results, also written to `out`. Under `torchrun`, every rank but the first gets empty ones.

    With `share_out`, the user did not choose `out`: if it holds the results of other data, these go beside it.
    """
    opened, out = prepare(study, base, out, share_out)
    stamp = {"data": _data_key(study, base), "settings": _settings_key(opened)}
    stored = stamp_of(out) if out and stamp["settings"] else {}
    if out and stored.get("settings") == stamp["settings"] and stored.get("inputs") == opened.key():
        say(f"Nothing has changed since the results in {out} were computed.")
        return replace(Results.load(out), live=opened)

    # These import torch, which a run that only reuses its results can do without.
    from replens.report import write_report
    from replens.study.execution import execute

    results = execute(opened)
    if out and results.study:
        out = free_folder(out, stamp["data"]) if share_out else out  # another run may have taken it meanwhile
        if stamp["settings"] and not results.failures:
            stamp["inputs"] = opened.key()
        results.folder = out
        with publishing(out, stamp) as scratch:
            results.write(scratch)
            write_report(results, scratch)
    return results


def prepare(study: Study, base: Path, out: Path | None, share_out: bool = False) -> tuple[OpenStudy, Path | None]:
    """The study with its plugins run and its models and datasets open, and the results folder, checked."""
    if out is not None:
        out = out.expanduser().absolute()
        out = free_folder(out, _data_key(study, base)) if share_out else out
        check_writable(out)
    study = pretraining.settle(load_plugins(study, base), base, out)
    opened = open_study(study, base)
    if study.search:
        fetch_candidates(opened)
    return opened, out


def _data_key(study: Study, base: Path) -> str:
    """A key for the question that the results answer: which data, and which target."""
    questions = []
    for spec in study.datasets:
        if not spec.skip and isinstance(spec.source, str | Path):
            folder = Path.cwd() if spec.outside else base
            questions.append([str((folder / spec.source).resolve()), spec.label, spec.task])
    return fingerprint(questions)


def _settings_key(opened: OpenStudy) -> str:
    """A key for all that a run depends on besides its models and datasets; empty if that cannot be known."""
    study, table = opened.study, plain(opened.study)
    kinds = registry.analyses, registry.measures, registry.metrics, registry.probes, registry.tasks, registry.views
    outside_code = any(kind.added() for kind in kinds) or NEEDED_AGAIN in str(table)
    outside_data = study.pretraining or any(spec.imagenet_c for spec in study.datasets)
    if outside_code or outside_data or launch().size > 1:
        return ""
    return fingerprint(table, opened.base, code_fingerprint(), library_versions())
