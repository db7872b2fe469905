"""Teams, their collectives and their windows."""

from __future__ import annotations

import contextlib
import errno
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, Self, TypeVar, Unpack

from . import _native
from ._agent import Agent, Event
from ._buffers import Buffer, Column, event_handle
from ._errors import Closed, Error, choose, invalid
from ._native import Request
from ._peer import Peer
from ._regions import OPS, TYPES, Region, RemoteRegion, type_name
from ._settings import Settings
from ._waiting import deadline_ms, interruptibly, timeout_ms

T = TypeVar("T")
Reduction = Literal["sum", "product", "min", "max", "and", "or", "xor"]
Allgather = Callable[[bytes], Sequence[bytes]]

_BARRIER, _BROADCAST, _GATHER, _SCATTER, _ALLGATHER, _ALLTOALL = 1, 2, 3, 5, 7, 9
_REDUCE, _REDUCE_SCATTER, _ALLREDUCE = 11, 12, 14
_NO_TEAM, _BY_HOST = -1, -2
_FORMATS = dict(
    zip("bBhHiIlLqQefd", [*list(TYPES)[:8], "int64", "uint64", "float16", "float32", "float64"], strict=True)
)


def _type_of(buffer: Buffer) -> str | None:
    if (dtype := getattr(buffer, "dtype", None)) is not None:
        return type_name(dtype)
    with contextlib.suppress(TypeError), memoryview(buffer) as view:
        return _FORMATS.get(view.format.lstrip("@=<"), view.format)
    return None


def _width_of(buffer: Buffer) -> int:
    return getattr(buffer, "itemsize", None) or 1


def _element(data: Buffer, out: Buffer, dtype: Any) -> tuple[int, int]:
    """C's type for a reduction, and its width."""
    names = {type_name(dtype)} if dtype is not None else {_type_of(data), _type_of(out)} - {None}
    if len(names) != 1:
        raise invalid(
            f"a reduction needs buffers of one type, or a dtype; these have {sorted(map(str, names))}"
        )
    name = str(names.pop())
    return choose(TYPES, name, "the type of a reduction"), int(name.lstrip("abfilnotu")) // 8


def _gather_checked(allgather: Allgather, ranks: int, mine: bytes) -> bytes:
    pieces = [bytes(memoryview(piece)) for piece in allgather(mine)]
    if len(pieces) != ranks or any(len(piece) != len(mine) for piece in pieces):
        raise invalid(f"allgather must return {ranks} pieces of {len(mine)} bytes each")
    return b"".join(pieces)


class _TeamAgent(Agent):
    """Closing it closes the team."""

    _keeps_peers = True

    def __init__(self, meeting: tuple[Any, ...], name: str | None, **settings: Any) -> None:
        self._meeting = meeting
        self._in_call: set[int] = set()
        super().__init__(name, **settings)

    def _start(self, config: dict[str, object], wake_fd: int, events: bool, lines: bool) -> None:
        start = partial(self._open, config, wake_fd, events, lines, self._meeting)
        # An allgather must stay on its caller's thread, as MPI may require.
        start() if self._meeting[3] else interruptibly(start)

    def _finish(self, timeout: float, abort: bool, exiting: bool) -> None:
        for team in list(self._in_call):
            with contextlib.suppress(Closed):
                self._team_call("abort", team)
        # The others should not wait for a member that an exception has ended.
        super()._finish(timeout, abort or (exiting and hasattr(sys, "last_value")), exiting)


class Team:
    """The processes of a job, numbered by rank. See xfer_team_open(3).

    By default the launcher (torchrun, mpirun or srun) supplies them. Otherwise give rank, ranks, and either
    meet_at, a "host:port" at which rank 0 listens, or allgather, a function that takes this member's bytes
    and returns every member's. The other arguments are those of Agent.

    All members must post the same collectives in the same order. Each returns a Request. Cancelling one, or
    passing its deadline, breaks the team. Counts and offsets, for blocks of different sizes, have an entry
    for each rank and are in elements. A buffer that only the root uses may be None elsewhere.
    """

    def __init__(
        self,
        rank: int | None = None,
        ranks: int | None = None,
        *,
        meet_at: str | None = None,
        allgather: Allgather | None = None,
        timeout: float | None = None,
        name: str | None = None,
        on_event: Callable[[Event], object] | None = None,
        on_log: Callable[[int, str], object] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if len({rank is None, ranks is None, meet_at is None and allgather is None}) > 1:
            raise invalid("give rank, ranks, and meet_at or allgather; or none of them, under a launcher")
        gather = partial(_gather_checked, allgather, ranks or 0) if allgather else None
        meeting = rank or 0, ranks or 0, meet_at, gather, timeout_ms(timeout)
        agent = _TeamAgent(meeting, name, on_event=on_event, on_log=on_log, **settings)
        self._adopt(agent, agent._team)

    def _adopt(self, agent: _TeamAgent, handle: int) -> None:
        self._agent, self._handle = agent, handle
        self._blocking = threading.Lock()
        rank, ranks, _ = agent._team_call("query", handle)
        self.rank: int = rank
        self.ranks: int = ranks

    @property
    def agent(self) -> Agent:
        """For your own regions and messages. Its peers last as long as the team."""
        return self._agent

    @property
    def broken(self) -> bool:
        """Whether a collective has failed, after which the team can only be closed."""
        return bool(self._agent._team_call("query", self._open_handle())[2])

    def _open_handle(self) -> int:
        if not self._handle:
            raise Closed(errno.EBADF, "the team has been closed")
        return self._handle

    def peer(self, rank: int) -> Peer:
        """Return the peer of a rank at once. Requests are queued until it is connected."""
        peer: Peer = self._agent._team_call("peer", self._open_handle(), rank)
        return peer

    def abort(self) -> None:
        """Break the team for every member, which ends all their collectives."""
        self._agent._team_call("abort", self._open_handle())

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._blocking.acquire(blocking=False):
            raise Error(errno.EDEADLK, "another thread is in a call of this team")
        try:
            yield
        finally:
            self._blocking.release()

    def _block(self, call: Callable[[], T]) -> T:
        """Makes a collective call that has no request form. Ctrl-C breaks the team, which ends the call."""
        handle = self._open_handle()

        def run() -> T:
            with self._alone():
                self._agent._in_call.add(handle)
                try:
                    return call()
                finally:
                    self._agent._in_call.discard(handle)

        try:
            return interruptibly(run)
        except KeyboardInterrupt:
            with contextlib.suppress(Closed):
                self.abort()
            raise

    def split(
        self, color: int | Literal["host"] | None, key: int = 0, timeout: float | None = None
    ) -> Team | None:
        """Make a sub-team of the members that give one color, ranked by key. All members must call it.

        The color "host" groups them by host, and None joins no team. It shares this team's agent.
        """
        if isinstance(color, int) and color < 0:
            raise invalid(f"a color cannot be negative, and this is {color}")
        number = _NO_TEAM if color is None else _BY_HOST if color == "host" else color
        handle = self._block(
            partial(self._agent._team_call, "split", self._handle, number, key, timeout_ms(timeout))
        )
        if not handle:
            return None
        subteam = Team.__new__(Team)
        subteam._adopt(self._agent, handle)
        return subteam

    def window(self, region: Region | None, timeout: float | None = None) -> Window:
        """Share one region of each member's agent with all the others. All members must call it."""
        create = partial(self._agent._create_window, self._handle, region, timeout_ms(timeout))
        return Window(self, self._block(create), region)

    def _post(
        self,
        kind: int,
        data: tuple[Buffer, Column | None, Column | None],
        out: tuple[Buffer, Column | None, Column | None],
        deadline: float | None,
        event: Any,
        *,
        root: int = 0,
        op: str | None = None,
        dtype: Any = None,
        uneven: bool = False,
    ) -> Request:
        uneven = uneven or any(column is not None for column in (*data[1:], *out[1:]))
        if op is not None:
            operation, (element, width) = choose(OPS, op, "op"), _element(data[0], out[0], dtype)
        else:
            operation, element, width = 0, 0, _width_of(out[0] if data[0] is None else data[0])
        cuda_event = 0 if event is None else event_handle(event)
        return self._agent._start_collective(
            self._open_handle(),
            *(
                kind,
                uneven,
                root,
                element,
                operation,
                width,
                data,
                out,
                deadline_ms(deadline),
                event,
                cuda_event,
            ),
        )

    def barrier(self, *, deadline: float | None = None) -> Request:
        """It ends once all members have posted it."""
        return self._post(_BARRIER, (None, None, None), (None, None, None), deadline, None)

    def broadcast(
        self, data: Buffer, root: int = 0, *, deadline: float | None = None, event: Any = None
    ) -> Request:
        """Copy the root's data into that of every other member."""
        return self._post(_BROADCAST, (None, None, None), (data, None, None), deadline, event, root=root)

    def gather(
        self,
        data: Buffer,
        out: Buffer | None,
        root: int = 0,
        *,
        counts: Column | None = None,
        offsets: Column | None = None,
        deadline: float | None = None,
        event: Any = None,
    ) -> Request:
        """Fill the root's out with every member's data. If the root gives counts, all members must."""
        return self._post(_GATHER, (data, None, None), (out, counts, offsets), deadline, event, root=root)

    def scatter(
        self,
        data: Buffer | None,
        out: Buffer,
        root: int = 0,
        *,
        counts: Column | None = None,
        offsets: Column | None = None,
        deadline: float | None = None,
        event: Any = None,
    ) -> Request:
        """Fill each member's out with its block of the root's data. If the root gives counts, all must."""
        return self._post(_SCATTER, (data, counts, offsets), (out, None, None), deadline, event, root=root)

    def allgather(
        self,
        data: Buffer,
        out: Buffer,
        *,
        counts: Column | None = None,
        offsets: Column | None = None,
        deadline: float | None = None,
        event: Any = None,
    ) -> Request:
        """Fill out with every member's data, in rank order."""
        return self._post(_ALLGATHER, (data, None, None), (out, counts, offsets), deadline, event)

    def alltoall(
        self,
        data: Buffer,
        out: Buffer,
        *,
        counts: Column | None = None,
        offsets: Column | None = None,
        out_counts: Column | None = None,
        out_offsets: Column | None = None,
        deadline: float | None = None,
        event: Any = None,
    ) -> Request:
        """Make block j of rank i's data block i of rank j's out."""
        return self._post(_ALLTOALL, (data, counts, offsets), (out, out_counts, out_offsets), deadline, event)

    def reduce(
        self,
        data: Buffer,
        out: Buffer | None = None,
        op: Reduction = "sum",
        root: int = 0,
        *,
        dtype: Any = None,
        deadline: float | None = None,
        event: Any = None,
    ) -> Request:
        """Combine the members' data into the root's out, which is its data by default."""
        result = data if out is None else out, None, None
        return self._post(
            _REDUCE, (data, None, None), result, deadline, event, root=root, op=str(op), dtype=dtype
        )

    def reduce_scatter(
        self,
        data: Buffer,
        out: Buffer,
        op: Reduction = "sum",
        *,
        counts: Column | None = None,
        dtype: Any = None,
        deadline: float | None = None,
        event: Any = None,
    ) -> Request:
        """Combine the members' data, and give block i of the result to rank i."""
        blocks = data, counts, None
        return self._post(
            _REDUCE_SCATTER, blocks, (out, None, None), deadline, event, op=str(op), dtype=dtype
        )

    def allreduce(
        self,
        data: Buffer,
        out: Buffer | None = None,
        op: Reduction = "sum",
        *,
        dtype: Any = None,
        deadline: float | None = None,
        event: Any = None,
    ) -> Request:
        """Combine the members' data into every member's out, which is its data by default."""
        result = data if out is None else out, None, None
        return self._post(_ALLREDUCE, (data, None, None), result, deadline, event, op=str(op), dtype=dtype)

    def close(self, timeout: float | None = 30, *, abort: bool = False) -> None:
        """Wait for the other members, unless abort is set. Unless this is a sub-team, also close the agent."""
        if self._handle == self._agent._team:
            self._agent.close(timeout, abort=abort)
        elif self._handle and not (self._agent.closed or self._agent._inherited):
            close = partial(self._close_subteam, _native.ABORT if abort else 0, timeout_ms(timeout))
            interruptibly(close)

    def _close_subteam(self, flags: int, milliseconds: int) -> None:
        with self._alone():
            handle, self._handle = self._handle, 0
            self._agent._team_call("close", handle, flags, milliseconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(abort=kind is not None)


class Window:
    """One region of each member, from Team.window. window[rank] is that rank's. See xfer_window_create(3)."""

    def __init__(self, team: Team, handle: int, region: Region | None) -> None:
        self.team, self.region = team, region
        self._handle = handle
        self._remote: dict[int, RemoteRegion] = {}

    def _open_handle(self) -> int:
        self.team._open_handle()
        if not self._handle:
            raise Closed(errno.EBADF, "the window has been closed")
        return self._handle

    def __getitem__(self, rank: int) -> RemoteRegion:
        handle = self._open_handle()
        if rank not in self._remote or self._remote[rank].closed:
            self._remote[rank] = self.team._agent._team_call("window_at", handle, rank)
        return self._remote[rank]

    def _fence(self, call: str, timeout: float | None) -> None:
        def run() -> None:
            handle = self._open_handle()
            if call == "window_close":
                self._handle = 0
            self.team._agent._team_call(call, handle, timeout_ms(timeout))

        self.team._block(run)
        self.team._agent._raise_lost_failure(None)

    def fence(self, timeout: float | None = None) -> None:
        """Wait for the puts, gets and atomics that any member posted before its own fence."""
        self._fence("window_fence", timeout)

    def close(self, timeout: float | None = 30) -> None:
        """Do a fence, and free the window. Your region stays yours."""
        if self._handle and self.team._handle and not self.team.agent.closed:
            self._fence("window_close", timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:  # otherwise the others may never come to the fence
            self.close()
