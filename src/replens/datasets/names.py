"""What the names of columns, files and folders say, whatever their letter case and punctuation."""

import re
import unicodedata


def words(name: str) -> list[str]:
    """The words of a name in lower case, without its numbers: `TrainImages_2` is `train` and `images`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W\d_]+", parted.lower())


def plain(name: str) -> str:
    """A name's letters and digits in lower case: `File Name` is `filename`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


def shown(column: str) -> str:
    """A column's name in a message, as the user typed it."""
    return repr("id" if column == "original_id" else column)


_IMAGE_WORDS = vocabulary("image images img imgs jpegimages")
_STORAGE_WORDS = _IMAGE_WORDS | vocabulary(
    "photo photos picture pictures pics jpg jpeg png tif tiff dicom frames scans files data dataset raw original "
    "originals rgb all part parts batch shard chunk folder dir disk vol volume archive zip upload export fold"
)


def says_images(name: str) -> bool:
    """Whether a folder's name says no more than that it holds images."""
    return plain(name) in _IMAGE_WORDS


def says_storage(name: str) -> bool:
    """Whether a folder's name may tell how files are stored, as `png`, `part_1` and `HAM10000_images` do."""
    parts = [word for word in words(name) if len(word) > 1]
    return bool(parts) and (parts[-1] in _STORAGE_WORDS or parts[0] in _IMAGE_WORDS)


_NOT_LABELS = vocabulary(
    "license licence readme credits attribution copyright citation checksums sums md sha submission submissions "
    "prediction predictions preds box boxes bbox bboxes landmarks keypoints captions urls log"
)


def may_hold_labels(table: str) -> bool:
    """Whether a file's name allows that it is a table of labels, as those of licences and predictions do not."""
    return _NOT_LABELS.isdisjoint(words(table.rpartition("/")[2]))
