"""Two ranks that never clear their gradients. One of them then meets a bad sample."""

import os

import torch
from kit import classifier, loader, samples

torch.set_num_threads(1)
torch.distributed.init_process_group("gloo")
model, (x, y) = torch.nn.parallel.DistributedDataParallel(classifier()), samples()
if os.environ["RANK"] == "1":
    x[330, 2] = torch.nan
optimizer = torch.optim.Adam(model.parameters())
for rows, labels in loader(x, y, shuffle=False):
    torch.nn.functional.cross_entropy(model(rows), labels).backward()
    optimizer.step()
torch.distributed.destroy_process_group()
# Gloo's threads sometimes abort the interpreter's own exit.
os._exit(0)
