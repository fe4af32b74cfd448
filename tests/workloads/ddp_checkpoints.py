"""Trains with DistributedDataParallel, and goes on from its checkpoint if there is one.

While the file `hold` exists, it does not get past step 5.
"""

import os
from pathlib import Path

import torch
import torch.distributed as distributed

distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
first = 0
if Path("checkpoint").exists():
    saved = torch.load("checkpoint")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["step"]
if rank == 0:
    print("attempt", os.environ["TORCHELASTIC_RESTART_COUNT"], "from step", first)

for step in range(first, 10):
    data = torch.randn(8, 4, generator=torch.Generator().manual_seed(2 * step + rank))
    optimizer.zero_grad()
    (model(data) - data.sum(1, keepdim=True)).pow(2).mean().backward()
    optimizer.step()
    if rank == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state | {"step": step + 1}, "draft")
        Path("draft").rename("checkpoint")
    if step == 4 and first == 0 and Path("hold").exists():
        distributed.barrier()
        Path("held").touch()
        while True:
            distributed.barrier()

if rank == 0:
    print("result", model.module.weight.tolist())
distributed.destroy_process_group()
