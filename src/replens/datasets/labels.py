"""Which columns hold the target, and what their cells mean."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from replens.core.cells import as_flags, blank, categories, is_number, pairs_of, respelt
from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.datasets.groups import source_rank
from replens.datasets.names import plain, shown, vocabulary, words
from replens.datasets.splits import split_in, standard_split
from replens.datasets.table import free_name
from replens.datasets.tree import is_image

FOLDER_COLUMN = "folder"
# These say "label" outright, so they win over a column with an unfamiliar name.
_LABELS = vocabulary("label labels class classes classname classid classlabel labelname labelid target groundtruth gt")
_LIKELY = vocabulary(
    "category categories dx diagnosis diagnoses disease condition finding findings pathology species breed variety "
    "grade tags classification"
)
# Recorded beside a label more often than as one.
_ATTRIBUTES = vocabulary("age sex gender localization localisation location view projection position laterality")
_BOOKKEEPING = vocabulary(
    "path filepath file filename url uri width height xmin xmax ymin ymax bbox date time timestamp datetime fold kfold "
    "split site hospital center centre scanner camera device dataset source license licence author photographer "
    "note notes comment comments caption description pred prediction predicted confidence index idx unnamed frame "
    "md sha hash checksum format text prompt annotator labeler labeller rater"
)


def with_labels(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The dataset with these columns as its target. An earlier label stays, as `original_label` if need be."""
    names = ["original_id" if name == "id" and "original_id" in dataset.table else name for name in names]
    names = list(dict.fromkeys(str(dataset.column(name).name) for name in names))
    if names == ["label"] and dataset.label_source:
        return dataset
    table = dataset.table.copy()
    earlier = table["label"]
    is_kept = dataset.label_columns != ("label",) or any(
        earlier.equals(table[name]) for name in table.columns.drop("label")
    )
    if names != ["label"] and earlier.notna().any() and not is_kept:
        kept = free_name(table, "label")
        table[kept] = earlier
        names = [kept if name == "label" else name for name in names]
    notes = dataset.notes
    if len(names) > 1:  # `label` gives each row's values together
        for name in names:
            values = categories(table[name])
            flags = as_flags(values)
            table[name] = values if flags is None else flags
        table["label"] = table[names[0]].str.cat(table[names[1:]], sep=",")
    else:
        name, typed = names[0], table[names[0]]
        if typed.isna().all():
            raise InputError(f"The column {shown(name)} is empty. Name another with --label (label=).")
        is_folder = re.fullmatch(rf"{FOLDER_COLUMN}(_\d+|_last)?", name)  # a folder may be called NA
        table["label"] = table[name] = typed if is_folder else _targets(typed, table["split"])
        notes = [*notes, *_changes(typed, table["label"])]
        if split_in(name) and same_classes(table["label"], table["split"]):
            table["split"] = blank(table["split"])  # `is_valid` was the target, and no split
    source = f"the {'columns' if names[1:] else 'column'} {listing(map(shown, names), 8)}"
    return replace(
        dataset, table=table, label_columns=tuple(names), label_source=source, label_candidates=(), notes=notes
    )


def with_evident_label(dataset: Dataset) -> Dataset:
    """The dataset with its table's evident target; or unlabelled, with the columns that might be it."""
    table = dataset.table
    if dataset.label_source or dataset.official:
        return replace(dataset, label_source=dataset.label_source or "the benchmark's own labels", label_candidates=())
    if table["label"].notna().any():
        return with_labels(dataset, ["label"])
    if dataset.label_candidates not in [(), ("label",)]:
        return dataset
    candidates = plausible_labels(table)
    chosen = _evident_labels(table, candidates)
    empty = list(dataset.label_candidates)
    if len(chosen) == 1 and not is_label_name(chosen[0]):
        empty += [name for name in table.columns.drop("label") if is_label_name(name) and not table[name].count()]
    if empty:
        notes = [*dataset.notes, f"The column {shown(empty[0])} is empty, and no other is taken in its place."]
        return replace(dataset, label_candidates=tuple(candidates), notes=notes if candidates else dataset.notes)
    if len(chosen) == 1:
        return with_labels(dataset, chosen)
    # Among one-hot columns, a class may be called `camera` or `date`.
    flags = {name: as_flags(table[name]) for name in table.columns.drop(["id", "label", "split"])}
    for names in chosen, [name for name in flags if flags[name] is not None and not _marks_a_split(name)]:
        ones = pd.DataFrame({name: flags[name] for name in names}, table.index).dropna() == "1"
        if chosen and len(ones) and (ones.sum(axis=1) == 1).all():
            classes = ones.idxmax(axis=1)
            labels = classes[~classes.str.fullmatch("unlabell?ed", case=False)]
            source = f"the one-hot columns {listing(map(repr, names))}"
            return replace(dataset, table=table.assign(label=labels), label_source=source)
    return with_labels(dataset, chosen) if chosen else replace(dataset, label_candidates=tuple(candidates))


def plausible_labels(table: pd.DataFrame) -> list[str]:
    """The columns that could be a target. Of two that name the same classes, the one in words."""
    names = [name for name in table.columns.drop(["id", "label", "split"]) if _is_plausible(table[name])]
    names = [name for name in names if not (split_in(name) and same_classes(table[name], table["split"]))]
    for name in list(names):
        is_code = (is_label_name(name) or "id" in words(name)) and _is_numeric(table[name])
        if is_code and any(
            not _is_numeric(table[other]) and same_classes(table[name], table[other]) for other in names
        ):
            names.remove(name)
    return names


def _evident_labels(table: pd.DataFrame, candidates: list[str]) -> list[str]:
    """The one column that must be the target, or a block of 0/1 columns; none if there is a choice to make."""
    named = [name for name in candidates if is_label_name(name)]
    rivals = [name for name in candidates if name not in named and not is_attribute(name, named)]
    if len(named) == 1 and (says_label(named[0]) or not rivals):
        return named
    if len(candidates) == 1:
        return candidates
    block = [name for name in candidates if name in named or name in rivals]
    if len(block) > 1 and all(as_flags(categories(table[name])) is not None for name in block):
        return block
    return []


def is_label_name(name: str) -> bool:
    """Whether a column is called what labels usually are, as `class_id` and `skin_condition` are."""
    parts = [word for word in words(name) if word not in ("id", "name", "code", "idx", "index")]
    ends_like_one = bool(parts) and parts[-1] in _LABELS | _LIKELY
    is_predicted = any(word.startswith("pred") for word in parts[:-1])
    return says_label(name) or plain(name) == "y" or (ends_like_one and not is_predicted)


def says_label(name: str) -> bool:
    return plain(name) in _LABELS


def is_attribute(name: str, labels: Sequence[str] = ()) -> bool:
    """Whether a column describes the subject, as `age` does, or qualifies a label, as `dx_type` does `dx`."""
    return bool(_ATTRIBUTES & set(words(name))) or any(words(name)[:-1] == words(label) for label in labels)


def same_classes(first: pd.Series, second: pd.Series) -> bool:
    """Whether two columns divide the rows that they both fill in the same way."""
    pairs = pairs_of(first, second)
    return len(pairs) > 0 and pairs["first"].is_unique and pairs["second"].is_unique


def _is_plausible(column: pd.Series) -> bool:
    name, values = str(column.name), column.dropna().unique()
    if not len(values) or any(map(is_image, values[:5])):
        return False
    if is_label_name(name):
        return True
    if _BOOKKEEPING & set(words(name)) or words(name)[-1:] in (["id"], ["uid"], ["no"], ["nr"]):
        return False
    if as_flags(column) is not None:
        return not _marks_a_split(name)
    if source_rank(name) is not None:
        return False
    if len(values) == 1 or all(map(split_in, values[:20])) or plain(name) in ("partition", "set", "subset"):
        return False
    return len(values) < column.count() or (_is_numeric(column) and plain(name) not in ("image", "img", "name"))


def _marks_a_split(name: str) -> bool:
    return split_in(name) is not None and (len(words(name)) > 1 or standard_split(name) != "train")


def _is_numeric(column: pd.Series) -> bool:
    return all(map(is_number, categories(column.head(1000)).dropna().unique()))


def _targets(typed: pd.Series, splits: pd.Series) -> pd.Series:
    """One spelling for each value, lists as JSON, and -1 missing where it stands for no label."""
    labels = categories(typed)
    values = set(labels.dropna().unique().tolist())
    if "-1" in values and all(value.isdigit() or value[0].isalpha() for value in values - {"-1"}):
        marked = labels == "-1"
        fills_a_split = splits.notna().any() and not set(splits[marked]) & set(splits[~marked])
        if fills_a_split or values - {"-1", "0", "1"}:
            return labels.mask(marked)
    lists = {text: json.dumps(items, ensure_ascii=False) for text, items in _as_lists(values, str(typed.name)).items()}
    return respelt(labels, lists) if lists else labels


def _as_lists(values: set[str], name: str) -> dict[str, list]:
    """Each value's items, if the column holds lists such as `['rust', 'miner']` or `rust|miner`."""
    if all(value.startswith("[") and value.endswith("]") for value in values):
        try:
            return {value: list(ast.literal_eval(value)) for value in values}
        except (ValueError, SyntaxError, TypeError):
            return {}
    if any(re.fullmatch(r"\d+(,\d{3})+", value) for value in values):
        return {}
    for separator in "|;, " if plain(name) in ("labels", "tags") else "|;,":
        lists = {value: [item.strip() for item in value.split(separator)] for value in values}
        joined = set().union(*(items for items in lists.values() if len(items) > 1))
        if len(joined & values) > len(joined) / 2:
            return lists
    return {}


def _changes(typed: pd.Series, labels: pd.Series) -> list[str]:
    """What was made of cells that are not plain labels."""
    notes = []
    dropped = typed[typed.notna() & labels.isna()]
    if len(dropped):
        notes.append(f"{len(dropped):,} images marked {listing(map(repr, dropped.unique()))} are unlabelled.")
    merged = typed.nunique() - dropped.nunique() - labels.nunique()
    if merged:
        notes.append(f"Labels spelt in two ways, as 1 and 1.0 or Rose and rose are, count as one ({merged:,} merged).")
    return notes
