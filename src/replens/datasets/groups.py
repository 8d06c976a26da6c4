"""The column whose images come from one source, and so must stay on one side of a split."""

import re
from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from replens.core.cells import as_flags, has_fractions, is_number, pairs_of
from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.datasets.names import plain, shown, vocabulary, words

_PEOPLE = vocabulary("patient pat pt pid mrn subject subj participant person individual volunteer donor writer signer")
_RECORDINGS = vocabulary("lesion video vid slide wsi specimen recording clip movie")
# These also name kinds of thing, as in `animal` = cat or `group` = control, so their values must look like ids.
_THINGS = vocabulary(
    "case study exam examination visit encounter accession series scan volume session sequence seq track "
    "scene group source parent sample biopsy tumor tumour nodule eye user identity driver speaker animal mouse rat cow "
    "plant tree leaf plot field well plate object item product document observation"
)
_NOT_SOURCES = vocabulary(
    "class label category target species type kind fine coarse level grade split fold wnid synset"
)
_PREFIX = r"(?:anon|anonymous|anonymi[sz]ed|source|src|orig|original|unique|id|case)?"
_ID = r"(?:instance)?(?:ids?|uid|uuid|identifier|no|nr|num|number|code|key|idx|index|name|hash|ref|file|path)"
_NOTE = "Images are grouped by"
_OFF = 'pass --group "" (group="") to treat the images as independent'


def with_group(dataset: Dataset, group: str | None, search: bool) -> Dataset:
    """The dataset grouped by the named column, its own, or (if `search`) an evident source. "" is no grouping."""
    name = dataset.group if group is None else group
    if name:
        name = str(dataset.column(name).name)
    if name and name in ("label", *dataset.label_columns):
        if group:
            raise InputError(f"The column {name!r} is the target, so it cannot also be the group. Name another.")
        name = None
    notes = [note for note in dataset.notes if name == dataset.group or not note.startswith(_NOTE)]
    if group is None and not name and search and not dataset.official:
        name = _evident_source(dataset)
        if name:
            notes.append(f'{_NOTE} {shown(name)}, whose values repeat; --group "" (group="") turns that off.')
    if not name:
        return dataset if dataset.group is None else replace(dataset, group=None, notes=notes)
    sources = _checked(dataset, name)
    if name == dataset.group and sources.equals(dataset.table[name]):
        return dataset
    return replace(dataset, table=dataset.table.assign(**{name: sources}), group=name, notes=notes)


def source_rank(column: str) -> int | None:
    """0 if a column's name says person, 1 if recording, 2 if another thing with an id; otherwise None."""
    column = re.sub(r"\(.*\)", "", column)
    if _is_called(column, _PEOPLE, f"(?:{_ID})?"):
        return 0
    if _is_called(column, _RECORDINGS, f"(?:{_ID})?"):
        return 1
    return 2 if _is_called(column, _THINGS, _ID) and not plain(column).endswith("name") else None


def source_name(folders: Collection[str]) -> str | None:
    """`patient_id` for folders such as `patient_01` and `patient_02`."""
    nouns = {"".join(words(name)[:1]) for name in folders}
    name = f"{nouns.pop()}_id"
    is_source = not nouns and source_rank(name) is not None and all(re.search(r"\d", folder) for folder in folders)
    return name if is_source else None


def _is_called(column: str, nouns: frozenset[str], ending: str) -> bool:
    """Whether the name is one of the nouns with this ending, or ends in a noun and an id, as `bcr_patient_id` does."""
    noun = f"(?:{'|'.join(nouns)})s?"
    last_two = "".join(words(column)[-2:])
    return bool(re.fullmatch(f"{_PREFIX}{noun}{ending}", plain(column)) or re.fullmatch(noun + _ID, last_two))


def _checked(dataset: Dataset, name: str) -> pd.Series:
    """Each row's group. An image that has neither a label nor a group is a group of its own."""
    sources, labels = dataset.categories(name), dataset.table["label"]
    blank = sources.isna() & (labels.notna() | labels.isna().all())
    if blank.any():
        raise InputError(
            f"The group column {shown(name)} is blank for {blank.sum():,} of {len(blank):,} images, such as "
            f"{listing(dataset.table['id'][blank], 3)}. Fill in every row (merged cells fill only their first), "
            f"name another column with --group (group=), or {_OFF}."
        )
    return sources.where(sources.notna(), "image " + dataset.table["id"]) if sources.hasnans else sources


def _evident_source(dataset: Dataset) -> str | None:
    """The widest source: a person before a recording, and then the column with the fewest values."""
    found = []
    for name in dataset.table.columns.drop(["id", "label", "split", *dataset.label_columns]):
        rank = source_rank(name)
        if rank is None and dataset.table[name].head(20_000).is_unique:
            continue
        sources = dataset.categories(name)
        count = sources.nunique()
        if count == len(sources) or (not sources.hasnans and (count == 1 or _is_target(dataset, sources))):
            continue
        if rank is None and _behaves_like_a_source(dataset, sources):
            rank = 3
        is_yes_or_no = plain(name) in _PEOPLE | _RECORDINGS - {"video"} and as_flags(sources) is not None
        if rank is not None and not is_yes_or_no:
            found.append((rank, count, name))
    return min(found)[2] if found else None


def _is_target(dataset: Dataset, sources: pd.Series) -> bool:
    """Whether each class lies in one source, so that none could be learnt from others. Ages are no classes."""
    pairs = pairs_of(dataset.table["label"], sources)
    classes = pairs["first"]
    if pairs.empty or not classes.is_unique:
        return False
    if not all(map(is_number, classes)) or classes.equals(pairs["second"]):
        return True
    numbers = [float(number) for number in classes]
    return max(numbers) - min(numbers) == len(classes) - 1


def _behaves_like_a_source(dataset: Dataset, sources: pd.Series) -> bool:
    """Whether a column of ids with an unfamiliar name divides each class into several sets of images."""
    name, values, table = str(sources.name), sources.dropna().unique().tolist(), dataset.table
    are_ids = all(re.search(r"\d", value) for value in values) and not has_fractions(values)
    if sources.hasnans or _NOT_SOURCES & set(words(name)) or len(values) < 5:
        return False
    if plain(name) in _THINGS:
        return are_ids
    is_named_id = words(name)[-1:] in (["id"], ["uid"])
    if not is_named_id and (not are_ids or len(values) < 20 or any(map(is_number, values))):
        return False
    if not 0 < 2 * table["label"].nunique() <= len(values) <= 0.75 * len(table):
        return False
    return bool((table[["label", "split"]].groupby(sources).nunique() <= 1).all(axis=None))
