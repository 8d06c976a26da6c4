"""The ranks of a `torchrun` launch. They share work through the cache, and exchange nothing but counters."""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache
from typing import TypeVar

import torch.distributed as dist

from replens.core.ranks import launch

T = TypeVar("T")
_POLL_SECONDS = 0.1
_counter_numbers = itertools.count()


class Ranks:
    """Every rank makes the same calls in the same order. A process on its own is rank 0 of 1."""

    def __init__(self) -> None:
        self._store = _connect()
        self.rank, self.size = (0, 1) if self._store is None else (launch().rank, launch().size)

    def claim(self, items: Sequence[T]) -> Iterator[T]:
        """The items that this rank gets to first. When it ends, every rank has finished its own."""
        if self._store is None:
            yield from items
            return
        counter = _new_counter()
        while (number := self._store.add(counter, 1) - 1) < len(items):
            yield items[number]
        self.barrier()

    def barrier(self) -> None:
        """Wait for the others by polling, which unlike a collective has no timeout and holds no device."""
        if self._store is None:
            return
        counter = _new_counter()
        self._store.add(counter, 1)
        while self._store.add(counter, 0) < self.size:
            time.sleep(_POLL_SECONDS)


@cache
def _connect() -> "dist.Store | None":
    """A program that made its own process group may call replens on one rank only, so that rank works alone."""
    if launch().size == 1 or dist.is_initialized():
        return None
    return next(dist.rendezvous("env://", timeout=timedelta(hours=2)))[0]


def _new_counter() -> str:
    return f"replens/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{next(_counter_numbers)}"
