"""Cohen's kappa with quadratic weights."""

import numpy as np

from replens.core import registry
from replens.core.errors import InputError, listing
from replens.evaluation.metric import Measured, Metric
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("kappa")
class Kappa(Metric):
    """Agreement on ordered grades beyond chance, where a mistake costs its squared distance."""

    title = "quadratic kappa"
    tasks = ("classify",)
    counts = True
    limits = (-1.0, 1.0)

    def measure(self, truth: Target, answers: Answers) -> Measured:
        truth.check_varies()
        true, said = truth.values - truth.values.mean(), answers.predicted - truth.values.mean()
        observed = np.square(true - said)
        by_chance = np.mean(true**2) + np.mean(said**2)
        chance_influence = true**2 + said**2 - by_chance - 2 * true * said.mean()
        ratio = observed.mean() / by_chance
        return Measured(float(1 - ratio), (observed.mean() - observed + ratio * chance_influence) / by_chance)

    def check(self, target: Target) -> None:
        if not target.ordered and len(target.names) > 2:
            raise InputError(
                f"Kappa needs ordered grades, but the order of {listing(target.names)} is unknown. Put a number in "
                "each name, as in '0 none' and '1 mild', or choose another --metric (metric= in Python)."
            )

    def worth_showing(self, target: Target) -> bool:
        """Numbered classes need not be grades, so it is reported only when it is asked for."""
        return False

    def thresholds(self, truth: Target, probabilities: np.ndarray) -> np.ndarray | None:
        """Cuts of the expected grade that give each grade its true share, unless the likeliest grade does better."""
        expected = probabilities @ np.arange(probabilities.shape[1])
        shares = np.bincount(truth.values, minlength=len(truth.names)).cumsum() / len(expected)
        cuts = np.quantile(expected, shares[:-1], method="hazen")
        cut = self.measure(truth, Answers(np.searchsorted(cuts, expected)))
        return cuts if cut.value > self.measure(truth, Answers(probabilities.argmax(1))).value else None
