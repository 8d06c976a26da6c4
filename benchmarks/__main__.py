"""`python -m benchmarks [NAME...]` prints one Markdown row for each measurement; `--list` names the benchmarks."""

import os
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import BENCHMARKS

for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if module.name.startswith("bench_"):
        import_module(f"benchmarks.{module.name}")

if sys.argv[1:] == ["--list"]:
    print("\n".join(BENCHMARKS))
    sys.exit()

print("| Work | replens | Peer | Result | Target | Quality check |\n|---|---|---|---|---|---|")
# A name also stands for those that continue it: `gpu` for `gpu-solvers`.
chosen = [name for name in BENCHMARKS if any(f"{name}-".startswith(f"{word}-") for word in sys.argv[1:])]
for name in chosen if sys.argv[1:] else BENCHMARKS:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["REPLENS_CACHE"] = cache
        for row in BENCHMARKS[name]():
            print(row, flush=True)
