"""`loss-input`: a binary cross-entropy whose target does not lie between 0 and 1."""

from collections.abc import Sequence

from stepsight.checking.checker import Checker

# A GAN's labels are often made noisy on purpose, as between 0.7 and 1.2.
NOISE = 0.6


def judge(checker: Checker, loss: str, extremes: Sequence[float], line: str | None) -> None:
    if extremes[0] < -NOISE or extremes[1] > 1 + NOISE:
        checker.report(
            "loss-input",
            "error",
            f"{described(loss, extremes)} For those outside, it drives the outputs towards infinity.",
            "Map the labels to 0 and 1, divide a mask by 255, and do not standardise the target. For more than two "
            "classes, use a categorical loss.",
            source=line,
        )


def described(loss: str, extremes: Sequence[float]) -> str:
    return f"`{loss}` expects a target between 0 and 1, but gets values from {extremes[0]:.3g} to {extremes[1]:.3g}."
