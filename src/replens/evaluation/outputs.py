"""What probes answered on test images, which is all that a metric sees."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from replens.core.errors import InputError
from replens.evaluation.target import Target
from replens.stats import Design

DEPTH = 5
"""How many of the likeliest classes, or of the nearest images, are kept."""


@dataclass(frozen=True, eq=False)
class Answers:
    """One probe's answers, with a row for each image. What the probe or the task does not give is None."""

    predicted: np.ndarray
    """Class codes (-1 for none), a 0/1 matrix, or numbers."""
    probabilities: np.ndarray | None = None
    """A column for each class or label."""
    confidence: np.ndarray | None = None
    """The probability that each entry of `predicted` is right."""
    ranked: np.ndarray | None = None
    """The likeliest classes, best first; -1 where no further class has any support."""
    average_precision: np.ndarray | None = None
    first_hit: np.ndarray | None = None
    """The rank of the nearest image of the query's class, from 1."""
    neighbors: np.ndarray | None = None
    """The rows of the nearest images; -1 where there are no more."""
    chosen: str = ""
    """The settings that the probe chose from its training data, such as `C=0.1`."""
    notes: tuple[str, ...] = ()
    """What the probe had to adjust."""
    extras: tuple[tuple[str, float], ...] = ()
    """Further scores by name, such as a clustering's NMI."""

    @classmethod
    def from_classes(cls, classes: np.ndarray) -> Self:
        """From a class code for each image, or a row of codes with the likeliest first."""
        classes = np.asarray(classes, np.int32)
        return cls(classes) if classes.ndim == 1 else cls(classes[:, 0], ranked=classes)

    @classmethod
    def from_logits(cls, logits: np.ndarray) -> Self:
        """From a row of logits for each image, with a column for each of the target's classes."""
        logits = np.asarray(logits)
        ranked = likeliest(logits)
        return cls.from_probabilities(softmax(logits, axis=1), ranked[:, 0], ranked)

    @classmethod
    def from_probabilities(
        cls, probabilities: np.ndarray, predicted: np.ndarray, ranked: np.ndarray | None = None
    ) -> Self:
        """From probabilities, and the classes or labels that were decided on."""
        probabilities = probabilities.astype(np.float32)
        if predicted.ndim == 2:
            confidence = np.where(predicted, probabilities, 1 - probabilities)
        else:
            confidence = probabilities[np.arange(len(predicted)), predicted]
        return cls(predicted, probabilities, confidence, ranked)

    @classmethod
    def joined(cls, parts: "list[Answers]") -> Self:
        """One part after another, with the arrays that all of them have."""
        arrays = [part.arrays() for part in parts]
        shared = set(arrays[0]).intersection(*arrays)
        whole = {name: np.concatenate([each[name] for each in arrays]) for name in shared}
        return cls(**whole)  # type: ignore[arg-type]

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def take(self, positions: np.ndarray | slice) -> Self:
        taken = {name: array[positions] for name, array in self.arrays().items()}
        return replace(self, **taken)  # type: ignore[arg-type]

    def need(self, name: str) -> np.ndarray:
        """One of the arrays, or the error that says that the probe does not give it."""
        if getattr(self, name) is None:
            raise InputError(f"This metric needs {name.replace('_', ' ')}, which the probe does not give.")
        return getattr(self, name)


@dataclass(frozen=True, eq=False)
class Repetition:
    """An answer for every test image, under one seed and one repeat of the split."""

    answers: Answers
    folds: np.ndarray
    repeat: int = 0
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Outputs:
    """Out-of-sample answers. Entry `i` of each run is about the row `rows[i]` of `target`."""

    rows: np.ndarray
    target: Target
    design: Design
    runs: list[Repetition]
    notes: list[str] = field(default_factory=list)
    """What the probe had to adjust."""
    chosen: str = ""
    """The settings that were chosen from the training data, such as `C=0.1`."""
    extras: dict[str, float] = field(default_factory=dict)
    """Further scores, averaged over folds: a clustering's `nmi` and `ari`."""
    mutual: bool = False
    """Whether the test images were retrieved among each other."""

    def state(self) -> dict[str, np.ndarray]:
        """What was computed, as arrays that need no pickle."""
        every = [run.answers.arrays() for run in self.runs]
        shared = set(every[0]).intersection(*every)
        state = {f"answers_{name}": np.stack([arrays[name] for arrays in every]) for name in shared}
        state |= {f"extras_{name}": np.array(value) for name, value in self.extras.items()}
        state |= {"rows": self.rows, "folds": np.stack([run.folds for run in self.runs])}
        return state | {"notes": np.array(self.notes, str), "chosen": np.array(self.chosen)}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray], target: Target, design: Design) -> Self:
        def named(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

        runs = []
        for repeat, folds in enumerate(state["folds"]):
            runs.append(
                Repetition(Answers(**{name: each[repeat] for name, each in named("answers_").items()}), folds, repeat)
            )
        extras = {name: float(value) for name, value in named("extras_").items()}
        return cls(state["rows"], target, design, runs, state["notes"].tolist(), str(state["chosen"]), extras)

    def take(self, positions: np.ndarray | slice) -> Self:
        """The outputs at some positions of `rows`."""
        runs = [replace(run, answers=run.answers.take(positions), folds=run.folds[positions]) for run in self.runs]
        return replace(self, rows=self.rows[positions], design=self.design.take(positions), runs=runs)

    @cached_property
    def truth(self) -> Target:
        """The target of `rows`."""
        return self.target.take(self.rows)

    @cached_property
    def correct(self) -> np.ndarray:
        """For each image, the share of repeats and seeds that get its class, or all its labels, right."""
        hits = np.array([run.answers.predicted == self.truth.values for run in self.runs])
        return (hits.all(2) if hits.ndim == 3 else hits).mean(0)

    @property
    def predicted(self) -> np.ndarray:
        """The first run's class codes, 0/1 matrix or numbers."""
        return self.runs[0].answers.predicted

    @property
    def probabilities(self) -> np.ndarray | None:
        return self.runs[0].answers.probabilities

    @property
    def confidence(self) -> np.ndarray | None:
        return self.runs[0].answers.confidence

    @property
    def neighbors(self) -> np.ndarray | None:
        return self.runs[0].answers.neighbors


def over_seeds(by_seed: dict[int, Outputs]) -> Outputs:
    """One probe's outputs under several seeds, as one whose scores are means over them."""
    every = list(by_seed.values())
    runs: list[Repetition] = []
    for seed, outputs in by_seed.items():
        runs += [replace(run, seed=seed) for run in outputs.runs]
    extras = {name: float(np.mean([each.extras[name] for each in every])) for name in every[0].extras}
    return replace(every[0], runs=runs, extras=extras)


def likeliest(scores: np.ndarray) -> np.ndarray:
    """The columns of each row's highest scores, best first and the earlier of equals first; -1 in place of -inf."""
    left, rows = np.array(scores, np.result_type(scores, np.float32)), np.arange(len(scores))
    columns = np.empty((len(scores), DEPTH), np.int32)
    for place in range(DEPTH):
        best = left.argmax(1)
        columns[:, place] = np.where(left[rows, best] > -np.inf, best, -1)
        left[rows, best] = -np.inf
    return columns
