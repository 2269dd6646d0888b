"""An operator that holds the GIL, and after which Python looks for other threads only in the next line's call."""

import torch
from stopwatch import PLANTED, report, timed

torch.manual_seed(0)
model, seen = torch.nn.Linear(8, 1), list(range(2_500_000 * PLANTED))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
with timed("training"):
    for batch in torch.utils.data.DataLoader(torch.randn(320, 8), 4):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        with timed("host"):
            is_known = -1 in seen  # cause
            print(is_known, end="")
report(80, [weight.detach().numpy() for weight in model.parameters()])
