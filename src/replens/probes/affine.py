"""What the linear, multi-label and ridge probes share: coefficients that can be applied, stored and restored."""

from collections.abc import Iterator, Mapping
from typing import ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from replens.compute.blocks import Matrix, as_tensor, row_blocks
from replens.compute.memory import Device, solver_device
from replens.core.features import Rows
from replens.probes.inputs import new_rows


class Affine(BaseEstimator):
    """A probe whose outputs follow from `X @ coef_.T + intercept_`, on the features as they were given."""

    # The attributes that `state` stores beside the coefficients. The first is the chosen hyperparameter.
    _stored: ClassVar[tuple[str, ...]]
    device: Device
    coef_: np.ndarray
    intercept_: np.ndarray
    notes_: list[str]

    def state(self) -> dict[str, np.ndarray]:
        """The fitted probe as arrays that `np.savez` stores without pickle."""
        state = {"coef": self.coef_, "intercept": self.intercept_, "notes": np.array(self.notes_, str)}
        for name in self._stored:
            state[name.strip("_")] = np.array(np.asarray(getattr(self, name)).tolist())
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray], device: Device = None) -> Self:
        """The probe whose `state()` is given."""
        setting = cls._stored[0].strip("_")
        probe = cls().set_params(device=device, **{setting: state[setting].item()})
        probe.coef_, probe.intercept_, probe.notes_ = state["coef"], state["intercept"], state["notes"].tolist()
        probe.n_features_in_ = probe.coef_.shape[-1]
        for name in cls._stored:
            value = state[name.strip("_")]
            setattr(probe, name, value if value.ndim else value.item())
        return probe

    def _affine(self, X: Matrix) -> np.ndarray:
        x = new_rows(self, X)
        outputs = np.empty((x.shape[0], self.intercept_.size))
        for span, block in self._affine_blocks(x):
            outputs[span] = block.cpu().numpy()
        return outputs

    def _affine_blocks(self, x: Rows) -> Iterator[tuple[slice, Tensor]]:
        # In float64, because the intercept cancels the features' mean, however large that is.
        device = solver_device(self.device)
        coef = as_tensor(np.atleast_2d(self.coef_), device, torch.float64)
        intercept = as_tensor(np.atleast_1d(self.intercept_), device, torch.float64)
        for span, block in row_blocks(x, device, torch.float64, outputs=len(coef)):
            yield span, torch.addmm(intercept, block, coef.T)
