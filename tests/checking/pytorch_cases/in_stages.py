"""Optimisers that take the layers in turn. The checks read such a plan from the file, so these have their own."""

import torch
import torch.nn.functional as F
from kit import classifier, loader, run_cases, samples


def train(model, optimizer):
    for rows, labels in [*loader(*data)] * 2:
        model.zero_grad()
        F.cross_entropy(model(rows), labels).backward()
        optimizer.step()


def case_a_layer_in_each_epoch():
    model = classifier()
    for layer in (0, 2):
        train(model, torch.optim.Adam(model[layer].parameters()))
    return model


def case_last_layer_never_gets_its_turn():
    model = classifier()
    for layer in (0, 0):
        train(model, torch.optim.Adam(model[layer].parameters()))  # untrained-parameters
    return model


torch.manual_seed(0)
data = samples()

if __name__ == "__main__":
    run_cases(globals())
