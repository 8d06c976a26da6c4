"""`replens pretrain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, echo

from replens.cli.parameters import numbers


def pretrain(
    context: Context,
    objective: Annotated[str, Argument(help="supervised, instance-discrimination or simclr.")],
    data: Annotated[str, Argument(help="A folder, manifest or dataset name. Test images are never trained on.")],
    out: Annotated[Path, Option(help="The run folder. Repeat the command to resume or extend the run.")],
    arch: Annotated[str, Option(help="A timm architecture.")] = "resnet18",
    epochs: Annotated[int, Option(help="Passes over the training images.")] = 200,
    image_size: Annotated[int | None, Option(help="Default: the images' own if small and all alike, else 224.")] = None,
    seed: Annotated[int, Option(help="Decides the initial weights, the order and the augmentations.")] = 0,
    batch_size: Annotated[int, Option(help="Images in a step, over all ranks.")] = 128,
    lr: Annotated[float, Option(help="SGD's learning rate.")] = 0.03,
    momentum: Annotated[float, Option(help="SGD's momentum.")] = 0.9,
    weight_decay: Annotated[float, Option(help="SGD's weight decay.")] = 1e-4,
    schedule: Annotated[str, Option(help="The learning rate's course: constant or cosine.")] = "constant",
    min_crop: Annotated[float, Option(help="The least share of an image's area that a crop covers.")] = 0.08,
    jitter: Annotated[float, Option(help="The strength of the colour distortion.")] = 1.0,
    snapshots: Annotated[
        str | None, Option(callback=numbers, help="Epochs to keep, such as 1,5,20. Default: log-spaced.")
    ] = None,
    label: Annotated[str | None, Option(help="The column that holds the labels.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda or auto.")] = None,
) -> None:
    """Train a backbone from scratch, keeping snapshots along the way."""
    from replens import training

    echo(training.pretrain(**context.params))
