"""`validation-leak`: when samples that training and validation share count as a leak, and what is said about it."""

from typing import NamedTuple

from stepsight.checking.checker import Checker
from stepsight.model.finding import Severity

RULE = "validation-leak"
_ADVICE = (
    "Split the data once, before any shuffling or oversampling, into parts that do not overlap. Remove duplicates "
    "before splitting."
)


class Overlap(NamedTuple):
    shared: int
    compared: int
    is_by_index: bool = False
    """They have the same place in a dataset. Otherwise they have the same values."""


class Bar(NamedTuple):
    """Real datasets hold some duplicates, so an overlap must reach all three of these."""

    samples: int
    share: float
    times_natural: float
    """The natural share is that of the training samples which repeat each other."""

    def is_reached(self, overlap: Overlap, natural_share: float = 0) -> bool:
        share = max(self.share, self.times_natural * natural_share)
        return overlap.shared >= max(self.samples, share * overlap.compared)


def report_overlap(checker: Checker, overlap: Overlap, severity: Severity, source: str | None) -> None:
    same = "are also in the training set" if overlap.is_by_index else "are identical to training samples"
    evidence = (
        f"{overlap.shared:,} of the {overlap.compared:,} validation samples that were compared {same}. The validation "
        "score is therefore too good, and cannot show overfitting."
    )
    checker.report(RULE, severity, evidence, _ADVICE, source=source)


def report_folds(checker: Checker, overlap: Overlap, source: str | None) -> None:
    evidence = (
        f"The data was split anew, and the model kept its weights. It had already been trained on {overlap.shared:,} "
        f"of the {overlap.compared:,} validation samples that were compared, so the validation score is too good."
    )
    advice = "Make a new model and a new optimiser for each fold, or split the data only once."
    checker.report(RULE, "warning", evidence, advice, source=source)
