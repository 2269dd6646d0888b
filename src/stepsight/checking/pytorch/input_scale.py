"""`input-scale`: raw values, such as pixels from 0 to 255, reach the first weights."""

import math

import torch
from torch import nn

from stepsight.checking.checker import Checker
from stepsight.checking.pytorch.models import Models, Names, own_parameters
from stepsight.checking.pytorch.probe import Probe
from stepsight.checking.pytorch.readings import Readings, is_real

# Standardised values have a root mean square of 1, and pixels from 0 to 255 have 80 to 150. Log-mel spectra reach 15.
LARGE_INPUT = 20.0
# Weights that were initialised for large inputs give outputs of about 1.
LARGE_OUTPUT = 5.0
SAMPLED_VALUES = 1 << 20
WEIGHTED = (nn.Linear, nn.modules.conv._ConvNd, nn.RNNBase, nn.RNNCellBase)
NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm)


def inspect_input(checker: Checker, readings: Readings, probe: Probe, models: Models, names: Names) -> None:
    call = probe.first_weights
    if not call or not isinstance(call.module, WEIGHTED) or not is_real(call.input) or call.input.grad_fn:
        return
    weight = next(iter(own_parameters(call.module).values()))
    if not is_real(weight) or weight.dim() < 2 or not call.input.dim():
        return
    with torch.no_grad():
        values = call.input[: max(1, SAMPLED_VALUES * len(call.input) // call.input.numel())].float()
        gain = weight.float().square().flatten(1).sum(1).mean().sqrt().to(values.device)
        # One negative value, such as -999, may mark padding.
        is_marker = (values == values.min()) & (values < 0)
        sizes = torch.stack([values.masked_fill(is_marker, 0).square().mean().sqrt(), values.min(), values.max(), gain])
    layer, line = names.of_module(call.module), call.outermost.line
    later = (one.module for one in probe.calls[probe.calls.index(call) + 1 :])
    following = next((one for one in later if isinstance(one, NORMS) or own_parameters(one)), None)
    is_normalised = isinstance(following, NORMS) or "Norm" in type(following).__name__
    is_linear_model = isinstance(call.module, nn.Linear) and following is None
    # Some pretrained models were trained on raw pixels, and a frozen layer may have been set by hand to encode times.
    is_harmless = is_normalised or is_linear_model or models.is_pretrained(call.module) or not weight.requires_grad

    def judge(read: list[float]) -> None:
        size, low, high, gain = read
        if LARGE_INPUT <= size < math.inf and size * gain >= LARGE_OUTPUT:
            is_pixels = low >= 0 and 200 < high <= 255
            effect = (
                "A normalisation follows, which hides most of the harm."
                if is_normalised
                else "Weights are initialised for values of about 1, so the model starts out saturated or unstable."
            )
            checker.report(
                "input-scale",
                "info" if is_harmless else "warning",
                f"The first layer, {layer}, gets values from {low:,.4g} to {high:,.4g}. {effect}",
                "Divide the inputs by 255, or standardise them."
                if is_pixels
                else "Standardise each input feature: subtract its mean and divide by its standard deviation.",
                source=line,
            )

    readings.read(sizes, judge)
