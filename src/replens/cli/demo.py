"""`replens demo`."""

from pathlib import Path

from replens.cli import parameters as p
from replens.cli.summary import run_and_show


def demo(out: p.Out = None, device: p.Device = "auto") -> None:
    """Compare three small pretrained models on built-in data, in about two minutes."""
    from replens.study.reading import bundled_studies, read_study

    # By its path, since a folder of earlier results may be called demo too.
    study, base = read_study(bundled_studies()["demo"], [] if device == "auto" else [f"device={device}"])
    run_and_show(study, base, out or Path("replens-demo"))
