"""Real processes for tests to kill, forked from one that has imported torch already."""

import multiprocessing
import os
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
CONTEXT = multiprocessing.get_context("forkserver")


@contextmanager
def forking(monkeypatch, preload):
    """Yield `fork(function, *arguments)`, which starts a process. Those still running at the end are killed."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    CONTEXT.set_forkserver_preload(preload)
    processes = []

    def fork(function, *arguments):
        processes.append(CONTEXT.Process(target=function, args=arguments))
        processes[-1].start()
        return processes[-1]

    try:
        yield fork
    finally:
        for process in processes:
            process.kill()
            process.join()


def exit_code(process):
    process.join(300)
    return process.exitcode
