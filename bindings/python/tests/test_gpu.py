"""GPU memory, on the stand-ins for the drivers that `make check` builds. No GPU takes part."""

import os

import pytest


@pytest.mark.parametrize("kind", ["cuda"])
def test_gpu_memory_moves_and_outlives_its_agent(child, provider, kind):
    if "TEST_STAND_INS" not in os.environ and not os.environ.get("CI"):
        pytest.skip("set TEST_STAND_INS to the folder test/gpu/stand_in/.libs of a build")
    program = child(
        """
        kind, data, back = sys.argv[1], bytes(range(256)) * 1000, bytearray(256000)
        with xfer.Agent() as first:
            array = first.allocate((1000, 64), "float32", memory=kind).array
        assert array.__cuda_array_interface__["shape"] == (1000, 64)
        with xfer.Agent() as a, xfer.Agent() as b:
            peer, region = a.connect(b.address), b.register(array, "array")
            peer.send(data)
            b.recv(array).wait()
            middle = a.allocate(len(data), memory=kind)
            peer.region("array").get(middle).wait()
            peer.send(middle.data)
            b.recv(back).wait()
            print(region.memory, middle.memory, back == data)
        """,
        kind,
        LD_LIBRARY_PATH=os.environ["TEST_STAND_INS"],
        XFER_MEMORY_KINDS=kind,
        XFER_PROVIDERS=provider,
    )
    assert program.output() == f"{kind} {kind} True"
