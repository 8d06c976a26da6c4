"""What decides a run's weights, and which epochs are kept."""

import json
import math
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from replens.core import registry
from replens.core.errors import listing, unknown_name
from replens.core.options import Options
from replens.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD

Share = Annotated[float, Field(ge=0, le=1)]
Temperature = Annotated[float, Field(ge=1e-4, allow_inf_nan=False)]


class Settings(Options):
    """The arguments of `pretrain`, checked."""

    model_config = ConfigDict(allow_inf_nan=False)

    objective: str
    arch: str
    epochs: NonNegativeInt
    image_size: int = Field(ge=4, le=4096)
    seed: int = Field(ge=0, lt=2**63)
    batch_size: int = Field(ge=2)
    lr: NonNegativeFloat
    momentum: Share
    weight_decay: NonNegativeFloat
    schedule: Literal["constant", "cosine"]
    min_crop: Share
    jitter: float = Field(ge=0, le=2.5)
    arch_options: dict[str, object]
    objective_options: dict[str, object]
    snapshots: list[NonNegativeInt] | None

    @field_validator("arch_options", "objective_options")
    @classmethod
    def _as_stored(cls, options: dict[str, object]) -> dict[str, object]:
        try:
            return json.loads(json.dumps(options))
        except TypeError as error:
            raise ValueError(f"Options are stored in run.json, so use numbers, text and lists: {error}.") from error

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.objective not in registry.objectives:
            raise unknown_name("objective", self.objective, registry.objectives.names())
        if late := [epoch for epoch in self.snapshots or [] if epoch > self.epochs]:
            raise ValueError(f"Snapshots must be epochs from 0 to {self.epochs}; got {listing(late)}.")
        return self

    def record(self) -> dict[str, object]:
        """What tells this run from another. The stored `arch_options` add those that follow from `image_size`."""
        record = self.model_dump(exclude={"arch_options", "snapshots"})
        return record | {"mean": [*IMAGENET_MEAN], "std": [*IMAGENET_STD], "given_arch_options": self.arch_options}

    def rate(self, epochs_done: float) -> float:
        """The learning rate at this point of the run."""
        if self.schedule == "constant":
            return self.lr
        return self.lr * (1 + math.cos(math.pi * epochs_done / self.epochs)) / 2

    def kept_epochs(self) -> set[int]:
        """The first and last epochs, with `snapshots` or else 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, ...

        The default does not depend on `epochs`, so an extended run has every snapshot that an unbroken one has.
        """
        if self.snapshots is not None:
            return {0, self.epochs, *self.snapshots}
        kept = {0, self.epochs}
        for power in range(len(str(self.epochs))):
            kept.update(min(self.epochs, step * 10**power // 10) for step in (10, 15, 20, 30, 50, 70))
        return kept
