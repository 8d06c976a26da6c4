"""Pretraining beside a plain PyTorch loop with torchvision's transforms, on the same cores."""

import io
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks.harness import SHARED, Row, benchmark, race, timed
from replens.core.runs import Run
from replens.models.preprocessing import IMAGENET_MEAN as MEAN
from replens.models.preprocessing import IMAGENET_STD as STD
from replens.training import pretrain
from replens.training.batches import Batches
from replens.training.corpus import Corpus
from replens.training.settings import Settings

CIFAR = SHARED / "cifar10" / "train-00000-of-00001.parquet"


class PlainImages(torch.utils.data.Dataset):
    """Encoded images held in memory, through SimCLR's augmentations without blur."""

    def __init__(self, encoded, size):
        self.encoded = encoded
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(size, interpolation=transforms.InterpolationMode.BICUBIC),
                transforms.RandomHorizontalFlip(),
                transforms.RandomApply([transforms.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
                transforms.RandomGrayscale(0.2),
                transforms.ToTensor(),
                transforms.Normalize(MEAN, STD),
            ]
        )

    def __len__(self):
        return len(self.encoded)

    def __getitem__(self, row):
        return self.transform(Image.open(io.BytesIO(self.encoded[row])).convert("RGB")), row


def plain_loader(encoded, size):
    """One worker for each core; on one core, none."""
    workers = torch.get_num_threads() if torch.get_num_threads() > 1 else 0
    images = PlainImages(encoded, size)
    return DataLoader(images, 128, shuffle=True, drop_last=True, num_workers=workers, persistent_workers=workers > 0)


def cifar(count, folder):
    """The first training images as a Parquet file, and as encoded bytes."""
    table = pd.read_parquet(CIFAR).head(count)
    table.to_parquet(folder / "images.parquet")
    return folder / "images.parquet", [image["bytes"] for image in table["img"]]


def statistics(epochs):
    """Each image's mean level, contrast, colourfulness and sharpness, in 8-bit levels."""
    rows = []
    for batches in epochs:
        for images, _ in batches:
            x = 255 * (images * torch.tensor(STD)[:, None, None] + torch.tensor(MEAN)[:, None, None])
            maps = x, (x - x.mean((1, 2, 3), keepdim=True)).abs(), x.amax(1) - x.amin(1), x.diff().abs()
            rows.append(torch.stack([values.flatten(1).mean(1) for values in maps], 1))
    return torch.cat(rows).numpy()


def pipeline_row(data, encoded, size, target, repeats):
    settings = Settings.model_construct(image_size=size, seed=0, batch_size=128, min_crop=0.08, jitter=1)
    loader = plain_loader(encoded, size)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        batches = Batches(Corpus.load(data), settings, 1, torch.device("cpu"), pool)
        batches.images.load(pool, read_all=True)
        our_values = statistics(batches.epoch(epoch) for epoch in range(repeats))
        their_values = statistics([loader] * repeats)
        ours, count = timed(lambda: sum(len(images) for images, _ in batches.epoch(1)), 3)
        peer, _ = timed(lambda: sum(len(images) for images, _ in loader), 3)
    errors = np.hypot(our_values.std(0), their_values.std(0)) / np.sqrt(len(our_values))
    names = "level", "contrast", "chroma", "edges"
    pairs = zip(names, our_values.mean(0), their_values.mean(0), errors, strict=True)
    quality = "; ".join(f"{name} {a:.1f} against {b:.1f} (± {2 * error:.1f})" for name, a, b, error in pairs)
    speeds = f"{count / ours:,.0f} images/s", f"torchvision, {count / peer:,.0f} images/s"
    return Row(f"Pretraining input at {size} px", *speeds, f"{peer / ours:.2f}x", target, quality)


@benchmark
def pretraining_input(count=10_240, repeats=8):
    photos = sorted(SHARED.glob("photos/*/*.jpg"))
    yield pipeline_row(SHARED / "photos", [path.read_bytes() for path in photos], 224, "3x", repeats)
    with tempfile.TemporaryDirectory() as folder:
        yield pipeline_row(*cifar(count, Path(folder)), 32, "10x", 1)


def plain_epochs(encoded, labels):
    """Yield the seconds and mean loss of each epoch: supervised with labels, otherwise instance discrimination."""
    torch.manual_seed(0)
    model = timm.create_model("resnet18", num_classes=128 if labels is None else 10, zero_init_last=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.03, 0.9, weight_decay=1e-4)
    loader, bank = plain_loader(encoded, 32), normalize(torch.randn(len(encoded), 128))

    def epoch():
        losses = []
        for images, rows in loader:
            out = model(images)
            if labels is None:
                out = normalize(out)
                negatives = torch.randint(len(bank), (len(rows), min(4096, len(bank) - 1)))
                candidates = torch.cat([rows[:, None], negatives], 1)
                loss = cross_entropy((out @ bank.T).gather(1, candidates) / 0.07, torch.zeros_like(rows))
            else:
                loss = cross_entropy(out, labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if labels is None:
                bank[rows] = normalize(bank[rows] + out.detach())
            losses.append(loss.item())
        return np.mean(losses)

    while True:
        yield timed(epoch)


@benchmark
def pretraining_epoch(count=2_560):
    """The second epoch of each. Ours includes saving the snapshot and the state for resuming."""
    with tempfile.TemporaryDirectory() as name:
        data, encoded = cifar(count, Path(name))
        labels = torch.tensor(pd.read_parquet(data)["label"].to_numpy())
        for objective, targets in (("supervised", labels), ("instance-discrimination", None)):
            out = pretrain(objective, data, Path(name) / objective, epochs=2, device="cpu")
            run = Run.read(out)
            ours = run.snapshots[2].stat().st_mtime - run.snapshots[1].stat().st_mtime
            epochs = plain_epochs(encoded, targets)
            _, (peer, loss) = next(epochs), next(epochs)
            work = f"One epoch of {objective}, ResNet-18, {count:,} images at 32 px"
            quality = f"loss {run.log[2]['loss']:.2f} against {loss:.2f}" + " from a random bank" * (targets is None)
            yield race(work, ours, "plain loop", peer, "1.5x", quality)
