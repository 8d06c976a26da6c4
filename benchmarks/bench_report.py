"""Writing the report, with every file, in a fresh process."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.bench_commands import run
from benchmarks.harness import Row, benchmark
from replens.core.results import results_table
from tests.report.samples import model_names, sample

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


def write_large_results(folder, models=10, images=50_000, classes=100):
    """Results whose tables are as long as those of a real run of this size."""
    rng, names = np.random.default_rng(0), model_names(models)
    results = sample(names, classes=classes, everything=False)
    ids = np.char.add("class/image-", np.arange(images).astype(str))
    probabilities = list(rng.random((models * images, classes), np.float32))
    columns = {"model": np.repeat(names, images), "id": np.tile(ids, models), "probabilities": probabilities}
    results.predictions = pd.DataFrame(columns)
    results.table = results_table([{"metric": "unlabelled_listed", "slice": name, "value": 1} for name in ids.tolist()])
    results.write(Path(folder))


@benchmark
def report_command():
    with tempfile.TemporaryDirectory() as folder:
        write_large_results(folder)
        seconds = run("replens", "report", folder)[0]
    work = "`replens report` on 10 models, 50,000 test images and 100 classes"
    yield Row(work, f"{seconds:.2f} s")
