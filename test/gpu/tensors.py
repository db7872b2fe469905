"""GPU memory between two Python processes, with every byte checked.

    tensors.py KIND [DEVICE]

KIND is cuda or rocm. The memory is xfer's own, or with a DEVICE such as cuda that of PyTorch's tensors.
"""

import random
import subprocess
import sys
from typing import Any, cast

import xfer

BLOCK = 2052  # aligned to 4 bytes and no more
BLOCKS = 2000
LENGTH = BLOCK * BLOCKS
PATIENCE = 60
KIND = cast(Any, sys.argv[1])
DEVICE = sys.argv[2] if len(sys.argv) > 2 and sys.argv[2] != "--owner" else None


def pattern(seed: int) -> bytes:
    return random.Random(seed).randbytes(LENGTH)


def expect(what: str, got: object, expected: object) -> None:
    if got != expected:
        sys.exit(f"{what} is wrong")


def region_of(agent: xfer.Agent, data: bytes, name: str | None = None) -> xfer.Region:
    if DEVICE:
        import torch

        tensor = torch.frombuffer(bytearray(data), dtype=torch.uint8).to(DEVICE)
        if tensor.is_cuda:
            torch.cuda.synchronize()
        return agent.register(tensor, name)
    region = agent.allocate(len(data), name=name, memory=KIND)
    itself = agent.connect(agent.address, PATIENCE)
    xfer.wait_all([itself.recv(region.data), itself.send(data)], PATIENCE)
    return region


def contents(agent: xfer.Agent, region: xfer.Region) -> bytes:
    if DEVICE:
        return bytes(region.array.cpu().tolist())
    data = bytearray(region.length)
    itself = agent.connect(agent.address, PATIENCE)
    xfer.wait_all([itself.recv(data), itself.send(region.data)], PATIENCE)
    return bytes(data)


def fill_late(region: xfer.Region, source: xfer.Region) -> Any:
    """Returns an event that follows a copy, which waits behind other work."""
    import torch

    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        busy = torch.ones(4096, 4096, device=DEVICE)
        for _ in range(20):
            busy = busy @ busy
        region.array.copy_(source.array)
    return stream.record_event()


def own(agent: xfer.Agent) -> None:
    pool, word = region_of(agent, pattern(1), "pool"), region_of(agent, bytes(8), "word")
    peer = agent.connect(sys.stdin.buffer.read(), PATIENCE)
    peer.send(b"ready").wait(PATIENCE)
    word.signal(0, 1).wait(PATIENCE)
    expect("the put", contents(agent, pool), pattern(2))
    peer.send(pool.data, tag=1).wait(PATIENCE)
    peer.recv(tag=2).wait(PATIENCE)


def initiate(agent: xfer.Agent) -> None:
    pool, source = region_of(agent, bytes(LENGTH)), region_of(agent, pattern(2))
    expect("the kind of memory", pool.memory, "host" if DEVICE == "cpu" else KIND)
    peer = agent.recv().wait(PATIENCE).peer
    assert peer
    theirs, word = peer.region("pool", PATIENCE), peer.region("word", PATIENCE)

    order, whole = random.Random(3).sample(range(BLOCKS), BLOCKS), pattern(1)
    read = xfer.Table(theirs, BLOCK).get(xfer.Table(pool, BLOCK), order, range(BLOCKS)).wait(PATIENCE)
    expect("the read", contents(agent, pool), b"".join(whole[i * BLOCK : (i + 1) * BLOCK] for i in order))
    print(f"{BLOCKS} blocks were read by {read.method}")

    if DEVICE and DEVICE != "cpu":
        theirs.put(pool, event=fill_late(pool, source), signal=word, signal_value=1).wait(PATIENCE)
    else:
        theirs.put(source, signal=word, signal_value=1).wait(PATIENCE)
    received = region_of(agent, bytes(LENGTH))
    peer.recv(received.data, tag=1).wait(PATIENCE)
    expect("the message", contents(agent, received), pattern(2))
    peer.send(b"done", tag=2).wait(PATIENCE)


def main() -> None:
    with xfer.Agent() as agent:
        if sys.argv[-1] == "--owner":
            own(agent)
            return
        with subprocess.Popen([sys.executable, *sys.argv, "--owner"], stdin=subprocess.PIPE) as owner:
            assert owner.stdin
            owner.stdin.write(agent.address)
            owner.stdin.close()
            initiate(agent)
        expect("the owner's status", owner.returncode, 0)


if __name__ == "__main__":
    main()
