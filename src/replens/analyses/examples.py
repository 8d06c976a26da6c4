"""What each model takes to be similar, in pictures."""

import numpy as np
import torch
from pydantic import PositiveInt

from replens.analyses import Analysis, Findings, Missing, Trial
from replens.analyses.describe.examples import describe
from replens.analyses.measuring import remembered
from replens.analyses.pictures import add_picture, label_text
from replens.compute.blocks import as_tensor
from replens.compute.neighbors import top_k
from replens.core import registry
from replens.core.errors import InputError
from replens.core.features import Features
from replens.extraction.inputs import Need

_GALLERY = 10_000
_PICTURED_MODELS = 12


@registry.analyses.register("examples", order=50, default=True)
class Examples(Analysis):
    """The same images with each model's nearest neighbours, and a 2-D map of each embedding."""

    queries: PositiveInt = 3
    neighbors: PositiveInt = 5
    points: PositiveInt = 500

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        return "it needs 3 or more different images" if len(trial.measured) < 3 else None

    def needs(self, trial: Trial) -> list[Need]:
        rows = trial.sample(_GALLERY)
        return [trial.need(model, rows) for model in trial.models[:_PICTURED_MODELS]]

    def measure(self, trial: Trial, found: Findings) -> None:
        needs = self.needs(trial)
        rows = needs[0].inputs.rows
        has_classes = trial.labelled and trial.target.task.has_classes
        labels = np.array([label_text(trial, row) for row in rows], object)
        mapped = np.random.default_rng(trial.seeds[0]).permutation(len(rows))[: self.points]
        options = {"groups": trial.split.groups[rows], "mapped": mapped, "k": self.neighbors}
        for need in needs:
            name = need.model.name
            seen = found.attempt(name, remembered, trial, _neighbors_and_map, need, **options)
            if isinstance(seen, Missing):
                continue
            nearest, places = seen
            alike = labels[nearest] == labels[mapped, None]
            if has_classes and (nearest >= 0).any():
                found.add("neighbor_purity", alike[nearest >= 0].mean(), need.model, n=len(mapped))
            for number, query in enumerate(mapped[: self.queries]):
                where = {"panel": f"Query {number + 1}", "row": name}
                add_picture(found, trial, "pictures", rows[query], f"query {labels[query]}", **where)
                for at in nearest[number][nearest[number] >= 0]:
                    mark = {"mark": labels[at] == labels[query]} if has_classes else {}
                    add_picture(found, trial, "pictures", rows[at], labels[at], **where, **mark)
            for (x, y), label in zip(places.tolist(), labels[mapped], strict=True):
                spot = {"panel": name, "x": round(x, 3), "y": round(y, 3), "label": label if has_classes else ""}
                found.details["map"].append(spot)
        if len(trial.models) > len(needs):
            found.notes.append(f"Only the first {len(needs)} models are pictured.")


def _neighbors_and_map(
    gallery: Features, groups: np.ndarray, mapped: np.ndarray, k: int, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """For the images at the positions `mapped`: their nearest neighbours, and their two principal components."""
    x = torch.nn.functional.normalize(as_tensor(gallery[mapped]))
    if (x - x[0]).abs().max() < 1e-7:
        raise InputError("its features are the same for every image.")
    _, nearest = top_k(x, gallery, k, query_groups=groups[mapped], gallery_groups=groups, device=device)
    centred = x - x.mean(0)
    variances, directions = torch.linalg.eigh(centred @ centred.T)
    components = directions[:, -2:] * variances[-2:].clamp(min=0).sqrt()
    return nearest.numpy(), components.flip(1).numpy()
