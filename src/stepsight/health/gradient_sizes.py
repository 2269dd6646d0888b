"""Gets each layer's gradient norm over time, from logged norms or else from gradient histograms."""

import numpy as np

from stepsight.health import names
from stepsight.health.robust_statistics import TagCurve
from stepsight.health.training import Training
from stepsight.model.series import Series

# Biases and normalisation parameters are left out: a bias just before a normalisation has a true gradient of zero.
NOT_WEIGHTS = frozenset({"bias", "biases", "beta", "gamma", "bn", "ln"})


def layer_gradient_norms(training: Training) -> list[TagCurve]:
    """Layers come in the order in which they were first logged, which is usually their order in the model."""
    curves = training.layer_norms or _from_histograms(training)
    return [curve for curve in curves if len(curve) and not NOT_WEIGHTS & set(names.words_of(curve.tag))]


def _from_histograms(training: Training) -> list[TagCurve]:
    curves = []
    for run, tag, read in training.histograms_of(names.GRADIENTS):
        if filled := [(step, buckets) for step, buckets in read() if buckets[:, 2].sum() > 0]:
            steps = np.array([step for step, _ in filled])
            norms = np.array([np.sqrt(buckets[:, :2].mean(axis=1) ** 2 @ buckets[:, 2]) for _, buckets in filled])
            curves.append(TagCurve(run, tag, Series(steps=steps, values=norms, wall_times=np.zeros(len(steps)))))
    return curves
