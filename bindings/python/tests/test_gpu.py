"""GPU memory, on the stand-ins for the drivers that `make check` builds. No GPU takes part."""

import os

import pytest


@pytest.fixture
def stand_ins():
    if "TEST_STAND_INS" not in os.environ and not os.environ.get("CI"):
        pytest.skip("set TEST_STAND_INS to the folder test/gpu/stand_in/.libs of a build")
    return os.environ["TEST_STAND_INS"]


@pytest.mark.parametrize("kind", ["cuda", "rocm"])
def test_gpu_memory_moves_and_outlives_its_agent(child, stand_ins, provider, kind):
    program = child(
        """
        import ctypes
        if sys.argv[1] == "rocm":  # with no /dev/kfd, xfer uses HIP only if the program has it
            ctypes.CDLL("libamdhip64.so").hipInit(0)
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
            word = b.allocate(8, name="word", memory=kind)
            peer.region("array").put(middle, signal=peer.region("word"), signal_value=3)
            assert word.signal(0, 3).wait().previous == 3
            print(region.memory, middle.memory, back == data)
        """,
        kind,
        LD_LIBRARY_PATH=stand_ins,
        XFER_MEMORY_KINDS=kind,
        XFER_PROVIDERS=provider,
    )
    assert program.output() == f"{kind} {kind} True"


def test_gpu_memory_with_no_driver_is_refused(child):
    program = child(
        """
        import ctypes, mmap, types
        pages = mmap.mmap(-1, 4096)
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), 4096, 0)  # as a GPU's is to the CPU
        interface = {"version": 3, "data": (address, False), "shape": (1024,), "typestr": "<f4"}
        array = types.SimpleNamespace(__cuda_array_interface__=interface, dtype="float32")
        with xfer.Team(0, 1, allgather=lambda mine: [mine]) as team:
            agent, region = team.agent, team.agent.allocate(4096)
            me = agent.connect(agent.address)
            theirs = me.import_region(region.key)
            for call in (me.send, agent.recv, agent.register, theirs.put, theirs.get, team.allreduce):
                for buffer in (array, xfer.Raw(address + 1, 8))[: 1 if call == team.allreduce else 2]:
                    try:
                        call(buffer)
                    except xfer.NotSupported as error:
                        assert "no GPU driver" in str(error)
                    else:
                        sys.exit(f"{call} took it")
        """,
        XFER_PROVIDERS="shm",
    )
    program.output()


def test_a_send_waits_for_its_event(child, stand_ins):
    program = child(
        """
        import ctypes, types
        cuda = ctypes.CDLL("libcuda.so.1")
        context, stream, event = (ctypes.c_void_p() for _ in range(3))
        with xfer.Agent() as agent:
            me, data = agent.connect(agent.address), agent.allocate(8, memory="cuda").data
            assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
            assert not cuda.cuCtxPushCurrent_v2(context) and not cuda.cuEventCreate(ctypes.byref(event), 0)
            other = agent.allocate(8, memory="cuda")
            address, length = ctypes.c_void_p(other.address), ctypes.c_size_t(8)
            cuda.stand_in_stall(address, length)
            assert not cuda.cuStreamCreateWithPriority(ctypes.byref(stream), 1, 0)
            assert not cuda.cuMemsetD8Async(address, 1, length, stream) and not cuda.cuEventRecord(event, stream)
            me.send(data, event=types.SimpleNamespace(cuda_event=event.value))
            print(agent.probe(timeout=0.05))
            cuda.stand_in_stall(None, ctypes.c_size_t(0))
            print(agent.recv().wait().length)
        """,
        LD_LIBRARY_PATH=stand_ins,
        XFER_MEMORY_KINDS="cuda",
    )
    assert program.output() == "None\n8"
