"""Writing the report, with every file, in a fresh process."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Row, benchmark

FRESH = """
import sys, time
from replens.report import write_report
from tests.report.samples import model_names, sample
results = sample(model_names({models}), classes={classes}, everything={everything})
start = time.process_time()
write_report(results, sys.argv[1])
print(time.process_time() - start)
"""


def _write(work, target, **size):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", FRESH.format(**size), folder]
        seconds = float(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
        megabytes = Path(folder, "report.html").stat().st_size / 1e6
        figures = len(list(Path(folder).glob("figures/*.pdf")))
    return Row(work, f"{seconds:.2f} CPU s", target=target, quality=f"{figures} figures; a page of {megabytes:.1f} MB")


@benchmark
def report():
    yield _write("Report on 3 models, with imports", "under 3 s", models=3, classes=10, everything=False)
    yield _write("The same with every kind of figure", "under 3 s", models=3, classes=10, everything=True)
    yield _write("The same on 50 models and 1,000 classes", "under 5 MB", models=50, classes=1000, everything=True)
