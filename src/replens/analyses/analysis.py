"""What every analysis is."""

from replens.analyses.describe import Evidence
from replens.analyses.findings import Findings
from replens.analyses.fit import Fit
from replens.analyses.pictures import thumbnails
from replens.analyses.trial import Trial
from replens.core.options import Options
from replens.core.section import Section
from replens.extraction.inputs import Need


class Analysis(Options):
    """One question about the models on one dataset. Its fields are its options in a study file.

    `fits` and `needs` say what it will use, so that each image is decoded once for all analyses. `measure` goes
    through those same lists and adds rows, and `describe` turns the rows into a section. An analysis may instead
    define `run` alone. It is registered with `order`, its place in the report, and `default=False` to leave it out of
    a plain comparison.

    Example:
        >>> @replens.registry.analyses.register("size")
        ... class Size(Analysis):
        ...     def run(self, trial):
        ...         found = Findings("Size", "This counts the images.")
        ...         found.add("images", len(trial.dataset))
        ...         return found
    """

    def obstacle(self, trial: Trial) -> str | None:
        """Why the question cannot be asked here, if it cannot. Options that are wrong raise `InputError` instead."""
        return None

    def named_models(self) -> list[str]:
        """The models that the options name, which the study must hold."""
        return []

    def fits(self, trial: Trial) -> list[Fit]:
        """The probes to fit. Each knows the features that it reads."""
        return []

    def needs(self, trial: Trial) -> list[Need]:
        """Any other features that will be read."""
        return []

    def measure(self, trial: Trial, found: Findings) -> None:
        """Add the rows, and any pictures, to `found`."""
        raise NotImplementedError

    @staticmethod
    def describe(evidence: Evidence) -> Section:
        """The sentence and the figures, as a pure function of what was measured."""
        raise NotImplementedError

    def run(self, trial: Trial) -> Findings:
        """Measure, then describe."""
        found = Findings("")
        self.measure(trial, found)
        found.images |= thumbnails(found.pictured)
        return found.described(self.describe(Evidence(found.rows, found.details, trial.metric, found.headings)))
