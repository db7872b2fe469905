import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import GLANCE, PATIENCE, free_port

import xfer

RANKS = 3


def on_each_rank(member, provider="shm"):
    barrier, pieces = threading.Barrier(RANKS), [b""] * RANKS

    def run(rank):
        def allgather(mine):
            pieces[rank] = mine
            barrier.wait(PATIENCE)
            return pieces

        with xfer.Team(rank, RANKS, allgather=allgather, providers=provider) as team:
            member(team)

    with ThreadPoolExecutor(RANKS) as pool:
        runs = [pool.submit(run, rank) for rank in range(RANKS)]
    errors = [error for each in runs if (error := each.exception())]
    for error in sorted(errors, key=lambda error: isinstance(error, xfer.PeerError)):
        raise error


def test_collectives(provider):
    everyone = np.arange(RANKS * RANKS * 2, dtype=np.float32).reshape(RANKS, RANKS, 2)

    def member(team):
        rank, mine = team.rank, everyone[team.rank]

        def check(collective, shape, expected, **options):
            out = np.zeros(shape, np.float32)
            collective(mine, out, **options).wait(PATIENCE)
            assert expected is None or np.array_equal(out, expected)

        check(team.allreduce, mine.shape, everyone.max(0), op="max")
        check(team.reduce, mine.shape, everyone.sum(0) if rank == 1 else None, root=1)
        check(team.reduce_scatter, 2, everyone.sum(0)[rank])
        check(team.allgather, everyone.shape, everyone)
        check(team.gather, everyone.shape, everyone if rank == 2 else None, root=2)
        check(team.scatter, 2, everyone[1, rank], root=1)
        check(team.alltoall, mine.shape, everyone[:, rank])
        text = b"root" if rank == 0 else bytearray(4)
        halves = np.full(5, 0.5, np.float16)
        xfer.wait_all([team.broadcast(text), team.allreduce(halves), team.barrier()], PATIENCE)
        assert text == b"root" and (halves == 1.5).all()

    on_each_rank(member, provider)


def test_blocks_of_different_sizes():
    def member(team):
        mine, counts = np.full(team.rank, team.rank, np.int16), [0, 1, 2]
        out = np.zeros(5, np.int16)
        team.allgather(mine, out, counts=counts, offsets=[0, 4, 1]).wait(PATIENCE)
        assert out.tolist() == [0, 2, 2, 0, 1]
        team.reduce_scatter(np.arange(3, dtype=np.int16), mine, counts=counts).wait(PATIENCE)
        assert mine.tolist() == [[], [0], [3, 6]][team.rank]
        out = np.zeros(team.rank * RANKS, np.int16)
        team.alltoall(np.arange(3, dtype=np.int16), out, counts=counts, out_counts=[team.rank] * 3).wait(
            PATIENCE
        )
        assert out.tolist() == [[], [0], [1, 2]][team.rank] * RANKS
        team.scatter(np.arange(3, dtype=np.int16) if team.rank == 0 else None, mine, counts=counts).wait(
            PATIENCE
        )
        assert mine.tolist() == [[], [0], [1, 2]][team.rank]

    on_each_rank(member)


def test_a_buffer_of_the_wrong_size_or_type_is_refused():
    def member(team):
        two, three = np.zeros(2), np.zeros(3)
        for post in [
            lambda: team.allreduce(two, three),
            lambda: team.allreduce(two, np.zeros(2, np.int64)),
            lambda: team.allreduce(np.zeros(2, ">f8")),
            lambda: team.allreduce(bytearray(7), dtype="float64"),
            lambda: team.allreduce(two, op="swap"),
            lambda: team.allgather(two, three),
            lambda: team.alltoall(two, np.zeros(2)),
            lambda: team.allgather(two, three, counts=[2, 2, 2]),
            lambda: team.allgather(two, np.zeros(6), counts=[2, 2]),
            lambda: team.allgather(two, np.zeros(6), counts=2),
            lambda: team.allgather(two, np.zeros(6), counts=[2, 2, 2], offsets=[0, 2, 2**64 - 1]),
            lambda: team.reduce_scatter(three, np.zeros(0), counts=[1, 1, 1]),
            lambda: team.gather(two, None, root=team.rank),
            lambda: team.broadcast(b"constant", root=(team.rank + 1) % RANKS),
        ]:
            with pytest.raises(xfer.InvalidArgument):
                post()
        assert not team.broken

    on_each_rank(member)


def test_windows_and_subteams(provider):
    def member(team):
        region = team.agent.allocate(RANKS, np.int64)
        with team.window(region, PATIENCE) as window:
            for rank in range(RANKS):
                window[rank].put(np.int64(team.rank + 1), 8 * team.rank)
            window.fence(PATIENCE)
            assert region.array.tolist() == [1, 2, 3] and window[0].peer == team.peer(0)
        with pytest.raises(xfer.Closed):
            window[0]
        ends = team.split(None if team.rank == 1 else 0, -team.rank, PATIENCE)
        assert (ends is None) == (team.rank == 1)
        if ends:
            with ends:
                total = np.array([team.rank + 1])
                asyncio.run(asyncio.wait_for(ends.allreduce(total), PATIENCE))
                assert (ends.rank, ends.ranks, total[0]) == (1 - team.rank // 2, 2, 4)
            with pytest.raises(xfer.Closed):
                ends.barrier()

    on_each_rank(member, provider)


def test_an_exception_on_one_member_ends_the_collective_of_the_others():
    def member(team):
        if team.rank == 0:
            raise KeyError("of rank 0")
        assert isinstance(team.barrier().exception(PATIENCE), xfer.PeerError) and team.broken

    with pytest.raises(KeyError):
        on_each_rank(member)


def test_a_team_of_one_and_ways_to_misdescribe_a_team():
    with xfer.Team() as team:
        assert (team.rank, team.ranks) == (0, 1)
    assert team.agent.closed
    with pytest.raises(ValueError, match="give rank"):
        xfer.Team(0, 2)
    with pytest.raises(ValueError, match="2 pieces"):
        xfer.Team(0, 2, allgather=lambda mine: [mine, mine + b"more"])
    with pytest.raises(ZeroDivisionError):
        xfer.Team(0, 2, allgather=lambda mine: 1 / 0)


def test_ctrl_c_in_a_blocking_collective_breaks_the_team(child):
    place = f"127.0.0.1:{free_port()}"
    other = child(
        """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        team = xfer.Team(1, 2, meet_at=sys.argv[1], timeout=60)
        try:
            print("waiting")
            team.window(None)
        except KeyboardInterrupt:
            print(team.broken)
        """,
        place,
    )
    with xfer.Team(0, 2, meet_at=place, timeout=PATIENCE) as team:
        assert other.line() == "waiting"
        time.sleep(4 * GLANCE)
        other.process.send_signal(signal.SIGINT)
        assert other.output() == "True"
        assert team.barrier().exception(PATIENCE)
