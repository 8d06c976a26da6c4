"""Each solver on a GPU against the CPU, and the memory rules that need no GPU to test."""

import numpy as np
import pytest
import torch

import replens
from replens.compute import memory, products
from replens.compute.neighbors import top_k
from replens.compute.products import gram, product
from replens.compute.retrieval import retrieve
from replens.measures.cka import cka_interval
from replens.probes.multilabel import MultilabelProbe
from replens.probes.ridge import RidgeProbe
from tests.probes.data import blobs

TALL, LABELS = blobs(1_500, 48, 6, noise=3)
WIDE = blobs(1_500, 400, 6, noise=8)[0][:200]
LARGE = blobs(4_101, 259, 40)[0]
GROUPS = np.arange(1_500) // 3
TAGS = LABELS[:, None] > np.arange(3)

# name: (device -> values, tolerance)
WORK = {
    "search": (lambda on: top_k(TALL, TALL, 5, query_groups=GROUPS, gallery_groups=GROUPS, device=on)[0], 1e-5),
    "small search": (lambda on: top_k(TALL[:9], TALL, 300, device=on)[0], 1e-5),
    "screened search": (lambda on: top_k(LARGE[:300], LARGE, 5, device=on)[0], 1e-5),
    "knn": (lambda on: replens.KNNProbe(device=on).fit(TALL, LABELS).cv_score_, 2e-3),
    "retrieval": (lambda on: retrieve(TALL, TALL, LABELS, LABELS, GROUPS, GROUPS, device=on).average_precision, 1e-3),
    "linear": (lambda on: replens.LinearProbe([0.01], on).fit(TALL, LABELS).predict_proba(TALL), 0.01),
    "wide linear": (lambda on: replens.LinearProbe([0.01], on).fit(WIDE, LABELS[:200]).predict_proba(WIDE), 0.01),
    "multilabel": (lambda on: MultilabelProbe([0.01], device=on).fit(TALL, TAGS).predict_proba(TALL), 0.01),
    "ridge": (lambda on: RidgeProbe([30], device=on).fit(TALL, LABELS, GROUPS % 7).held_out_[1], 1e-3),
    "wide ridge": (lambda on: RidgeProbe([30], device=on).fit(WIDE, LABELS[:200], GROUPS[:200]).held_out_[1], 1e-3),
    "kmeans": (lambda on: replens.KMeansProbe(device=on).fit(TALL, LABELS).inertia_ / 1_500, 5e-3),
    "mini-batches": (
        lambda on: replens.KMeansProbe(batch_size=500, device=on).fit(TALL, LABELS).inertia_ / 1_500,
        5e-3,
    ),
    "cka": (lambda on: [replens.cka(x, x**2, device=on) for x in (TALL, WIDE)], 1e-5),
    "cka interval": (lambda on: [cka_interval(x, x**2, device=on) for x in (TALL, WIDE)], 1e-4),
    "uniformity": (lambda on: replens.uniformity(TALL, device=on), 1e-5),
    "tolerance": (lambda on: replens.tolerance(TALL, LABELS, device=on), 1e-5),
    "rankme": (lambda on: replens.rankme(TALL, device=on), 1e-4),
}


@pytest.mark.parametrize("work", WORK)
def test_a_gpu_agrees_with_the_cpu(accelerator, work):
    compute, tolerance = WORK[work]
    np.testing.assert_allclose(compute(accelerator), compute("cpu"), atol=tolerance)


@pytest.mark.parametrize("work", WORK)
def test_little_memory_changes_nothing(cuda, work, monkeypatch):
    compute, tolerance = WORK[work]
    expected = compute("cpu")
    monkeypatch.setattr(memory, "free_bytes", lambda _: 600_000)
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 200_000)
    monkeypatch.setattr(memory, "BLOCK_BYTES", 25_000)
    for on in ("cpu", cuda):
        np.testing.assert_allclose(compute(on), expected, atol=tolerance)


@pytest.mark.parametrize("work", ["linear", "multilabel", "kmeans", "mini-batches"])
def test_tf32_on_many_rows_reaches_the_same_fit_and_is_put_back(cuda, work, monkeypatch):
    compute, tolerance = WORK[work]
    before = torch.backends.cuda.matmul.fp32_precision
    monkeypatch.setattr(products, "MANY_ROWS", 0)
    np.testing.assert_allclose(compute(cuda), compute("cpu"), atol=tolerance)
    assert torch.backends.cuda.matmul.fp32_precision == before


def test_budgets_shrink_until_the_work_fits(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 3 << 30)

    @memory.backing_off
    def work(room):
        if memory.resident_bytes("cuda") > room:
            raise torch.OutOfMemoryError
        return memory.resident_bytes("cuda")

    assert work(100 << 20) == 64 << 20
    with pytest.raises(torch.OutOfMemoryError):
        work(0)
    assert work(1 << 40) == 1 << 30


def test_apples_gpu_is_never_asked_for_float64(monkeypatch):
    monkeypatch.setattr(memory, "pick_device", torch.device)
    assert replens.LinearProbe(1, "mps").fit(TALL, LABELS).score(TALL, LABELS) > 0.5
    assert replens.cka(TALL, TALL, device="mps") == pytest.approx(1)


@pytest.mark.parametrize("transposed", [False, True])
def test_products_are_the_plain_ones(transposed):
    a, b = torch.randn(2, 300, 300, generator=torch.Generator().manual_seed(0))
    a, b = (a.T, b.T) if transposed else (a[:, :280], b[:, :280])
    assert torch.allclose(product(a, b), a @ b.T, atol=1e-3)
    assert torch.allclose(gram(a), a @ a.T, atol=1e-3)
