"""A folder of checkpoints as a series of models."""

import re
from dataclasses import replace
from pathlib import Path

from replens.core.errors import InputError, listing
from replens.core.runs import SETTINGS_FILE, Run
from replens.core.section import Record
from replens.models.model import Model
from replens.models.repository import RANK_SHARD, SHARD_ADVICE, Repository, checkpoint_files
from replens.models.request import Request

_NETWORK_SETTINGS = ("arch", "arch_options", "image_size", "mean", "std")
_OUTSIDE_THE_RECIPE = {"seed", "data", "image_size_from_data"}
"""`data` is only a name: the content keys tell datasets apart."""
_SEED_NUMBER = r"(?:(?<![a-z])(?:seed|run|rep|replicate|trial)[-_=]?|^)\d+(?![a-z\d.])"
_POSITIONS = (
    ("epoch", r"(?<![a-z])(?:epochs?|ep|phase)[-_=]?(\d+)"),
    ("step", r"(?<![a-z])(?:steps?|iterations?|iters?)[-_=]?(\d+)"),
    ("epoch", r"(\d+)[-_]?(?:epochs?|ep)(?![a-z])"),
    ("step", r"(\d+)[-_]?(?:steps|iterations|iters)(?![a-z])"),
    ("epoch", r"(?:^|checkpoint|ckpt|ckp|snapshot|model|weights|(?<![a-z])e)[-_=]?(\d+)\."),
)
_FOLDER_POSITIONS = (*_POSITIONS[:-1], ("step", r"(?:checkpoint|ckpt|ckp|snapshot|training)[-_=]?(\d+)$"))


def expand(whole: Model) -> list[Model]:
    """One model for each checkpoint in the folder that `whole` names, or in its subfolders, one for each seed."""
    folder = Path(whole.request.target)
    if models := _series(whole, folder):
        return models
    if Repository(str(folder)).library():
        return [replace(whole, request=whole.request.at(folder))]
    replicates = {child: models for child in _subfolders(folder) if (models := _series(whole, child))}
    if not replicates:
        _refuse_shards(folder)
        raise InputError(
            f"{folder} holds no pretraining run and no checkpoints with an epoch or step in their names, such as "
            "epoch-10.pth. To use one checkpoint, name its file."
        )
    runs = [Run.read(child).settings for child in replicates if (child / SETTINGS_FILE).exists()]
    differing = _recipe_differences(runs)
    if len({models[0].unit for models in replicates.values()}) > 1:
        differing.append("unit")
    # Other programs' checkpoints record no recipe, so only their folders' names can say that they share one.
    if len(runs) < len(replicates) and len({re.sub(_SEED_NUMBER, "#", each.name.lower()) for each in replicates}) > 1:
        raise InputError(
            f"Nothing shows that the folders in {folder} are seeds of one recipe. If they are, name them seed0, seed1 "
            f"and so on. Otherwise give each as a model of its own: {listing(replicates)}."
        )
    if differing:
        raise InputError(
            f"The runs in {folder} differ in {listing(differing)}, so they are not seeds of one recipe. "
            f"Give each as a model of its own: {listing(replicates)}."
        )
    seeds = [run["seed"] for run in runs if run.get("seed") is not None]
    if len(set(seeds)) < len(replicates):
        seeds = list(range(len(replicates)))
    return [
        replace(model, replicate=seed if len(replicates) > 1 else None)
        for seed, models in sorted(zip(seeds, replicates.values(), strict=True), key=lambda pair: pair[0])
        for model in models
    ]


def snapshot_request(request: Request) -> Request:
    """A snapshot that is named by itself still takes the architecture and preprocessing of its run."""
    folder = Path(request.target).parent
    if folder.name == "snapshots" and (folder.parent / SETTINGS_FILE).exists():
        return _in_run(request, Run.read(folder.parent))
    return request


def _recipe_differences(runs: list[Record]) -> list[str]:
    """The settings, besides the seed, on which runs differ. At a constant rate, length changes no snapshot."""
    free = _OUTSIDE_THE_RECIPE | ({"epochs"} if all(run.get("schedule") == "constant" for run in runs) else set())
    keys = dict.fromkeys(key for run in runs for key in run if key not in free)
    return [key for key in keys if any(run.get(key) != runs[0].get(key) for run in runs)]


def _in_run(request: Request, run: Run) -> Request:
    if missing := [key for key in _NETWORK_SETTINGS if key not in run.settings]:
        raise InputError(f"The {SETTINGS_FILE} of {request.target} lacks {listing(missing)}.")
    return replace(request, run={key: run.settings[key] for key in _NETWORK_SETTINGS})


def _series(whole: Model, folder: Path) -> list[Model]:
    if (folder / SETTINGS_FILE).exists() and (folder / "snapshots").is_dir():
        run = Run.read(folder)
        request = _in_run(whole.request, run)
        return [
            replace(whole, request=replace(request, target=str(path)), epoch=epoch, flops=run.log[epoch].get("flops"))
            for epoch, path in sorted(run.snapshots.items())
        ]
    if (folder / "checkpoints").is_dir() and (models := _series(whole, folder / "checkpoints")):
        return models
    unit, positions = _positions(checkpoint_files(folder), _POSITIONS)
    if positions and Repository(str(folder)).weights() in positions and Repository(str(folder)).library():
        return []  # A library's folder, whose one file happens to have a number.
    if not positions:
        unit, positions = _step_folders(whole, folder)
    taken: dict[int, Path] = {}
    for path, position in positions.items():
        if taken.setdefault(position, path) != path:
            advice = SHARD_ADVICE if RANK_SHARD.search(path.name) else "Keep each run in a folder of its own."
            raise InputError(f"{taken[position].name} and {path.name} in {folder} are both {unit} {position}. {advice}")
    return [
        replace(whole, request=snapshot_request(whole.request.at(path)), epoch=position, unit=unit)
        for position, path in sorted(taken.items())
    ]


def _positions(paths: list[Path], patterns: tuple[tuple[str, str], ...]) -> tuple[str, dict[Path, int]]:
    """The reading that tells most names apart: in `swav_800ep_step10`, 800 is the length of the run."""
    readings = []
    for unit, pattern in patterns:
        matches = {path: re.search(pattern, path.name.lower()) for path in paths}
        readings.append((unit, {path: int(match[1]) for path, match in matches.items() if match}))
    return max(readings, key=lambda reading: len(set(reading[1].values())))


def _step_folders(whole: Model, folder: Path) -> tuple[str, dict[Path, int]]:
    """The weights in folders named like `checkpoint-500` or `iter_500`, each with its position."""
    unit, positions = _positions(_subfolders(folder), _FOLDER_POSITIONS)
    if len({re.sub(r"\d+", "#", child.name) for child in positions}) > 1:  # swav_800ep beside simclr_100ep
        return unit, {}
    found = {}
    for child, position in positions.items():
        inner = _series(whole, child)
        if any(model.epoch != position for model in inner):
            return unit, {}  # These are whole runs.
        if weights := _weights_in(child):
            found[weights] = position
    return unit, found


def _weights_in(folder: Path) -> Path | None:
    repository = Repository(str(folder))
    weights = repository.weights()
    if repository.library():
        return folder if weights is None else weights
    files = checkpoint_files(folder)
    teachers = [path for path in files if "teacher" in path.name and not RANK_SHARD.search(path.name)]
    if weights or len(teachers) == 1:  # DINO evaluates the teacher.
        return weights or teachers[0]
    _refuse_shards(folder)
    if files:
        names = listing(path.name for path in files)
        raise InputError(f"{folder} holds several checkpoints: {names}. Keep one in each folder, or name the files.")
    return None


def _refuse_shards(folder: Path) -> None:
    if shards := [path.name for path in sorted(folder.iterdir()) if path.is_file() and RANK_SHARD.search(path.name)]:
        raise InputError(f"{folder} holds {listing(shards, 2)}. {SHARD_ADVICE}")


def _subfolders(folder: Path) -> list[Path]:
    return [child for child in sorted(folder.glob("[!.]*")) if child.is_dir()]
