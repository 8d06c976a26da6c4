"""Who takes part in a search: the pool, the user's patterns, and the downloads that they need."""

import time
from collections.abc import Mapping
from dataclasses import replace

from replens.core.errors import InputError, ReplensError, describe
from replens.core.progress import progress, say
from replens.models import DownloadError, expand_patterns, is_downloaded, pool
from replens.study.opening import OpenStudy
from replens.study.spec import Table, listed


def candidate_tables(models: object, pool_name: str | None, device: str, resized: bool) -> list[Table]:
    """A study's table for each candidate. Without models, the pool is the one that suits the device.

    `resized` says that the study sets one input size, which then replaces the pool's.
    """
    if isinstance(models, Mapping):
        return [{"name": name, "source": source} for name, source in models.items()]
    tables: list[Table] = []
    for model in listed(models) or []:
        if isinstance(model, str) and "*" in model:
            tables += [{"source": name, "optional": True} for name in expand_patterns(model)]
        else:
            tables.append(model if isinstance(model, dict) else {"source": model})
    if pool_name is None and not tables:
        from replens.compute.device import pick_device

        pool_name = "small" if pick_device(device).type == "cpu" else "base"
    for entry in pool(pool_name) if pool_name else []:
        tables.append({"source": entry.source, "image_size": None if resized else entry.image_size, "optional": True})
    sources = [table.get("source") for table in tables]
    return [table for at, table in enumerate(tables) if "optional" not in table or sources.index(table["source"]) == at]


def fetched(opened: OpenStudy) -> OpenStudy:
    """The study once every candidate is downloaded and checked. Those that cannot be are named and left out."""
    sizes = {entry.source: entry.megabytes for entry in pool("large")}
    new = [spec.source for spec, _ in opened.models if isinstance(spec.source, str) and not is_downloaded(spec.source)]
    if new:
        known = sum(sizes.get(source, 0) for source in new)
        size = f", {known:,} MB or more" if known else ""
        say(f"Not yet downloaded: {len(new)} of {len(opened.models)} models{size}:")
        for source in new:
            say(f"  {source}" + (f", {sizes[source]:,} MB" if source in sizes else ""))
    models, left_out, started = [], {}, opened.started
    with progress("Loading the models", len(opened.models), least=2) as advance:
        for spec, series in opened.models:
            began = time.monotonic()
            try:
                _ = series[-1].card
                models.append((spec, series))
            except (DownloadError, InputError) as error:
                if not (spec.optional or isinstance(error, DownloadError)):
                    raise
                left_out[str(spec.name)] = describe(error)
                say(f"{spec.name} is left out. {describe(error)}")
            if spec.source in new:
                started += time.monotonic() - began
            advance(1)
    if not models:
        raise ReplensError("None of the models could be loaded. Check the connection, or give checkpoints with -m.")
    return replace(opened, models=models, left_out=left_out, started=started)
