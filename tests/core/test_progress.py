import io
import re

import pytest
from rich.console import Console

from replens.core import progress

TITLE = "花の写真 through resnet50.tv_in1k, vit_small_patch16_224.dino, mobilenetv3_small_100.lamb_in1k"


def shown(monkeypatch, encoding, terminal, width=80):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.delenv("REPLENS_QUIET", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    monkeypatch.setattr(progress, "_console", Console(file=file, force_terminal=terminal, width=width, soft_wrap=True))
    progress.say(TITLE[:4])
    with progress.progress(TITLE, 3), progress.progress(TITLE, 1_281_167) as advance:
        advance(1_000_000)
        advance(1_000)
    file.seek(0)
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", file.read())


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(("terminal", "width"), [(True, 80), (True, 60), (False, 80)])
def test_the_count_and_the_time_left_always_show(monkeypatch, encoding, terminal, width):
    text = shown(monkeypatch, encoding, terminal, width)
    assert re.search(r"1,001,000/1,281,167,? [-\d]+:[-\d]+:[-\d]+ left", text)
    assert text.startswith("花の写真" if encoding == "utf-8" else "????")
