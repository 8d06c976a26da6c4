"""A GPU is often borrowed for minutes, so its benchmarks must run the first time."""

import pytest


@pytest.mark.slow
def test_the_extraction_benchmark_gives_every_row(shared, cuda, monkeypatch):
    monkeypatch.setenv("REPLENS_QUIET", "1")  # importing a benchmark sets it, and this takes it back afterwards
    from benchmarks.bench_gpu import gpu

    rows = list(gpu(images=80, size=32, architectures=("test_resnet", "test_vit")))
    assert len(rows) == 10
    assert all(row.result for row in rows)
    assert [row.quality for row in rows if "failed" in row.quality] == ["0 failed"] * 2


@pytest.mark.slow
def test_the_solvers_benchmark_gives_every_row(cuda, monkeypatch):
    monkeypatch.setenv("REPLENS_QUIET", "1")
    from benchmarks.bench_gpu_solvers import gpu_solvers

    rows = list(gpu_solvers(tiny=True))
    assert len(rows) == 4
    assert all(row.work.endswith("on cuda") and row.result for row in rows)
