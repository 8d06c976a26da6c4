"""Opening a dataset of ImageNet's size, and feeding a backbone from each kind of store."""

import os
import tempfile
import time
from io import BytesIO
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import SHARED, Row, benchmark, race, timed


@benchmark
def dataset_open(classes=1_000, per_class=1_300):
    """Nine class folders in ten are links, so the paths are all distinct but a tenth as many files are on disk."""
    from torchvision.datasets import ImageFolder

    from replens.datasets import load_dataset
    from replens.store import digests as hashing

    with tempfile.TemporaryDirectory() as root:
        for label in range(classes):
            folder = Path(root, f"n{label:08d}")
            if label % 10:  # or making and deleting the files would be most of the run
                folder.symlink_to(f"n{label - label % 10:08d}")
                continue
            folder.mkdir()
            for number in range(per_class):
                (folder / f"{number}.JPEG").write_bytes(os.urandom(200))
        time.sleep(2)  # a key is remembered only once its file has settled
        files = f"{classes * per_class:,} paths"
        listing, data = timed(lambda: load_dataset(root))
        peer, theirs = timed(lambda: len(ImageFolder(root)))
        yield race(
            f"List {files}", listing, "torchvision's ImageFolder", peer, "0.5x", f"{len(data):,} and {theirs:,} rows"
        )
        # Linked folders repeat their files' names, so an id needs its class to be unique.
        ids = data.table["id"].str.removesuffix(".JPEG")
        listed = data.table.assign(id=ids, split=None).dropna(axis=1).sample(frac=1, random_state=0)
        listed.to_csv(f"{root}/.ids.csv", index=False)
        resolving, joined = timed(lambda: load_dataset(f"{root}/.ids.csv"))
        quality = f"{len(joined):,} rows, {len(joined.missing)} missing"
        yield race(f"Resolve {len(ids):,} shuffled ids", resolving, "ImageFolder", peer, "0.5x", quality)
        first_time, keys = timed(lambda: data.digests)
        with patch.object(hashing, "_read_all", wraps=hashing._read_all) as reader:
            again, same = timed(lambda: load_dataset(root).digests)
        read = sum(len(call.args[0]) for call in reader.call_args_list)
        yield Row(
            f"Open {files} again, with content keys",
            f"{again:.3g} s",
            f"the first time, {listing + first_time:.3g} s",
            f"{read} files read",
            "0 files read",
            "same keys" if (same == keys).all() else "KEYS DIFFER",
        )


@benchmark
def dataset_stores(images=60_000, extracted=6_000):
    """The same images as an array, a Parquet file and a folder. Small inputs make the store's share the largest."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    import torch
    from PIL import Image

    from replens.datasets import load_dataset
    from replens.extraction.cache import FeatureCache
    from replens.extraction.inputs import Inputs, Need
    from replens.extraction.pipeline import fill
    from replens.models import load_model

    cifar = pq.read_table(SHARED / "cifar10/train-00000-of-00001.parquet")["img"].combine_chunks().field("bytes")
    decoded = [np.asarray(Image.open(BytesIO(stored))) for stored in cifar[:images].to_pylist()]
    pixels = np.stack([np.roll(decoded[i % len(decoded)], i // len(decoded), axis=1) for i in range(images)])
    order = np.random.default_rng(0).permutation(images)
    model = load_model("random:resnet18", image_size=32)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "images")).mkdir()
        files = [folder / f"{row:05d}.jpg" for row in range(images)]
        for file, image in zip(files, pixels, strict=True):
            Image.fromarray(image).save(file, quality=95)
        pq.write_table(pa.table({"image": [{"bytes": file.read_bytes()} for file in files]}), f"{scratch}/a.parquet")

        def rates(data):
            with patch.dict(os.environ, REPLENS_CACHE=tempfile.mkdtemp(dir=scratch)):
                opening, dataset = timed(lambda: load_dataset(data))
                reading, _ = timed(lambda: (dataset.digests, [dataset.images.open(row).size for row in order]))
                cache = FeatureCache(torch.device("cpu"))
                warm, need = (Need(model, "", Inputs(dataset, rows)) for rows in (order[-64:], order[:extracted]))
                fill(cache, dataset, [warm])
                running, _ = timed(lambda: fill(cache, dataset, [need]))
                return images / (opening + reading), extracted / running, len(cache.missing(need))

        from_folder = rates(folder)
        for store, data in ("an array", pixels), ("Parquet", f"{scratch}/a.parquet"):
            *ours, lacking = rates(data)
            works = f"Key and decode {images:,} images in random order", f"ResNet-18 at 32 px on {extracted:,} of them"
            for work, rate, peer in zip(works, ours, from_folder, strict=False):
                figures = f"{rate:,.0f} images/s", f"a folder, {peer:,.0f} images/s", f"{rate / peer:.2f}x"
                yield Row(f"{work}, from {store}", *figures, "1x", f"{lacking} images without features")
