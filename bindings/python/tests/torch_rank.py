"""One rank of a job of test_torch.py: torch_rank.py SCENARIO RANK RANKS STORE_FILE"""

import copy
import os
import signal
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import xfer.torch  # noqa: F401

scenario, rank, ranks = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
everyone = range(ranks)


def bytes_sent():
    counters = dist.group.WORLD.team.agent.counters()
    return sum(c.value for c in counters if (c.name, c.operation, c.peer_id) == ("bytes", "send", 0))


def new_model():
    torch.manual_seed(rank)  # DistributedDataParallel must make them equal
    nn = torch.nn
    return nn.Sequential(
        nn.Linear(64, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 512), nn.Linear(512, 1)
    )


def train(model, steps=4):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(steps):
        torch.manual_seed(100 * step + rank)
        optimizer.zero_grad()
        model(torch.randn(16, 64)).square().mean().backward()
        optimizer.step()
    return [parameter.detach() for parameter in model.parameters()]


def data_parallel():
    gloo, model = dist.new_group(backend="gloo"), new_model()
    alone, size = train(copy.deepcopy(model)), sum(each.nbytes for each in model.parameters())
    for options in ({}, {"bucket_cap_mb": 0.1, "find_unused_parameters": True}):
        before = bytes_sent()
        expected = train(DistributedDataParallel(copy.deepcopy(model), process_group=gloo, **options))
        assert bytes_sent() == before
        got = train(DistributedDataParallel(copy.deepcopy(model), **options))
        assert bytes_sent() - before >= 4 * size
        assert all(map(torch.equal, got, expected)) and not torch.equal(got[0], alone[0])

    # This hook waits for one future in another's callback.
    compressed = DistributedDataParallel(torch.nn.Linear(64, 64))
    compressed.register_comm_hook(
        powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook
    )
    first = train(compressed)[0]
    assert torch.equal(first, functional.broadcast(first, 0, dist.group.WORLD))


def sharded():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    models = [new_model(), new_model()]
    expected = train(DistributedDataParallel(models[0]))
    for parameter in models[1].parameters():
        dist.broadcast(parameter.detach(), 0)
    got = train(fully_shard(models[1], mesh=init_device_mesh("cpu", (ranks,))))
    torch.testing.assert_close([each.full_tensor() for each in got], expected)


def of(member, count=6, dtype=torch.float32):
    return ((torch.arange(count) + 1) * (member + 2) % 7).to(dtype)


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def reductions():
    combine = {
        ReduceOp.SUM: lambda rows: rows.sum(0),
        ReduceOp.PRODUCT: lambda rows: rows.prod(0),
        ReduceOp.MIN: lambda rows: rows.amin(0),
        ReduceOp.MAX: lambda rows: rows.amax(0),
    }
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.bool):
        for op, function in combine.items():
            dist.all_reduce(tensor := of(rank, 7, dtype), op)
            same(tensor, function(torch.stack([of(each, 7, dtype) for each in everyone])).to(dtype))
    dist.all_reduce(bits := torch.tensor(1 << rank), ReduceOp.BOR)
    assert bits == 2**ranks - 1
    total = sum(of(each) for each in everyone)
    dist.all_reduce(strided := of(rank).view(2, 3).t(), ReduceOp.AVG)
    same(strided, (total / ranks).view(2, 3).t())
    dist.reduce(tensor := of(rank), 1, ReduceOp.AVG)
    same(tensor, total / ranks if rank == 1 else of(rank))
    same(functional.all_reduce(of(rank), "sum", dist.group.WORLD) + 0, total)
    dist.all_reduce(torch.empty(0))

    tensor = of(rank)
    dist.reduce_scatter_single(mine := tensor.chunk(ranks)[rank], tensor)
    same(mine, total.chunk(ranks)[rank])
    dist.reduce_scatter(mine := torch.empty(rank + 1), list(of(rank).split([1, 2, 3])))
    same(mine, total.split([1, 2, 3])[rank])


def moves():
    dist.broadcast(tensor := of(rank, 2**18).view(512, 512).t(), 2)
    same(tensor, of(2, 2**18).view(512, 512).t())
    for count in (lambda each: 6, lambda each: each):
        dist.all_gather(blocks := [torch.empty(count(each)) for each in everyone], of(rank, count(rank)))
        same(blocks, [of(each, count(each)) for each in everyone])
    whole = torch.empty(ranks, 6)
    dist.all_gather_single(whole.view(-1), whole[rank].copy_(of(rank)))
    same(whole, torch.stack([of(each) for each in everyone]))
    dist.gather(of(rank), blocks := [torch.empty(6) for _ in everyone] if rank == 1 else None, 1)
    same(blocks, list(whole) if rank == 1 else None)
    dist.scatter(tensor := torch.empty(6), blocks, 1)
    same(tensor, of(rank))

    dist.all_to_all_single(tensor, of(rank))
    same(tensor, whole.chunk(ranks, 1)[rank].flatten())
    expected = [of(each).view(3, 2).split([0, 1, 2])[rank] for each in everyone]
    dist.all_to_all_single(
        tensor := torch.empty(rank * ranks, 2), of(rank).view(3, 2), [rank] * ranks, [0, 1, 2]
    )
    same(tensor, torch.cat(expected))
    dist.all_to_all(
        blocks := [torch.empty(rank, 2) for _ in everyone], list(of(rank).view(3, 2).split([0, 1, 2]))
    )
    same(blocks, expected)
    dist.all_gather_object(objects := [None] * ranks, "x" * rank)
    assert objects == ["x" * each for each in everyone]


def messages():
    after, before = (rank + 1) % ranks, (rank - 1) % ranks
    long, short = torch.empty(2**18), torch.empty(3, 2).t()
    ring = [
        dist.P2POp(dist.isend, of(rank, 2**18), after, tag=1),
        dist.P2POp(dist.isend, of(rank), after, tag=2),
    ]
    ring += [dist.P2POp(dist.irecv, short, before, tag=2), dist.P2POp(dist.irecv, long, before, tag=1)]
    for work in dist.batch_isend_irecv(ring):
        assert work.wait() and work.is_completed()
    same([long, short], [of(before, 2**18), of(before).view(2, 3)])

    pair = dist.new_group([1, 2])
    if rank == 1:
        tensor = torch.empty(6)
        assert dist.recv(tensor, group=pair) == 2
        same(tensor, of(2))
    elif rank == 2:
        dist.send(of(rank), 1, pair)
    with pytest.raises(dist.DistBackendError, match="timed out after 0.05 s"):
        dist.irecv(long, before).wait(timedelta(seconds=0.05))
    dist.barrier()


def bad_calls():
    with pytest.raises(ValueError, match="dense"):
        dist.all_reduce(of(rank).to_sparse())
    with pytest.raises(ValueError, match="one for each rank"):
        dist.all_gather([of(rank)], of(rank))
    with pytest.raises(ValueError, match="cannot be split"):
        dist.all_to_all_single(of(rank, 7), of(rank, 7))
    with pytest.raises(dist.DistBackendError):
        dist.all_gather_single(torch.empty(7), of(rank))
    with pytest.raises(dist.DistBackendError):
        dist.reduce_scatter_single(torch.empty(1), of(rank))


def every_call():
    for _ in range(2):  # the second group finds the first one's keys in the store
        for part in (bad_calls, reductions, moves, messages):
            part()
        assert bytes_sent() > 2**20
        dist.destroy_process_group()
        join()


def death():
    model = DistributedDataParallel(new_model())
    train(model)
    loss = model(torch.randn(16, 64)).sum()
    dist.barrier()
    if rank == 1:
        dist.recv(torch.empty(1), 0)
        os.kill(os.getpid(), signal.SIGKILL)
    pending = dist.irecv(torch.empty(1), 1)
    dist.send(torch.empty(1), 1)
    for call in (loss.backward, pending.wait, dist.barrier):
        with pytest.raises(RuntimeError, match="xfer: "):
            call()


def join():
    dist.init_process_group("xfer", store=store, rank=rank, world_size=ranks, timeout=timedelta(seconds=90))


torch.set_num_threads(1)
store = dist.FileStore(sys.argv[4], -1)
join()
for name in scenario.split(","):
    globals()[name]()
dist.destroy_process_group()
