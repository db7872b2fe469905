"""One rank of an ordinary torch.distributed job, which checks every result.

nccl_torch.py RANK RANKS FOLDER
"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist


def values(owner: int, count: int) -> torch.Tensor:
    return torch.arange(count, device="cuda") * (owner + 1) + owner


def expect(name: str, got: torch.Tensor, expected: torch.Tensor) -> None:
    if not torch.equal(got, expected):
        sys.exit(f"{name} of {got.numel()} elements is wrong")


def check(rank: int, ranks: int, count: int) -> None:
    inputs = torch.stack([values(owner, count * ranks) for owner in range(ranks)])
    mine = inputs[rank]

    total = mine.clone()
    dist.all_reduce(total)
    expect("all_reduce", total, inputs.sum(0))

    gathered = torch.zeros_like(inputs).flatten()
    dist.all_gather_into_tensor(gathered, mine)
    expect("all_gather", gathered, inputs.flatten())

    exchanged = torch.zeros_like(mine)
    dist.all_to_all_single(exchanged, mine)
    expect("all_to_all", exchanged, inputs[:, rank * count : (rank + 1) * count].flatten())

    received = torch.zeros_like(mine)
    ring = [
        dist.P2POp(dist.isend, mine, (rank + 1) % ranks),
        dist.P2POp(dist.irecv, received, (rank - 1) % ranks),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    expect("send and recv", received, inputs[(rank - 1) % ranks])


def main() -> None:
    rank, ranks, folder = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    torch.cuda.set_device(0)
    store = dist.FileStore(f"{folder}/store", ranks)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=ranks, timeout=timedelta(seconds=120))
    for count in (1, 1001, 300007):
        check(rank, ranks, count)
    dist.destroy_process_group()
    print("all results are right")


if __name__ == "__main__":
    main()
