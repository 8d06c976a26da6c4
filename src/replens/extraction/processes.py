"""A process that feeds one worker thread, so that decoding and views do not share one interpreter lock.

It is forked, so it needs no `__main__` guard and no pickling of the user's dataset or transforms. Whatever goes wrong
in it, the thread does the same work itself, which gives the real error where the user can see it.
"""

import gc
import mmap
import multiprocessing
import pickle
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

import numpy as np
import torch

from replens.core.allocator import keep_freed_memory
from replens.extraction.feeding import Feeder, Prepared

_SHARED_BYTES = 256 << 20
"""Address space only: pages are taken as they are written, and /dev/shm is not used."""
_PATIENCE_SECONDS = 600


@contextmanager
def forked(feeder: Feeder, count: int) -> Iterator[list["FeedingProcess"]]:
    """Up to `count` processes. Windows cannot fork, macOS's libraries do not survive it, and a daemon may not."""
    processes: list[FeedingProcess] = []
    try:
        if sys.platform == "linux" and not multiprocessing.current_process().daemon:
            feeder.warm_up()
            with suppress(OSError):  # the system has no room for more
                while len(processes) < count:
                    processes.append(FeedingProcess(feeder))
        yield processes
    finally:
        for each in processes:  # all at once, since each takes a while to give its memory back
            each.process.kill()
        for each in processes:
            each.process.join()


class FeedingProcess:
    def __init__(self, feeder: Feeder) -> None:
        self._feeder = feeder
        self._shared = memoryview(mmap.mmap(-1, _SHARED_BYTES))
        self._pipe, far_end = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=self._serve, args=[far_end], daemon=True)
        with far_end, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            self.process.start()

    def prepare(self, cells: np.ndarray) -> Prepared:
        """As `Feeder.prepare`. The pixels lie in shared memory, which the next call overwrites."""
        with suppress(OSError, EOFError):
            self._pipe.send(cells)
            if not self._pipe.poll(_PATIENCE_SECONDS):
                self.process.kill()
                self._pipe.close()  # or a reply sent just before its death would answer the next call
            elif reply := self._pipe.recv():
                header, spans = reply
                return pickle.loads(header, buffers=[self._shared[span] for span in spans])
        return self._feeder.prepare(cells)

    def _serve(self, pipe: Connection) -> None:
        self._pipe.close()  # so that the parent's death ends `recv`
        _settle_in()
        with suppress(OSError, EOFError):
            while True:
                cells, reply = pipe.recv(), None
                with suppress(Exception):
                    prepared = self._feeder.prepare(cells)
                    if not (prepared.unreadable or prepared.failed):
                        reply = self._share(prepared)
                pipe.send(reply)

    def _share(self, prepared: Prepared) -> tuple[bytes, list[slice]]:
        spans: list[slice] = []

        def place(buffer: pickle.PickleBuffer) -> bool:
            """Returns whether the array goes through the pipe after all."""
            data = buffer.raw()
            start = spans[-1].stop if spans else 0
            start += -start % 64
            if not mmap.PAGESIZE <= len(data) <= _SHARED_BYTES - start:
                return True
            spans.append(slice(start, start + len(data)))
            self._shared[spans[-1]] = data
            return False

        return pickle.dumps(prepared, protocol=5, buffer_callback=place), spans


def _settle_in() -> None:
    """A forked process has none of its parent's threads, and must leave its parent's objects and signals alone."""
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    torch.set_num_threads(1)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)
    keep_freed_memory()
