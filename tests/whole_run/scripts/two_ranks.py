"""DistributedDataParallel under torchrun. Rank 1 is slow to read its samples."""

import os
import time

import torch
from stopwatch import PLANTED, report, timed


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 480

    def __getitem__(self, number):
        with timed("input"):
            time.sleep(0.01 * PLANTED * int(os.environ["RANK"]))  # cause
        return torch.full((8,), number / 480)


torch.manual_seed(0)
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = torch.utils.data.DataLoader(Samples(), 4, sampler=torch.utils.data.DistributedSampler(Samples()))
with timed("training"):
    for batch in loader:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
if torch.distributed.get_rank() == 1:
    report(len(loader), [weight.detach().numpy() for weight in model.parameters()])
torch.distributed.barrier()
# Gloo's threads sometimes abort the interpreter's own exit.
os._exit(0)
