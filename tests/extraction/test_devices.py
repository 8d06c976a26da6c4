"""Each accelerator's path against the CPU's."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

import replens
from replens.compute.device import free_bytes, pick_device
from replens.extraction import FeatureCache, Inputs, Need, Stream, embed, fill, forward, survey, workers
from replens.measures.copies import signature
from replens.views import get_view
from tests import tiny

CPU = FeatureCache(torch.device("cpu"))
real_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def dataset(framing="crop"):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 32, 64, 3), np.uint8)
    return replace(replens.load_dataset((pixels, ["a"] * len(pixels))), framing=framing)


def features(cache, data):
    models = [replens.load_model(name, image_size=32) for name in (tiny.SMALL, tiny.OTHER)]
    rows = np.arange(len(data))
    inputs = Inputs(data, rows), Inputs(data, rows, (get_view("gaussian_noise:2", 32),))
    needs = [Need(model, layer, each) for model in models for layer in ("", "stage3") for each in inputs]
    assert fill(cache, data, needs).failed == {}
    return np.hstack([cache.read(need) for need in needs])


def worst_error(ours, expected):
    return (np.linalg.norm(ours - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize("framing", ["crop", "tiles"])
@pytest.mark.parametrize("forked_inputs", [1, 10**9])
def test_float32_equals_the_cpu(accelerator, framing, forked_inputs, monkeypatch):
    monkeypatch.setattr(workers, "_FORKED_INPUTS", forked_inputs)
    monkeypatch.setattr(forward, "_CHUNK_PIXELS", 16 * 32 * 32)  # many copies in flight at once
    data = dataset(framing)
    assert worst_error(features(FeatureCache(pick_device(accelerator)), data), features(CPU, data)) < 1e-4


@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 1e-2), ("float16", 1e-2), ("bfloat16", 6e-2)])
def test_lower_precision_is_near_the_cpu(cuda, precision, tolerance):
    data = dataset()
    assert worst_error(features(FeatureCache(pick_device(cuda), precision), data), features(CPU, data)) < tolerance


@real_gpu
@pytest.mark.slow
def test_a_compiled_run_equals_the_cpu(monkeypatch):
    monkeypatch.setattr(forward, "_COMPILED_OPERATIONS", 0)
    data = dataset()
    assert worst_error(features(FeatureCache(pick_device("cuda")), data), features(CPU, data)) < 1e-4


def test_streams_equal_the_cpu(accelerator):
    data, model, device = dataset(), tiny.model(), pick_device(accelerator)
    expected = np.concatenate([each.features for each in embed(model, data, "", CPU.device)])
    assert worst_error(np.concatenate([each.features for each in embed(model, data, "", device)]), expected) < 1e-4
    stream = Stream(FeatureCache(device), model, [""])
    batches = [outputs[0] for _, outputs in stream.batches(Inputs(data, np.arange(len(data))), 100)]
    assert batches[0].device == device
    assert worst_error(torch.cat(batches).cpu().numpy(), expected) < 1e-4


def test_a_process_that_runs_ahead_of_the_gpu_overwrites_nothing(cuda, monkeypatch):
    monkeypatch.setattr(workers, "_FORKED_INPUTS", 1)
    monkeypatch.setattr(forward, "_CHUNK_PIXELS", 16 * 32 * 32)
    data, cache = dataset(), FeatureCache(pick_device(cuda))
    rows = np.arange(len(data))
    fill(cache, data, [Need(tiny.model(), "", Inputs(data, rows))], survey=rows)
    assert np.array_equal(survey(data).signatures[rows], [signature(data.images.open(row)) for row in rows])


def test_pixels_that_find_no_room_on_the_gpu_wait_on_the_host(cuda, monkeypatch):
    data, move = dataset(), torch.Tensor.to

    def to(tensor, *args, **kwargs):
        if tensor.dtype == torch.uint8 and "device" not in threading.current_thread().name:
            raise torch.OutOfMemoryError
        return move(tensor, *args, **kwargs)

    need = Need(tiny.model(), "", Inputs(data, np.arange(len(data))))
    fill(CPU, data, [need])
    cache = FeatureCache(pick_device(cuda))
    monkeypatch.setattr(torch.Tensor, "to", to)
    assert fill(cache, data, [need]).failed == {}
    assert worst_error(np.asarray(cache.read(need)), np.asarray(CPU.read(need))) < 1e-4


@real_gpu
def test_free_memory_falls_with_a_tensor():
    device = pick_device("cuda")
    before = free_bytes(device)
    held = torch.empty(1 << 30, dtype=torch.uint8, device=device)
    assert before - free_bytes(device) >= 0.9 * held.numel()
