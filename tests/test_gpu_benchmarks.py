"""A GPU is often borrowed for minutes, so its benchmarks must run the first time."""

import pytest

from benchmarks.bench_gpu import gpu


@pytest.mark.slow
def test_the_extraction_benchmark_gives_every_row(shared, cuda):
    rows = list(gpu(images=80, size=32, architectures=("test_resnet", "test_vit")))
    assert len(rows) == 10
    assert all(row.result for row in rows)
    assert [row.quality for row in rows if "failed" in row.quality] == ["0 failed"] * 2
