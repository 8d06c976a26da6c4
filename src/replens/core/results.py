"""A study's results, and the folder that stores them."""

import json
import re
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, Self

import pandas as pd

from replens.core.errors import InputError
from replens.core.section import Figure, Record, Section

FORMAT_VERSION = 1
KEY = [
    "analysis",
    "metric",
    "dataset",
    "target",
    "model",
    "other",
    "epoch",
    "layer",
    "view",
    "slice",
    "protocol",
    "seed",
]
COLUMNS = [*KEY, "value", "low", "high", "n", "note"]
_NUMBERS = {"epoch": "Int64", "seed": "Int64", "n": "Int64", "value": "float64", "low": "float64", "high": "float64"}
FINDING_COLUMNS = ["id", "finding", "other", "score", "dataset"]
PROBE_TITLES = {"knn": "k-NN", "kmeans": "k-means"}


def results_table(rows: list[Record]) -> pd.DataFrame:
    """The long table of these rows. Text that a row leaves out is empty, and numbers are missing."""
    table = pd.DataFrame(rows, columns=COLUMNS, dtype=object)
    texts = [name for name in COLUMNS if name not in _NUMBERS]
    table[texts] = table[texts].where(table[texts].notna(), "")
    return table.astype(dict.fromkeys(texts, "str") | _NUMBERS)


def write_csv(table: pd.DataFrame, path: str | Path | BinaryIO, append: bool = False) -> None:
    """Write a table that a spreadsheet opens safely, or with `append` add its rows to the file.

    A leading apostrophe keeps text, headings included, from running as a formula. The byte-order mark makes accents
    read correctly.
    """
    texts = table.select_dtypes(exclude=["number", "bool"])
    safe = table.copy()
    for name in texts:
        safe[name] = texts[name].astype(object).map(_as_text)
    mode, encoding = ("a", "utf-8") if append else ("w", "utf-8-sig")
    safe = safe.rename(columns=_as_text)
    safe.to_csv(path, mode=mode, header=not append, index=False, encoding=encoding, errors="replace")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value


@dataclass(eq=False, repr=False)
class Results:
    """Everything that a study found.

    Attributes:
        table: A DataFrame with one row for each number, as in `results.parquet`.
        predictions: A DataFrame of each probe's answers, as in `predictions.parquet`.
        verdict: By dataset name, the pick (`best`) and how sure it is, as in `verdict.json`.
        findings: A DataFrame of copies, leaks, suspect labels and outliers, as in `findings.csv`.
        failures: For each part that failed, `what` and `why`.
        folder: Where the results were written, if anywhere.

    Example:
        >>> results = Results.load("out")  # doctest: +SKIP
        >>> results.verdict["photos"]["best"], results.leaderboard()  # doctest: +SKIP
    """

    table: pd.DataFrame
    predictions: pd.DataFrame
    verdict: dict[str, Record]
    sections: list[Section] = field(default_factory=list)
    """In reading order."""
    models: list[str] = field(default_factory=list)
    """Display names, in the order that gives each its colour."""
    failures: list[dict[str, str]] = field(default_factory=list)
    images: dict[str, bytes] = field(default_factory=dict)
    """JPEG thumbnails by key."""
    title: str = "Comparison"
    study: str = ""
    """The text of `study.toml`."""
    folder: Path | None = None
    findings: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=FINDING_COLUMNS))
    log: str = ""
    """The tracebacks of the parts that failed."""
    live: object = None
    """The study's open models and datasets. They are never saved."""

    def write(self, folder: Path) -> None:
        """Write every file but the report into an empty folder."""
        (folder / "artifacts").mkdir()
        self.table.to_parquet(folder / "results.parquet", index=False)
        self.predictions.to_parquet(folder / "predictions.parquet", index=False)
        write_csv(self.table, folder / "results.csv")
        findings = self.findings.reindex(columns=list(dict.fromkeys([*FINDING_COLUMNS, *self.findings])))
        write_csv(findings, folder / "findings.csv")
        findings.to_parquet(folder / "artifacts" / "findings.parquet", index=False)
        if self.log:
            (folder / "replens.log").write_text(self.log, encoding="utf-8", errors="replace")
        (folder / "verdict.json").write_text(json.dumps(self.verdict, indent=2), encoding="utf-8")
        (folder / "study.toml").write_text(self.study, encoding="utf-8")
        contents = {
            "format": FORMAT_VERSION,
            "title": self.title,
            "models": self.models,
            "failures": self.failures,
            "sections": [asdict(section) for section in self.sections],
        }
        text = json.dumps(contents, default=lambda scalar: scalar.item())
        (folder / "artifacts" / "report.json").write_text(text, encoding="utf-8")
        # Loose JPEG files would become a class of the dataset when the results are saved inside its folder.
        thumbnails = pd.DataFrame({"key": list(self.images), "jpeg": list(self.images.values())})
        thumbnails.to_parquet(folder / "artifacts" / "thumbnails.parquet", index=False)

    @classmethod
    def load(cls, folder: str | Path, *, predictions: bool = True) -> Self:
        """Open a results folder. The datasets, the models and the cache are not needed.

        Args:
            folder: The `out` of an earlier run.
            predictions: False leaves that table, by far the largest, unread and empty.

        Returns:
            The results as that run returned them.
        """
        folder = Path(folder)
        try:
            contents = json.loads((folder / "artifacts" / "report.json").read_bytes())
            if contents["format"] > FORMAT_VERSION:
                raise ValueError(f"its format is version {contents['format']}, which needs a newer replens")
            results = cls(
                table=pd.read_parquet(folder / "results.parquet"),
                predictions=pd.read_parquet(folder / "predictions.parquet") if predictions else pd.DataFrame(),
                verdict=json.loads((folder / "verdict.json").read_bytes()),
                sections=[
                    Section(**section | {"figures": [Figure(**figure) for figure in section["figures"]]})
                    for section in contents["sections"]
                ],
                models=contents["models"],
                failures=contents["failures"],
                images=dict(pd.read_parquet(folder / "artifacts" / "thumbnails.parquet").to_numpy()),
                title=contents["title"],
                study=(folder / "study.toml").read_text(encoding="utf-8"),
                folder=folder,
            )
            if (folder / "artifacts" / "findings.parquet").exists():
                results.findings = pd.read_parquet(folder / "artifacts" / "findings.parquet")
            if (folder / "replens.log").exists():
                results.log = (folder / "replens.log").read_text(encoding="utf-8")
            return results
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"Cannot open {folder} as a results folder: {error}") from error

    def leaderboard(self) -> pd.DataFrame:
        """Each model's score under each probe, by the verdict's metric, best first.

        Returns:
            A table indexed by dataset and model. Each probe has a column, such as `linear`, and its 95% interval in
            `linear_low` and `linear_high`.
        """
        boards = {name: self._board(name) for name, verdict in self.verdict.items() if verdict.get("metric")}
        return pd.concat(boards, names=["dataset", "model"]) if boards else pd.DataFrame()

    def _board(self, dataset: str) -> pd.DataFrame:
        verdict = self.verdict[dataset]
        rows = self.table[(self.table["dataset"] == dataset) & self.table["seed"].isna()]
        rows = rows[(rows[["other", "view", "slice"]] == "").all(axis=1) & (rows["model"] != "")]
        analyses = rows.loc[rows["metric"] == verdict["metric"], "analysis"].tolist()
        analysis = verdict.get("analysis", "transfer" if "transfer" in analyses else next(iter(analyses), ""))
        rows = rows[rows["analysis"] == analysis].dropna(subset="value")

        main = verdict.get("probe") or re.sub("_(log_loss|[^_]+)$", "", verdict["metric"])
        suffix = verdict["metric"].removeprefix(main).replace("_accuracy", "_top1")
        metrics = {main: verdict["metric"]}
        for name in rows["metric"].unique():
            if name.endswith("_accuracy") and name != f"{main}_accuracy":
                metrics[name.removesuffix("_accuracy")] = name
            elif name.endswith(suffix):
                metrics.setdefault(name.removesuffix(suffix), name)

        columns: dict[str, pd.Series] = {}
        for probe, metric in metrics.items():
            scores = rows[rows["metric"] == metric].drop_duplicates("model").set_index("model")
            title = PROBE_TITLES.get(probe, probe)
            columns |= {title: scores["value"], f"{title}_low": scores["low"], f"{title}_high": scores["high"]}
        board = pd.DataFrame(columns).reindex(rows["model"].unique()).dropna(how="all")
        board = board.sort_index(key=lambda names: names != verdict.get("best"), kind="stable")  # The pick leads a tie.
        return board.sort_values(board.columns[0], ascending=not verdict.get("higher_is_better", True), kind="stable")

    def export(self, folder: str | Path, model: str | None = None, **options: object) -> Path:
        """Save a backbone with its probe, fitted on all the labelled images, for `replens.load_exported`.

        Args:
            folder: Where to write it.
            model: The name of one of the study's models. By default, the pick.
            **options: The other options of `replens export`, such as `onnx=True`.

        Returns:
            The folder.

        Example:
            >>> replens.compare("photos/", ["resnet18.tv_in1k"]).export("model/")  # doctest: +SKIP
        """
        return import_module("replens.study.exporting").export_results(self, folder, model, **options)

    def __repr__(self) -> str:
        sentences = [f"{dataset}: {verdict['sentence']}" for dataset, verdict in self.verdict.items()]
        return "\n".join([f"Results({len(self.table):,} rows)", *sentences])

    def _repr_html_(self) -> str:
        return import_module("replens.report.page").Page(self).for_notebook()
