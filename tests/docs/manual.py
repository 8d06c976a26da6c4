"""The manual's pages, their code blocks, and the folders that its guides speak of."""

import re
import shlex
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
TOPICS = sorted((ROOT / "docs").glob("*.md"))
REFERENCE = sorted((ROOT / "docs/reference").glob("*.md"))


def fenced(page):
    """The language and the text of each code block, in order."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def blocks(page, *languages):
    return [text for language, text in fenced(page) if language in languages]


def commands(block):
    """The words of each command in a shell block."""
    lines = [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]
    return [words for words in lines if words]


def lay_out(shared, folder, per_class=None):
    """The real data under plain names. `new-photos/` gets one photo of each class, and one of a carton of milk."""
    for name in ("xrays", "coffee", "grocery", "gtsrb"):
        (folder / name).symlink_to(shared / name)
    new = folder / "new-photos"
    new.mkdir()
    shutil.copy(min((shared / "grocery/test/Arla-Standard-Milk").iterdir()), new / "milk.jpg")
    for flower in filter(Path.is_dir, (shared / "photos").iterdir()):
        first, *others = sorted(flower.iterdir())
        shutil.copy(first, new / f"{flower.name}.jpg")
        (folder / "photos" / flower.name).mkdir(parents=True)
        for photo in others[:per_class]:
            shutil.copy(photo, folder / "photos" / flower.name)
