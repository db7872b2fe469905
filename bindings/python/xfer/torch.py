"""Importing this gives torch.distributed the back end "xfer". See xfer-frameworks(7)."""

from __future__ import annotations

import contextlib
import errno
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import Error, Raw, Request, Team, wait_all

_OPS = {"SUM": "sum", "AVG": "sum", "PRODUCT": "product", "MIN": "min", "MAX": "max"}
_OPS |= {"BAND": "and", "BOR": "or", "BXOR": "xor"}
_BOOLEAN_OPS = {"sum": "or", "product": "and"}
_TAG_BITS = 2**64 - 1
_FROM_RANK_0, _SUM_TO_RANK_0 = dist.BroadcastOptions(), dist.ReduceOptions()

# A future's callbacks may wait for another future, as PowerSGD's do, so they cannot all share one thread.
_completers = ThreadPoolExecutor(64, "xfer-future")


def _failure(error: Error) -> Exception:
    failure = dist.DistBackendError(f"xfer: {error.strerror}")
    failure.__cause__ = error
    return failure


def _synchronize(tensor: Tensor) -> None:
    """xfer's copies are on no stream of PyTorch's."""
    if tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()


def _dense(tensor: Tensor) -> Tensor:
    """The tensor itself, unless its bytes are not its values in order."""
    if tensor.layout != torch.strided or tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"xfer moves dense CPU and CUDA tensors, not {tensor.layout} on {tensor.device}")
    return tensor.resolve_conj().resolve_neg().contiguous()


def _memory(tensor: Tensor) -> Raw:
    """By address, because xfer forbids the resizing of a tensor that it has seen, and FSDP depends on that."""
    tensor = _dense(tensor)
    _synchronize(tensor)
    return Raw(tensor.data_ptr(), tensor.nbytes, tensor)


def _joined(tensors: Sequence[Tensor]) -> Raw:
    return _memory(torch.cat([tensor.reshape(-1) for tensor in tensors]))


def _uneven(counts: list[int]) -> list[int] | None:
    """Equal blocks have faster algorithms."""
    return counts if len(set(counts)) > 1 else None


def _reduction(opts: Any, tensor: Tensor) -> dict[str, Any]:
    name = opts.reduceOp.op.name
    if name not in _OPS:
        raise ValueError(f"xfer has no ReduceOp.{name}, only {', '.join(_OPS)}")
    if tensor.dtype == torch.bool:
        return {"op": _BOOLEAN_OPS.get(_OPS[name], _OPS[name]), "dtype": "uint8"}
    return {"op": _OPS[name], "dtype": tensor.dtype}


class Work(dist.Work):
    """The requests of one call, and the steps that then put their data into the caller's tensors."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self.requests: list[Request] = []
        self._timeout = timeout
        self._outputs: list[Tensor] = []
        self._steps: list[Callable[[], object]] = []
        self._lock = threading.Lock()
        self._future: torch.Future[list[Tensor]] | None = None

    def fill(self, tensor: Tensor, *, apart: bool = False, divisor: int = 1) -> Raw:
        """Memory that has the tensor's values now, and whose values the tensor has at the end."""
        dense = _dense(tensor.clone() if apart else tensor)
        if divisor > 1:
            rounding = None if dense.is_floating_point() else "trunc"
            self._steps.append(partial(dense.div_, divisor, rounding_mode=rounding))
        if dense is not tensor:
            self._steps.append(partial(tensor.copy_, dense))
        self._outputs.append(tensor)
        return _memory(dense)

    def fill_all(self, tensors: Sequence[Tensor]) -> Raw:
        """Memory that is divided among the tensors at the end."""
        counts = [tensor.numel() for tensor in tensors]
        whole = tensors[0].new_empty(sum(counts))
        for tensor, block in zip(tensors, whole.split(counts), strict=True):
            self._steps.append(partial(tensor.copy_, block.view(tensor.shape)))
        self._outputs += tensors
        return _memory(whole)

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else self._timeout
        try:
            wait_all(self.requests, seconds)
        except Error as error:
            for request in self.requests:  # the caller will take the tensors to be its own again
                request.cancel()
                request.exception()
            if error.errno == errno.EINPROGRESS:
                raise dist.DistBackendError(f"xfer: the call timed out after {seconds} s") from None
            raise _failure(error) from error
        with self._lock:
            if self._steps:
                with torch.inference_mode():
                    for step in self._steps:
                        step()
                self._steps = []
                _synchronize(self._outputs[0])
        return True

    def is_completed(self) -> bool:
        if not all(request.done() for request in self.requests):
            return False
        return self.exception() is not None or self.wait()

    def exception(self) -> Exception | None:
        errors = (request.exception() for request in self.requests if request.done())
        return next((_failure(error) for error in errors if error), None)

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def source_rank(self) -> int:
        self.wait()
        return self.requests[0].wait().immediate

    _source_rank = source_rank

    def get_future(self) -> Any:
        if self._future is None:
            ended: Any = torch.futures.Future()
            # C++ would take the exception of set_exception for a result. It does see one that then() raises.
            self._future = ended.then(lambda _: self.result())
            if self.is_completed():
                ended.set_result(None)
            else:
                self.requests[-1].add_done_callback(lambda _: _completers.submit(ended.set_result, None))
        return self._future


def _exchange(store: dist.Store, rank: int, ranks: int, mine: bytes) -> list[bytes]:
    # The store may outlive a group, and the next one gets the same prefix.
    generation = store.add(f"xfer/opens/{rank}", 1)
    keys = [f"xfer/{generation}/{each}" for each in range(ranks)]
    store.set(keys[rank], mine)  # type: ignore[arg-type]
    return [store.get(key) for key in keys]


class ProcessGroup(dist.ProcessGroup):
    """A process group over `team`. The methods are PyTorch's, whose lists have one entry for each device."""

    def __init__(self, store: dist.Store, rank: int, ranks: int, timeout: timedelta) -> None:
        super().__init__(rank, ranks)  # type: ignore[call-arg, arg-type]
        self._timeout = timeout.total_seconds()
        self._name = self._description = ""
        self.team = Team(rank, ranks, allgather=partial(_exchange, store, rank, ranks), timeout=self._timeout)

    def getBackendName(self) -> str:
        return "xfer"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def shutdown(self) -> None:
        try:
            self.team.close()
        except Error as error:
            logging.getLogger(__name__).info("the other ranks did not leave with this one: %s", error)

    def abort(self) -> None:
        self.team.close(abort=True)

    @contextlib.contextmanager
    def _work(self) -> Iterator[Work]:
        try:
            with torch.no_grad():
                yield Work(self._timeout)
        except Error as error:
            raise _failure(error) from error

    def _post(self, work: Work, collective: Callable[..., Request], *buffers: Any, **options: Any) -> Work:
        work.requests.append(collective(*buffers, deadline=self._timeout, **options))
        return work

    def _divisor(self, opts: Any) -> int:
        return self.team.ranks if opts.reduceOp.op.name == "AVG" else 1

    def _one_for_each_rank(self, tensors: list[Tensor]) -> list[Tensor]:
        if len(tensors) != self.team.ranks or len({tensor.dtype for tensor in tensors}) > 1:
            raise ValueError(f"the list must have {self.team.ranks} tensors of one type, one for each rank")
        return tensors

    # Messages

    def send(self, tensors: list[Tensor], to: int, tag: int) -> Work:
        with self._work() as work:
            data = _memory(*tensors)
            work.requests.append(self.team.peer(to).send(data, tag & _TAG_BITS, immediate=self.team.rank))
            return work

    def recv(self, tensors: list[Tensor], source: int | None, tag: int) -> Work:
        with self._work() as work:
            sender = self.team.agent if source is None else self.team.peer(source)
            work.requests.append(sender.recv(work.fill(*tensors), tag & _TAG_BITS))
            return work

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.recv(tensors, None, tag)

    # Collectives

    def barrier(self, opts: Any = None) -> Work:
        with self._work() as work:
            return self._post(work, self.team.barrier)

    def broadcast(self, tensors: list[Tensor], opts: Any = _FROM_RANK_0) -> Work:
        with self._work() as work:
            return self._post(work, self.team.broadcast, work.fill(*tensors), opts.rootRank)

    def allreduce(self, tensors: list[Tensor], opts: Any = _SUM_TO_RANK_0) -> Work:
        with self._work() as work:
            for tensor in tensors:
                data = work.fill(tensor, divisor=self._divisor(opts))
                self._post(work, self.team.allreduce, data, **_reduction(opts, tensor))
            return work

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any = _SUM_TO_RANK_0) -> Work:
        with self._work() as work:
            data = work.fill(*tensors, divisor=self._divisor(opts) if self.team.rank == opts.rootRank else 1)
            return self._post(work, self.team.reduce, data, root=opts.rootRank, **_reduction(opts, *tensors))

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        with self._work() as work:
            for blocks, tensor in zip(outputs, inputs, strict=True):
                counts = _uneven([block.nbytes for block in self._one_for_each_rank(blocks)])
                self._post(work, self.team.allgather, _memory(tensor), work.fill_all(blocks), counts=counts)
            return work

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        with self._work() as work:
            for output, tensor in zip(outputs, inputs, strict=True):
                self._post(work, self.team.allgather, _memory(tensor), work.fill(output))
            return work

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor])

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        with self._work() as work:
            is_root = self.team.rank == opts.rootRank
            out = work.fill_all(self._one_for_each_rank(*outputs)) if is_root else None
            return self._post(work, self.team.gather, _memory(*inputs), out, opts.rootRank)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        with self._work() as work:
            data = _joined(self._one_for_each_rank(*inputs)) if self.team.rank == opts.rootRank else None
            return self._post(work, self.team.scatter, data, work.fill(*outputs), opts.rootRank)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        with self._work() as work:
            for output, blocks in zip(outputs, inputs, strict=True):
                counts = _uneven([block.numel() for block in self._one_for_each_rank(blocks)])
                data, out = _joined(blocks), work.fill(output, divisor=self._divisor(opts))
                self._post(
                    work, self.team.reduce_scatter, data, out, counts=counts, **_reduction(opts, output)
                )
            return work

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any) -> Work:
        with self._work() as work:
            for output, tensor in zip(outputs, inputs, strict=True):
                inside = tensor.data_ptr() <= output.data_ptr() < tensor.data_ptr() + tensor.nbytes
                out = work.fill(output, apart=inside, divisor=self._divisor(opts))
                self._post(work, self.team.reduce_scatter, _memory(tensor), out, **_reduction(opts, output))
            return work

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        counts, out_counts = ([t.nbytes for t in self._one_for_each_rank(each)] for each in (inputs, outputs))
        with self._work() as work:
            data, out = _joined(inputs), work.fill_all(outputs)
            return self._post(work, self.team.alltoall, data, out, counts=counts, out_counts=out_counts)

    def _split(self, tensor: Tensor, rows: list[int]) -> list[int]:
        """In bytes. A rank that has equal blocks cannot tell whether the others have, so all give counts."""
        rows = rows or [len(tensor) // self.team.ranks] * self.team.ranks
        if len(rows) != self.team.ranks or sum(rows) != len(tensor):
            raise ValueError(f"{len(tensor)} rows cannot be split as {rows} among {self.team.ranks} ranks")
        return [count and count * tensor.nbytes // len(tensor) for count in rows]

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, out_rows: list[int], rows: list[int], opts: Any = None
    ) -> Work:
        counts, out_counts = self._split(tensor, rows), self._split(output, out_rows)
        with self._work() as work:
            data, out = _memory(tensor), work.fill(output)
            return self._post(work, self.team.alltoall, data, out, counts=counts, out_counts=out_counts)

    # Their names before PyTorch 2.13
    _allgather_base, allgather_into_tensor_coalesced = all_gather_single, all_gather_single_coalesced
    _reduce_scatter_base, reduce_scatter_tensor_coalesced = (
        reduce_scatter_single,
        reduce_scatter_single_coalesced,
    )
    alltoall_base = all_to_all_single


dist.Backend.register_backend("xfer", ProcessGroup, devices=["cpu", "cuda"])
