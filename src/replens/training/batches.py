"""The input pipeline: which images each step sees, and SimCLR's crop, flip and colour distortion of them.

Everything random derives from (seed, epoch, step, view), so the objective, the number of ranks and threads, and any
interruption change nothing.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cv2
import numpy as np
import torch
from torch.nn.functional import interpolate

from replens.compute.blocks import spans
from replens.core.errors import InputError
from replens.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from replens.training import ranks
from replens.training.colors import Distortions, network_input, sent
from replens.training.corpus import Corpus
from replens.training.decoded import DecodedImages
from replens.training.objectives.base import Minibatch
from replens.training.settings import Settings
from replens.views.framing import CROP_TRIES, crop_box

_PIXELS_PER_TASK = 1 << 18
_SMALLEST_SHARED_SIDE = 64
_GPU_BATCHES_AHEAD = 4
_NORMALISED = ((np.arange(256)[:, None, None] / 255 - IMAGENET_MEAN) / IMAGENET_STD).astype(np.float32)

Step = tuple[torch.Tensor, Minibatch]


class Batches:
    """This rank's share of every batch. Threads prepare the next ones while the present one trains.

    For a GPU they only crop, into pinned memory; the colours are distorted there.
    """

    def __init__(
        self, corpus: Corpus, settings: Settings, views: int, device: torch.device, pool: ThreadPoolExecutor
    ) -> None:
        self.corpus, self.settings, self.views, self.device, self.pool = corpus, settings, views, device, pool
        self.images = DecodedImages(corpus, settings.image_size)
        self.on_host = device.type == "cpu"
        world = ranks.count()
        self.size = min(settings.batch_size, len(corpus) // world * world)
        if self.size % world or self.size < 2 * world:
            raise InputError(
                f"A batch of {min(settings.batch_size, len(corpus))} images cannot be shared equally among {world} "
                "ranks with at least 2 each. Change --batch-size (batch_size= in Python) or the number of processes."
            )
        self.steps = len(corpus) // self.size
        # On small images each call is over in microseconds, and two threads would only pass Python's lock around.
        self._turn = threading.Lock() if settings.image_size < _SMALLEST_SHARED_SIDE else nullcontext()

    def epoch(self, epoch: int, whole: bool = False) -> Iterator[Step]:
        """Network input, with all first views before all second ones, and which images it shows.

        The few images that do not fill a last batch sit the epoch out, unless `whole` fills it from the first.
        """
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(self.corpus))
        steps = -(-len(order) // self.size) if whole else self.steps
        started: deque[Callable[[], Step]] = deque()
        for step, indices in enumerate(np.resize(order, (steps, self.size))):
            started.append(self._start(epoch, step, indices))
            if len(started) > (1 if self.on_host else _GPU_BATCHES_AHEAD):
                yield started.popleft()()
        while started:
            yield started.popleft()()

    def _start(self, epoch: int, step: int, indices: np.ndarray) -> Callable[[], Step]:
        """Set the threads to work on one batch, and return the function that waits for it."""
        mine, side = ranks.share(self.size), self.settings.image_size
        rngs = [np.random.default_rng([self.settings.seed, epoch, step + 1, view]) for view in range(self.views)]
        crop_draws = [rng.random((self.size, 2 * CROP_TRIES + 3))[mine] for rng in rngs]
        distortions = [Distortions.draw(rng, self.size, self.settings.jitter).take(mine) for rng in rngs]
        indices = indices[mine]
        shape = self.views, len(indices), side, side, 3
        if self.on_host:
            out = torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages, which fill faster.
        else:
            out = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")

        def fill(part: slice) -> None:
            images = [self.images[index] for index in indices[part].tolist()]
            for view, target in enumerate(out.numpy()[:, part]):
                crops = np.empty(target.shape, np.uint8) if self.on_host else target
                with self._turn:
                    crop(images, crop_draws[view][part], self.settings.min_crop, crops)
                    if self.on_host:
                        distortions[view].take(part).apply(crops)
                if self.on_host:
                    cv2.LUT(crops.reshape(-1, side, 3), _NORMALISED, target.reshape(-1, side, 3))

        tasks = [self.pool.submit(fill, part) for part in spans(len(indices), max(1, _PIXELS_PER_TASK // side**2))]

        def finish() -> Step:
            for task in tasks:
                task.result()
            images = out.to(self.device, non_blocking=True).flatten(0, 1)
            if not self.on_host:
                images = network_input(images, distortions)
            rows = sent(indices, self.device)
            return images.permute(0, 3, 1, 2), Minibatch(rows, sent(self.corpus.labels[indices], self.device))

        return finish


def crop(images: list[np.ndarray], draws: np.ndarray, min_area: float, out: np.ndarray) -> None:
    """Fill `out` with a random box of each image, resized bicubically and mirrored half of the time.

    `draws` has a row of uniform numbers for each image, so that no image's crop depends on another's size.
    """
    side = out.shape[1]
    for image, numbers, target in zip(images, draws.tolist(), out, strict=True):
        mirrored = numbers.pop() < 0.5
        left, top, right, bottom = crop_box(image.shape[1], len(image), numbers.pop, None, min_area)
        patch = image[top:bottom, left:right]
        if max(right - left, bottom - top) <= side:
            cv2.resize(patch, (side, side), target, interpolation=cv2.INTER_CUBIC)
        else:  # OpenCV's bicubic filter aliases when it shrinks
            planes = torch.from_numpy(np.ascontiguousarray(patch))[None].permute(0, 3, 1, 2)
            target[:] = interpolate(planes, (side, side), mode="bicubic", antialias=True)[0].permute(1, 2, 0).numpy()
        if mirrored:
            cv2.flip(target, 1, target)
