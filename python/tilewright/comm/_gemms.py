"""The two GEMMs of a layer whose weights are divided among ranks."""

from typing import Any

from tilewright._arrays import detached
from tilewright._tracebacks import entry_point
from tilewright.comm._gemm_programs import gather_kernel, scatter_kernel
from tilewright.comm._plans import Plan
from tilewright.comm._tiles import GemmTiles
from tilewright.math import cdiv
from tilewright.ops._operands import Tensor

_UNITS_TO_A_SENDER = 16
_PIECE_ROWS, _BYTES_IN_A_THREAD = 32, 128


class _FusedGemm(Plan):
    def __init__(self, rows: int, dtype: Any, **sizes: int) -> None:
        super().__init__(dtype, rows=rows, **sizes)
        self._rows, self._tiles = rows, self._choose_tiles()
        self._strips = cdiv(rows, self._tiles.m)

    def _choose_tiles(self) -> GemmTiles:
        machine = self._place.machine
        if not machine.is_gpu:
            return GemmTiles(128, 256, 256)
        if self._dtype.bytes == 4:
            return GemmTiles(64, 64, 16, 2, 256)
        if self._place.is_simulated:
            return GemmTiles(64, 32, 32, 2)
        return GemmTiles(128, 256, 64, 4, 256) if machine.has_wgmma else GemmTiles(128, 128, 32, 4)

    def _allocate(self, width: int, flags: tuple[int, ...], blocks: int) -> tuple[Tensor, ...]:
        zeros, room = self._team._zeros, self._team._room
        return (
            zeros((room, self._rows, width), self._dtype),
            *(zeros(shape, "int64") for shape in ((room, self._strips, *flags), room, blocks)),
        )

    def _require_room(self, rows: int) -> None:
        if rows > self._rows:
            raise ValueError(f"'x' has {rows} rows for a rank, but there is room for {self._rows}")


class GatherMatmul(_FusedGemm):
    """`all_gather(x) @ weight.T` in one kernel, for an `x` of up to `rows` by exactly `depth`."""

    __module__ = "tilewright.comm"

    def __init__(self, rows: int, depth: int, dtype: Any) -> None:
        super().__init__(rows, dtype, depth=depth)
        units = self._place.machine.units
        self._depth = depth
        self._senders = cdiv(units, _UNITS_TO_A_SENDER) if self._team.size > 1 else 0
        self._slots, *self._flags = self._allocate(depth, (), max(units, 2))

    @entry_point
    def __call__(self, x: Tensor, weight: Tensor, *, out: Tensor | None = None) -> Tensor:
        x, weight = (
            self._input(*named, (None, self._depth)) for named in (("x", x), ("weight", weight))
        )
        size, rows, columns = self._team.size, x.shape[0], weight.shape[0]
        self._require_room(rows)
        y = self._result((size * rows, columns), out, x=x, weight=weight)
        width = self._tiles.threads * _BYTES_IN_A_THREAD // self._dtype.bytes // _PIECE_ROWS
        kernel = gather_kernel(self._place.machine, self._tiles, self._dtype, (_PIECE_ROWS, width))
        with self._team:
            memory = detached(self._slots), *self._flags
            kernel(x, weight, y.reshape(size, rows, columns), *memory, self._senders)
        return y


class MatmulScatter(_FusedGemm):
    """`reduce_scatter(x @ weight.T)` in one kernel, for a result of up to `rows` by `columns`."""

    __module__ = "tilewright.comm"

    def __init__(self, rows: int, columns: int, dtype: Any) -> None:
        super().__init__(rows, dtype, columns=columns)
        self._columns = columns
        flags = (cdiv(columns, self._tiles.n),)
        self._slots, *self._flags = self._allocate(columns, flags, self._place.machine.units)

    @entry_point
    def __call__(self, x: Tensor, weight: Tensor, *, out: Tensor | None = None) -> Tensor:
        x = self._input("x", x, (None, None))
        weight = self._input("weight", weight, (self._columns, x.shape[1]))
        size = self._team.size
        rows, rest = divmod(x.shape[0], size)
        if rest:
            raise ValueError(f"'x' has {x.shape[0]} rows, which the {size} ranks must divide")
        self._require_room(rows)
        y = self._result((rows, self._columns), out, x=x, weight=weight)
        kernel = scatter_kernel(self._place.machine, self._tiles, self._dtype)
        with self._team:
            memory = detached(self._slots), *self._flags
            kernel(x.reshape(size, rows, x.shape[1]), weight, y, *memory)
        return y
