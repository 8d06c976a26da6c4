"""The training loop."""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch

from replens.compute.device import pick_device
from replens.core import registry
from replens.core.errors import ReplensError
from replens.core.progress import progress, say
from replens.core.ranks import launch
from replens.core.runs import CLASSES_FILE, LABELLED_FILE, SIGNATURES_FILE
from replens.models.building import timm_options
from replens.training import folder, ranks
from replens.training.batches import Batches
from replens.training.corpus import Corpus
from replens.training.network import Learner
from replens.training.settings import Settings
from replens.training.state import History, restore, save_epoch

_STEPS_BETWEEN_CHECKS = 25
_DIVERGED_GROWTH = 100


def train(settings: Settings, whole: Corpus, out: Path, device: str | torch.device | None, **notes: object) -> None:
    """One process's work on a run: check everything, take the folder, then start or resume. `notes` are recorded."""
    device = pick_device(device)
    ranks.join(device)
    supervised = registry.objectives[settings.objective].needs_labels
    corpus = whole.labelled() if supervised else whole
    record = settings.record() | whole.keys(with_labels=supervised) | notes
    record["arch_options"] = timm_options(settings.arch, settings.image_size, settings.arch_options)
    record |= {"data": corpus.dataset.name, "images": len(corpus)}
    threads = torch.get_num_threads() if device.type == "cpu" else (os.cpu_count() or 1) // launch().local_size
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        pool = ThreadPoolExecutor(max(1, min(threads, 32)))
        stack.callback(pool.shutdown, cancel_futures=True)
        network = Learner(settings, corpus, device)
        batches = Batches(corpus, settings, network.objective.views, device, pool)
        unsigned = supervised and not (out / CLASSES_FILE).exists()
        batches.images.load(pool, read_all=not (out / folder.STATE_FILE).exists(), sign=unsigned)
        labelled = {
            LABELLED_FILE: corpus.dataset.digests[corpus.rows],
            SIGNATURES_FILE: batches.images.signatures,
            CLASSES_FILE: corpus.labels,
        }

        def take_folder() -> bool:
            stack.enter_context(folder.locked(out))
            if folder.holds(out, settings, whole):  # another process may have got there first
                return False
            folder.begin(out, record, labelled if unsigned else {})
            return True

        if ranks.on_first(take_folder):
            trainer = Trainer(network, batches, out)
            if ranks.on_first((out / folder.STATE_FILE).exists):
                trainer.resume()
            else:
                trainer.start()
            trainer.train()


class Trainer:
    """SGD on one network, an epoch at a time, with each finished epoch saved in `out`."""

    def __init__(self, network: Learner, batches: Batches, out: Path) -> None:
        self.network, self.batches, self.out = network, batches, out
        self.settings = settings = batches.settings
        self.history = History([{"epoch": 0, "images": 0, "flops": 0, "seconds": 0.0}])
        self.optimizer = torch.optim.SGD(
            network.parameters(), settings.lr, settings.momentum, weight_decay=settings.weight_decay, fused=True
        )
        self.scaler = torch.amp.GradScaler(enabled=network.half_type == torch.float16)
        self.model = ranks.parallel(network)

    def start(self) -> None:
        """Save epoch 0."""
        self._reseed(0)
        untrained = [buffer.clone() for buffer in self.network.backbone.buffers()]
        with torch.no_grad():
            self.network.objective.prepare(
                (self.network.features(images), batch) for images, batch in self.batches.epoch(0, whole=True)
            )
            for buffer, value in zip(self.network.backbone.buffers(), untrained, strict=True):
                buffer.copy_(value)  # every objective starts from the same batch-norm statistics
        self._save()

    def resume(self) -> None:
        self.history = restore(self.out, self.network, self.optimizer)
        self._save()  # a kill may have left the log an epoch behind
        say(f"Continuing {self.out} from epoch {self.history.epoch}")

    def train(self) -> None:
        done, epochs = self.history.epoch, self.settings.epochs
        with progress(f"Pretraining {self.settings.objective}", (epochs - done) * self.batches.steps) as advance:
            for epoch in range(done + 1, epochs + 1):
                start, last = time.perf_counter(), self.history.log[-1]
                loss = self.run_epoch(epoch, advance)
                images = last["images"] + self.batches.steps * self.batches.size
                flops = images * self.network.flops_per_image
                seconds = round(last["seconds"] + time.perf_counter() - start, 3)
                self.history.log.append(
                    {"epoch": epoch, "loss": loss, "images": images, "flops": flops, "seconds": seconds}
                )
                self._save()
                say(f"Epoch {epoch}/{epochs}: loss {loss:.4f}, {seconds - last['seconds']:.1f} s")

    def run_epoch(self, epoch: int, advance: Callable[[int], None]) -> float:
        """Train for one epoch and return its mean loss."""
        self._reseed(epoch)
        total, steps = torch.zeros((), device=self.batches.device), self.batches.steps
        for step, (images, batch) in enumerate(self.batches.epoch(epoch)):
            self.optimizer.param_groups[0]["lr"] = self.settings.rate(epoch - 1 + step / steps)
            self.optimizer.zero_grad()
            loss = self.model(images, batch)
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            with torch.no_grad():
                self.network.objective.after_step()
                total += loss
            if step % _STEPS_BETWEEN_CHECKS == 0 or step == steps - 1:  # reading the loss makes a GPU wait
                self._check_loss(epoch, ranks.mean(total) / (step + 1))
            advance(1)
        weights = [tensor for tensor in self.network.state_dict().values() if tensor.is_floating_point()]
        if not math.isfinite(ranks.mean(torch.stack([tensor.sum() for tensor in weights]).sum())):
            raise self._diverged(epoch, "the weights are no longer finite")
        return ranks.mean(total) / steps

    def _reseed(self, epoch: int) -> None:
        sequence = np.random.SeedSequence([self.settings.seed, epoch, ranks.index() + 1])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    def _check_loss(self, epoch: int, loss: float) -> None:
        if self.history.first_loss is None:
            self.history.first_loss = loss
        if not math.isfinite(loss) or loss > _DIVERGED_GROWTH * max(1, abs(self.history.first_loss)):
            raise self._diverged(epoch, f"the loss went from {self.history.first_loss:.3g} to {loss:.3g}")

    def _diverged(self, epoch: int, sign: str) -> ReplensError:
        return ReplensError(
            f"Training diverged in epoch {epoch}: {sign}. Start again in another --out with a lower learning rate, "
            f"such as --lr {self.settings.lr / 10:g}. The earlier snapshots are kept in {self.out}."
        )

    def _save(self) -> None:
        snapshot = self.history.epoch in self.settings.kept_epochs()
        ranks.on_first(partial(save_epoch, self.out, self.network, self.optimizer, self.history, snapshot))
