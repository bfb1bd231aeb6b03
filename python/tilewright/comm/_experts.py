"""Tokens to the ranks that hold their experts, and back."""

from typing import Any

import tilewright.language as T
from tilewright._arrays import allocate_like, detached
from tilewright._tracebacks import entry_point
from tilewright.comm._machines import Machine
from tilewright.comm._plans import Plan
from tilewright.comm._programs import kernels
from tilewright.ops._operands import Tensor

_THREADS = 128


@kernels()
def _dispatch_kernel(machine: Machine, width: int, dtype: str) -> Any:
    """`Rows` gets the row that each choice will come back to, or -1."""
    tokens, top, own, capacity = T.dynamic("tokens, top, own, capacity")
    rank, size = T.comm.rank(), T.comm.size()
    experts = own * size

    @T.prim_func
    def dispatch(
        X: T.Tensor((tokens, width), dtype),
        Choices: T.Tensor((tokens, top), T.int32),
        Rows: T.Tensor((tokens, top), T.int32),
        Received: T.Tensor((own, size, capacity, width), dtype),
        Counts: T.Tensor((own, size), T.int32),
    ) -> None:
        Sent = T.alloc_global((experts,), T.int32)
        with T.Kernel(experts, threads=_THREADS) as expert:
            places, total = T.alloc_shared((_THREADS,), T.int32), T.alloc_var(T.int32, 0)
            for first in T.serial(0, tokens * top, _THREADS):
                for i in T.Parallel(_THREADS):
                    pair = (first + i) // top, (first + i) % top
                    places[i] = (pair[0] < tokens) & (Choices[pair] == expert)
                T.cumsum(places)
                for i in T.Parallel(_THREADS):
                    pair = (first + i) // top, (first + i) % top
                    T.device_assert(Choices[pair] < experts, "a token has chosen no known expert")
                    if Choices[pair] == expert:
                        Rows[pair] = expert * capacity + total + places[i] - 1
                    if expert == 0 and Choices[pair] < 0:
                        Rows[pair] = -1
                total += places[_THREADS - 1]
            T.device_assert(total <= capacity, "an expert has more of this rank's tokens than room")
            Sent[expert] = total

        with T.Kernel(machine.units, threads=_THREADS) as b:
            T.comm.barrier()
            for number in T.serial(b, tokens * top, machine.units):
                row = Rows[number // top, number % top]
                if row >= 0:
                    chosen = row // capacity
                    there = Received[chosen % own, rank, row % capacity, :]
                    T.comm.put(X[number // top, :], there, chosen // own)
            if b == 0:
                for chosen in T.Parallel(experts):
                    T.comm.store(Counts[chosen % own, rank], Sent[chosen], chosen // own)
            T.comm.barrier()

    return dispatch


@kernels()
def _combine_kernel(machine: Machine, width: int, dtype: str) -> Any:
    tokens, top, own, capacity = T.dynamic("tokens, top, own, capacity")
    rank, size, blocks = T.comm.rank(), T.comm.size(), machine.units

    @T.prim_func
    def combine(
        Y: T.Tensor((own, size, capacity, width), dtype),
        Weights: T.Tensor((tokens, top), T.float32),
        Rows: T.Tensor((tokens, top), T.int32),
        Counts: T.Tensor((own, size), T.int32),
        Returned: T.Tensor((size * own * capacity, width), dtype),
        Out: T.Tensor((tokens, width), dtype),
    ) -> None:
        with T.Kernel(blocks, threads=_THREADS) as b:
            T.comm.barrier()
            for expert, source in T.grid(own, size):
                first = (b + expert * size + source) % blocks
                for slot in T.serial(first, Counts[expert, source], blocks):
                    there = Returned[(rank * own + expert) * capacity + slot, :]
                    T.comm.put(Y[expert, source, slot, :], there, source)
            T.comm.barrier()

            total = T.alloc_fragment((width,), T.float32)
            for token in T.serial(b, tokens, blocks):
                T.clear(total)
                for choice in T.serial(top):
                    row, weight = Rows[token, choice], Weights[token, choice]
                    if row >= 0:
                        for i in T.Parallel(width):
                            total[i] += weight * Returned[row, i]
                T.copy(total, Out[token, :])

    return combine


class Experts(Plan):
    """The traffic of a mixture of experts, of which each rank holds an equal run.

    `capacity` is the most tokens that one rank may send to one expert, and `width` their length.
    """

    __module__ = "tilewright.comm"

    def __init__(self, experts: int, capacity: int, width: int, dtype: Any) -> None:
        super().__init__(dtype, experts=experts, capacity=capacity, width=width)
        zeros, size = self._team._zeros, self._team.size
        if experts % size:
            raise ValueError(f"the {size} ranks must divide the {experts} experts")
        self._width = width
        self._received = zeros((experts // size, size, capacity, width), self._dtype)
        self._counts = zeros((experts // size, size), "int32")
        self._returned = zeros((experts * capacity, width), self._dtype)
        self._rows: Tensor | None = None

    @entry_point
    def dispatch(self, x: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Sends each row of `x` to the experts in its row of `choices`; a negative one is none.

        Returns what has come, by this rank's experts and by senders, and how many each sender's
        are. The tokens keep their order, and both tensors last until the next dispatch.
        """
        x = self._input("x", x, (None, self._width))
        choices = self._input("choices", choices, (x.shape[0], None), "int32")
        self._rows = allocate_like(choices, list(choices.shape), "int32")
        kernel = _dispatch_kernel(self._place.machine, self._width, self._dtype)
        received = detached(self._received)
        with self._team:
            kernel(x, choices, self._rows, received, self._counts)
        return received, self._counts

    @entry_point
    def combine(self, y: Tensor, weights: Tensor, *, out: Tensor | None = None) -> Tensor:
        """For each token of the last dispatch, the weighted sum of its experts' rows of `y`."""
        if self._rows is None:
            raise RuntimeError("there is nothing to combine before a dispatch")
        y = self._input("y", y, self._received.shape)
        weights = self._input("weights", weights, self._rows.shape, "float32")
        total = self._result((weights.shape[0], self._width), out, y=y, weights=weights)
        kernel = _combine_kernel(self._place.machine, self._width, self._dtype)
        with self._team:
            kernel(y, weights, self._rows, self._counts, detached(self._returned), total)
        return total
