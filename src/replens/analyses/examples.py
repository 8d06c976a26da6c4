"""What each model takes to be similar, in pictures."""

import numpy as np
import torch
from pydantic import PositiveInt

from replens import store
from replens.analyses.analysis import Analysis
from replens.analyses.describe.examples import describe
from replens.analyses.findings import Findings, Missing
from replens.analyses.pictures import label_text, thumbnail
from replens.analyses.trial import Trial
from replens.compute.blocks import as_tensor
from replens.compute.neighbors import top_k
from replens.core import registry
from replens.core.errors import InputError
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
        labels = np.array([label_text(trial, value) for value in trial.target.values[rows]], object)
        has_classes = trial.labelled and trial.target.task.has_classes
        mapped = np.random.default_rng(trial.seeds[0]).permutation(len(rows))[: self.points]
        for need in needs:
            name = need.model.name
            seen = found.attempt(name, self._neighbors_and_map, trial, need, mapped)
            if isinstance(seen, Missing):
                continue
            nearest = seen["nearest"]
            alike = labels[nearest] == labels[mapped, None]
            if has_classes and (nearest >= 0).any():
                found.add("neighbor_purity", alike[nearest >= 0].mean(), need.model, n=len(mapped))
            for number, query in enumerate(mapped[: self.queries]):
                for at in [query, *nearest[number][nearest[number] >= 0]]:
                    picture = {"panel": f"Query {number + 1}", "row": name, "image": thumbnail(found, trial, rows[at])}
                    picture["caption"] = f"query {labels[at]}" if at == query else labels[at]
                    marked = {"mark": labels[at] == labels[query]} if has_classes and at != query else {}
                    found.details["pictures"].append(picture | marked)
            for (x, y), label in zip(seen["map"].tolist(), labels[mapped], strict=True):
                spot = {"panel": name, "x": round(x, 3), "y": round(y, 3), "label": label if has_classes else ""}
                found.details["map"].append(spot)
        if len(trial.models) > len(needs):
            found.notes.append(f"Only the first {len(needs)} models are pictured.")

    def _neighbors_and_map(self, trial: Trial, need: Need, mapped: np.ndarray) -> store.Arrays:
        groups = trial.split.groups[need.inputs.rows]

        def compute() -> store.Arrays:
            gallery = trial.cache.read(need)
            x = torch.nn.functional.normalize(as_tensor(gallery[mapped]))
            if (x - x[0]).abs().max() < 1e-7:
                raise InputError("its features are the same for every image.")
            device = trial.cache.device
            found = top_k(x, gallery, self.neighbors, query_groups=groups[mapped], gallery_groups=groups, device=device)
            centred = x - x.mean(0)
            variances, directions = torch.linalg.eigh(centred @ centred.T)
            components = directions[:, -2:] * variances[-2:].clamp(min=0).sqrt()
            return {"nearest": found[1].numpy(), "map": components.flip(1).numpy()}

        return store.remembered("results", ("examples", trial.cache.key(need), groups, mapped, self.neighbors), compute)
