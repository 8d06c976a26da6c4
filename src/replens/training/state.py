"""Saving a finished epoch, and resuming from it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from replens.compute.blocks import empty
from replens.core.errors import InputError
from replens.core.files import atomic
from replens.core.runs import snapshot_path
from replens.training.folder import STATE_FILE, write_log
from replens.training.network import Learner


@dataclass
class History:
    """The log's rows, and the loss of the very first step, against which divergence is judged."""

    log: list[dict[str, float]]
    first_loss: float | None = None

    @property
    def epoch(self) -> int:
        """The last one finished."""
        return int(self.log[-1]["epoch"])


def save_epoch(out: Path, network: Learner, optimizer: torch.optim.SGD, history: History, snapshot: bool) -> None:
    """The state file commits the epoch: a kill before it repeats the epoch, and the log is rebuilt from it."""
    if snapshot:
        _write(snapshot_path(out, history.epoch), network.backbone.state_dict())
    momenta = {
        f"momentum.{name}": optimizer.state[parameter]["momentum_buffer"]
        for name, parameter in network.named_parameters()
        if "momentum_buffer" in optimizer.state.get(parameter, {})
    }
    _write(out / STATE_FILE, network.state_dict() | momenta, {"history": json.dumps(asdict(history))})
    write_log(out, history.log)


def restore(out: Path, network: Learner, optimizer: torch.optim.SGD) -> History:
    try:
        with safe_open(out / STATE_FILE, "pt") as file:
            history = History(**json.loads(file.metadata()["history"]))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        for name, parameter in network.named_parameters():
            if (momentum := tensors.pop(f"momentum.{name}", None)) is not None:
                # The fused optimiser needs it in the parameter's own memory layout.
                optimizer.state[parameter]["momentum_buffer"] = torch.empty_like(parameter).copy_(momentum)
        network.load_state_dict(tensors)
    except (SafetensorError, RuntimeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot continue from {out / STATE_FILE}: {error}. Its snapshots are kept; to train further, start "
            "again with another --out."
        ) from error
    return history


def _write(path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, str] | None = None) -> None:
    # Copies, because safetensors refuses tensors that are channels-last or share memory.
    plain = {name: empty(each.shape, torch.device("cpu"), each.dtype).copy_(each) for name, each in tensors.items()}
    with atomic(path) as scratch:
        scratch.write_bytes(save(plain, metadata))
