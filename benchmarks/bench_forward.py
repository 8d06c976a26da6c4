"""The forward pass alone, on prepared photos, against ONNX Runtime and timm at their best batch sizes."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks.harness import SHARED, Row, benchmark, race, timed
from replens.models import load_model
from replens.models.network import has_fast_bfloat16

COUNT = 48
BATCHES = (4, 8, 16)


def prepared(model):
    paths = sorted((SHARED / "photos").glob("*/*.jpg"))[:COUNT]
    return np.stack([model.prepare(Image.open(path).convert("RGB")) for path in paths])


def normalised(model, pixels):
    mean, std = (np.float32(model.card.preprocessing[key]) for key in ("mean", "std"))
    return np.ascontiguousarray(((pixels / np.float32(255) - mean) / std).transpose(0, 3, 1, 2))


def fastest(make, images, batches):
    """Seconds and features at the best setting: all cores on each batch, or a batch on each core.

    `make(threads)` returns the function from a batch to features.
    """
    cores, results = torch.get_num_threads(), []
    for threads in sorted({1, cores}):
        forward = make(threads)
        with ThreadPoolExecutor(cores // threads, initializer=partial(torch.set_num_threads, threads)) as pool:

            def whole(size, count=COUNT, forward=forward, pool=pool):
                return np.concatenate(list(pool.map(forward, np.split(images[:count], count // size))))

            whole(batches[0], min(COUNT, 2 * batches[0]))
            results += [timed(partial(whole, size), repeats=1 if len(batches) > 1 else 3) for size in batches]
    torch.set_num_threads(cores)
    return min(results, key=lambda result: result[0])


def onnx_runtime(module, example):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    with warnings.catch_warnings(action="ignore"):
        axes = {"images": {0: "count"}}
        torch.onnx.export(
            module, (example,), file := io.BytesIO(), input_names=["images"], dynamic_axes=axes, dynamo=False
        )

    def make(threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
        return lambda batch: session.run(None, {"images": batch})[0]

    return make


def eager(module, _example):
    return lambda threads: torch.inference_mode()(lambda batch: module(torch.from_numpy(batch)).numpy())


def against(name, peer_name, peer):
    model = load_model(name)
    network, pixels = model.open([""]), prepared(model)
    ours, features = fastest(lambda threads: lambda batch: network(batch)[0].numpy(), pixels, [network.batch_size])
    images = normalised(model, pixels)
    module = timm.create_model(name, pretrained=True, num_classes=0).eval()
    theirs, reference = fastest(peer(module, torch.from_numpy(images[:1])), images, BATCHES)
    error = (np.linalg.norm(features - reference, axis=1) / np.linalg.norm(reference, axis=1)).max()
    return Row(
        f"Forward pass, {name}",
        f"{COUNT / ours:.1f} images/s",
        f"{peer_name}, {COUNT / theirs:.1f} images/s",
        f"{theirs / ours:.2f}x",
        "1.1x",
        f"relative error {error:.0e}",
    )


@benchmark
def forward_resnet():
    for name in ("resnet18.tv_in1k", "resnet50.tv_in1k"):
        yield against(name, "ONNX Runtime", onnx_runtime)


@benchmark
def forward_vit():
    yield against("vit_small_patch16_224.dino", "timm", eager)


@benchmark
def forward_convnext():
    yield against("convnext_tiny.fb_in22k", "timm", eager)


@benchmark
def forward_bfloat16():
    for name in ("resnet50.tv_in1k", "vit_small_patch16_224.dino") if has_fast_bfloat16("cpu") else ():
        model = load_model(name)
        pixels = prepared(model)[:16]
        half, (rough,) = timed(partial(model.open([""], precision="bfloat16"), pixels), 3)
        full, (exact,) = timed(partial(model.open([""]), pixels), 3)
        error = (rough - exact).norm() / exact.norm()
        yield race(f"bfloat16, {name}", half, "float32", full, "1x", f"relative error {error:.0e}")


@benchmark
def five_stages():
    model = load_model("resnet50.tv_in1k")
    pixels = prepared(model)[:16]
    for pooling in ("mean", "window"):
        taps = [f"stage{number}:{pooling}" for number in range(1, 6)]
        (five, all_five), (last, alone) = (timed(partial(model.open(some), pixels), 3) for some in (taps, taps[-1:]))
        error = (all_five[-1] - alone[0]).norm() / alone[0].norm()
        yield Row(
            f"Five stages of ResNet-50, {pooling} pooling",
            f"{five:.3g} s",
            f"the last alone, {last:.3g} s",
            f"{five / last:.2f}x the time",
            "at most 1.15x",
            f"the last stage differs by {error:.0e}",
        )
