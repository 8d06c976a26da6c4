"""What each of two ranks does in `test_processes`."""

import os
import sys
from pathlib import Path

import pytest
import torch
from torch.nn.functional import normalize

from replens.core.errors import InputError
from replens.training import loop, ranks
from replens.training.objectives import Minibatch, Sizes
from replens.training.objectives.simclr import SimCLR
from tests.training.tiny import OBJECTIVES, run

LAYER_NORM = {"arch": "vit_tiny_patch16_224", "arch_options": {"depth": 1, "embed_dim": 12}}


def simclr_gradient(mine):
    """The gradient of the loss on 8 images' two views, of which this process holds `mine`."""
    torch.manual_seed(0)
    objective, features = SimCLR(Sizes(5, 8, 0)), normalize(torch.randn(2, 8, 5), dim=2)[:, mine]
    objective.head = torch.nn.Linear(5, 4)
    rows = torch.arange(8)[mine]
    objective(features.flatten(0, 1), Minibatch(rows, rows)).backward()
    return objective.head.weight.grad


def main(out):
    save = loop.Trainer._save

    def save_own_copy_too(self):
        name = f"{self.out.name}-rank{os.environ['RANK']}.pt"
        torch.save([dict(self.network.named_parameters()), getattr(self.network.objective, "bank", 0)], out / name)
        save(self)

    loop.Trainer._save = save_own_copy_too
    for objective in OBJECTIVES:
        run(objective, out / objective)
    for epochs in (1, 2):
        run("instance-discrimination", out / "parts", epochs=epochs)
    run("instance-discrimination", out / "layer-norm", **LAYER_NORM)
    with pytest.raises(InputError, match="shared equally"):
        run("simclr", out / "odd", batch_size=15)
    torch.save(ranks.gather(simclr_gradient(ranks.share(8))[None]).mean(0), out / f"gradient{ranks.index()}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
