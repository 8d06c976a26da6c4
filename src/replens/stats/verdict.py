"""Which model to pick, whether its lead is real, and what picking it may cost."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from replens.core.errors import InputError, listing, unknown_name
from replens.stats.design import ALPHA, Design
from replens.stats.intervals import Estimate, critical_t
from replens.stats.paired import sign_flip
from replens.stats.score import Score

_DRAWS = 4_000
_POWER = 0.8
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Verdict:
    """The outcome of ranking some models. Gaps are in the metric's units, and never negative."""

    best: str
    """The top scorer."""
    winner: str | None
    """`best`, if it beats every other model by more than chance."""
    contenders: list[str]
    """The winner alone, or else a set that holds the truly best model 95% of the time; best first."""
    detectable_gap: float | None
    """The smallest lead over the closest rival that would have counted, or None if no lead could have."""
    p_values: dict[str, float]
    """Each model against `best`, two-sided and unadjusted."""
    expected: Estimate
    """The score of `best` on new images, allowing for its having been picked."""
    regret: float | None = 0.0
    """With 95% confidence, `best` is at most this far behind the truly best model. None with a single unit."""
    images_needed: int | None = None
    """About how many test images in all would settle the closest contest. None if it is settled or negligible."""
    note: str = ""


def rank(correct: Mapping[str, ArrayLike], design: Design, seed_variance: Mapping[str, float] | None = None) -> Verdict:
    """Rank models by their mean per-image score.

    Args:
        correct: By model, a value in [0, 1] for each test image.
        design: The images' groups and folds.
        seed_variance: By model, the variance of its mean that is due to seeds.

    Returns:
        The pick, the winner if there is one, and the contenders.

    Example:
        >>> rank({"a": [1] * 9, "b": [0] * 9}, Design()).winner
        'a'
    """
    scores = {name: Score.of_mean(values, design, name=f"scores of {name!r}") for name, values in correct.items()}
    for name, variance in (seed_variance or {}).items():
        if name not in scores:
            raise unknown_name("model", name, scores)
        if not 0 <= variance < np.inf:
            raise InputError(f"The seed variance of {name!r} is {variance}, but must be finite and not negative.")
        scores[name] = replace(scores[name], seed_variance=variance)
    return rank_scores(scores)


def rank_scores(scores: Mapping[str, Score]) -> Verdict:
    """Rank models by any one metric, given each one's score on the same images.

    The top scorer wins if it beats each other model in an unadjusted two-sided test. It can be wrongly named only by
    beating the truly best model, so the number of models needs no correction.
    """
    if len({len(score.influence) for score in scores.values()}) != 1:
        counts = listing(f"{len(score.influence):,} for {name!r}" for name, score in scores.items())
        raise InputError(f"Ranking needs one or more models scored on the same images, but got {counts or 'none'}.")
    names = sorted(scores, key=lambda name: -float(f"{scores[name].oriented:.12g}"))
    best, *rivals = ordered = [scores[name] for name in names]
    if not rivals:
        note = "there is no other model to compare it with"
        return Verdict(names[0], None, names, None, {names[0]: 1.0}, best.estimate(), note=note)

    p = best.p_values(rivals, mid_p=best.design.folds is None)  # under folds the variance is only estimated
    p_values = dict(zip(names, [1.0, *p.tolist()], strict=True))
    closest = int(p.argmax())
    wins = p[closest] <= ALPHA
    gap, note = _detectable_gap(best, rivals[closest], wins)
    if wins:
        return Verdict(names[0], names[0], names[:1], gap, p_values, best.estimate())

    errors = _simulated_errors(ordered)
    tails = [_dunnett_tail(errors, i) for i in range(1, len(names))]
    kept = [0, *(1 + np.flatnonzero(p > 2 * np.array(tails)))]
    return Verdict(
        best=names[0],
        winner=None,
        contenders=[names[i] for i in kept],
        detectable_gap=gap,
        p_values=p_values,
        expected=_expected([ordered[i] for i in kept], errors[kept]),
        regret=_regret(best, rivals, tails),
        images_needed=_images_needed(best, rivals[closest]),
        note=note,
    )


def _detectable_gap(best: Score, rival: Score, wins: bool) -> tuple[float | None, str]:
    sweeps = sign_flip(np.tri(32), max(best.inflation, rival.inflation))
    needed, units = 1 + int(np.count_nonzero(sweeps > ALPHA)), len(best.totals)
    if units < needed:
        kind = "test images" if best.design.groups is None else "groups"
        return None, f"too few {kind} to decide: there are {units}, and a lead needs at least {needed}"
    error, freedom = best.gap_error(rival)
    lead, one_image = abs(best.value - rival.value), best.scale / len(best.influence)
    gap = max(critical_t(freedom) * error + one_image, needed * one_image)
    # The t approximation must not contradict the test that was run.
    gap = min(gap, lead) if wins else max(gap, lead + one_image)
    return (gap if gap <= best.limits[1] - best.limits[0] + 1e-9 else None), ""


def _simulated_errors(scores: list[Score]) -> np.ndarray:
    """Normal draws of each score's error, correlated as the models are: a row for each model."""
    count = len(scores[0].influence)
    sums = np.stack([score.design.totals(score.influence) * np.sqrt(score.inflation) / count for score in scores])
    covariance = sums @ sums.T + np.diag([score.seed_variance for score in scores])
    variances, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(variances.clip(0)) @ axes.T
    draws = root @ np.random.default_rng(0).standard_normal((len(scores), _DRAWS // 2))
    return np.hstack([draws, -draws]).astype(np.float32)


def _dunnett_tail(errors: np.ndarray, model: int) -> float:
    """The one-sided level at which `model`, if truly best, loses to any other only 5% of the time. At most 2.5%."""
    leads = errors - errors[model]
    deviations = np.sqrt(np.einsum("ij,ij->i", leads, leads) / _DRAWS)
    differ = deviations > 1e-3 * deviations.max()
    if differ.sum() < 2:
        return ALPHA / 2
    largest = (leads[differ] / deviations[differ, None]).max(0)
    return min(float(ndtr(-np.quantile(largest, 1 - ALPHA))), ALPHA / 2)


def _regret(best: Score, rivals: list[Score], tails: list[float]) -> float | None:
    """The most by which any rival could be ahead, at the level that it would need if it were the truly best."""
    regret = 0.0
    for rival, tail in zip(rivals, tails, strict=True):
        error, freedom = best.gap_error(rival)
        if not freedom:
            return None
        regret = max(regret, rival.oriented - best.oriented + critical_t(freedom, tail) * error)
    return min(regret, best.limits[1] - best.limits[0])


def _expected(contenders: list[Score], errors: np.ndarray) -> Estimate:
    """The top score less the luck that picking it among these contenders brings."""
    best = contenders[0]
    estimate, deviations = best.estimate(), errors.std(1)
    noise = float(errors.var(0, ddof=1).mean())
    if not noise:
        return estimate
    # The value: replay the pick with the scores shrunk together, by the share of their spread that is noise.
    values = np.array([score.oriented for score in contenders])
    real_share = 1 - noise / max(values.var(ddof=1), noise)
    picks = (np.sqrt(real_share) * values[:, None] + errors).argmax(0)
    luck = max(float(errors[picks, np.arange(_DRAWS)].mean()), 0.0)
    # The bound: replay it with the contenders all equal, which is when luck counts most.
    luckiest = (errors / deviations.clip(1e-6 * deviations.max())[:, None]).max(0)
    low, high = best.bounds(min(float(ndtr(-np.quantile(luckiest, 1 - ALPHA / 2))), ALPHA / 2))
    if best.higher_is_better:
        return replace(estimate, value=max(best.value - luck, low), low=low)
    return replace(estimate, value=min(best.value + luck, high), high=high)


def _images_needed(best: Score, rival: Score) -> int | None:
    """With how many test images a true gap as large as the one seen would be found four times in five."""
    lead = abs(best.value - rival.value)
    error, freedom = best.gap_error(rival)
    if lead < _NEGLIGIBLE * best.scale - 1e-12 or not freedom:
        return None
    growth = ((ndtri(1 - ALPHA / 2) + ndtri(_POWER)) * error / lead) ** 2
    needed = len(best.influence) * max(growth, 2)
    return round(float(f"{needed:.2g}"))
