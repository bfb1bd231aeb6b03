"""TileLang's helper for GEMMs that a program writes with `ldmatrix` and `mma.sync`."""

import dataclasses
from typing import Any

import tilewright.language as T
from tilewright._errors import CompileError
from tilewright.language._buffers import Buffer, Tile, view_of
from tilewright.language._values import Expr

__all__ = [
    "TensorCoreIntrinEmitter",
    "get_ldmatrix_offset",
    "get_mma_micro_size",
    "mma_store_index_map",
]

_LANES = 32


def get_mma_micro_size(dtype: Any) -> tuple[int, int, int]:
    return 16, 16, 32 if T.dtype(dtype).bits == 8 else 16


def mma_store_index_map(thread_id: Any, local_id: Any) -> tuple[Any, Any]:
    """The row and the column of one of a lane's accumulators, in a tile of 16 by 16."""
    return (
        local_id % 4 // 2 * 8 + thread_id // 4,
        local_id // 4 * 8 + thread_id % 4 * 2 + local_id % 2,
    )


def get_ldmatrix_offset(
    matrix: str,
    row_idx: Any,
    col_idx: Any,
    stride: Any,
    dtype: Any = "float16",
    transposed: bool = False,
) -> tuple[Any, Any]:
    """The row and the column at which the lane `row_idx` points, to load four matrices."""
    run, lane = 16 // T.dtype(dtype).bytes, row_idx
    if run != 8 and transposed != (matrix == "B"):
        raise CompileError(f"ldmatrix can transpose only 16-bit elements, not {dtype}")
    if transposed:
        return lane // 16 * 8 + lane % 8, lane // 8 % 2 * run + col_idx % run
    return lane % 16, lane // 16 * run + col_idx % run


@dataclasses.dataclass
class TensorCoreIntrinEmitter:
    """Each warp has a block of the result, as tiles of 16 rows in each thread's own arrays."""

    a_dtype: Any = "float16"
    b_dtype: Any = "float16"
    accum_dtype: Any = "float16"
    a_transposed: bool = False
    b_transposed: bool = False
    block_row_warps: int = 2
    block_col_warps: int = 2
    warp_row_tiles: int = 8
    warp_col_tiles: int = 8
    chunk: int = 16
    reduce_k: int = 1
    num_elems_per_byte: int = 1
    is_m_first: bool | None = False
    thread_var: Any = None

    WARP_SIZE = _LANES

    def __post_init__(self) -> None:
        kind = T.dtype(self.a_dtype)
        self.M_DIM = self.micro_size_x = 8 if kind.bits == 64 else 16
        self.n_dim = self.micro_size_y = 8 if kind.bits == 64 or self.warp_col_tiles % 16 else 16
        self.k_dim = self.micro_size_k = 256 // kind.bits
        if self.warp_row_tiles % self.M_DIM or self.warp_col_tiles % 8 or self.chunk % self.k_dim:
            raise CompileError(
                f"a warp's tile of {self.warp_row_tiles} x {self.warp_col_tiles} x {self.chunk} "
                f"is not made of instructions of {self.M_DIM} x 8 x {self.k_dim}"
            )
        self.warp_rows = self.mma_num_inst_m = self.warp_row_tiles // self.M_DIM
        self.warp_cols = self.mma_num_inst_n = self.warp_col_tiles // self.n_dim
        self.local_size_a = self.M_DIM * self.k_dim // _LANES
        self.local_size_b = self.n_dim * self.k_dim // _LANES
        self.local_size_out = self.M_DIM * self.n_dim // _LANES
        self.mma_prefix = f"m{self.M_DIM}n8k{self.k_dim}"
        self.threads = _LANES * self.block_row_warps * self.block_col_warps * self.reduce_k

    def get_thread_binding(self) -> Any:
        return T.get_thread_binding() if self.thread_var is None else self.thread_var

    def extract_thread_binding(
        self, thread_id: Any, is_m_first: bool | None = None
    ) -> tuple[Any, Any, Any]:
        """The lane, and the warp's place along N and along M."""
        lane, warp = thread_id % _LANES, thread_id // _LANES
        down, across = self.block_row_warps, self.block_col_warps
        if self.is_m_first if is_m_first is None else is_m_first:
            return lane, warp % across, warp // across % down
        return lane, warp // down % across, warp % down

    def ldmatrix_a(self, A_local_buf: Buffer, A_shared_buf: Tile, ki: Any, rk: Any = 0) -> None:
        _, _, warp = self.extract_thread_binding(self.get_thread_binding())
        for i in range(self.warp_rows):
            corner = warp * self.warp_row_tiles + i * self.M_DIM, rk * self.chunk + ki * self.k_dim
            blocks = [(0, 0)] if self.M_DIM == 8 else [(0, 0), (1, 0), (0, 1), (1, 1)]
            self._load(
                A_local_buf, i * self.local_size_a, A_shared_buf, corner, blocks, self.a_transposed
            )

    def ldmatrix_b(self, B_local_buf: Buffer, B_shared_buf: Tile, ki: Any, rk: Any = 0) -> None:
        _, warp, _ = self.extract_thread_binding(self.get_thread_binding())
        for j in range(self.warp_cols):
            corner = warp * self.warp_col_tiles + j * self.n_dim, rk * self.chunk + ki * self.k_dim
            blocks = (
                [(0, 0)] if self.M_DIM == 8 else [(0, 0), (0, 1), (1, 0), (1, 1)][: self.n_dim // 4]
            )
            self._load(
                B_local_buf,
                j * self.local_size_b,
                B_shared_buf,
                corner,
                blocks,
                not self.b_transposed,
            )

    def _load(
        self,
        registers: Buffer,
        first: int,
        tile: Tile,
        corner: tuple[Any, Any],
        blocks: list[tuple[int, int]],
        is_k_first: bool,
    ) -> None:
        """Loads blocks of 8 lines along M or N, each 4 lanes' elements deep, in this order."""
        view, lane = view_of(tile, "an operand"), self.get_thread_binding() % _LANES
        *outer, top, left = map(Expr, view.origin)
        own = max(self.k_dim // 8, 1)

        def element(mn: Any, k: Any) -> Any:
            row, column = (corner[0] + mn, corner[1] + k)[:: -1 if is_k_first else 1]
            return Buffer(view.buffer)[(*outer, top + row, left + column)]

        bits = T.dtype(view.buffer.dtype).bits
        can_move = bits == 16 or (bits <= 32 and not is_k_first)
        if (
            view.scope == "shared"
            and can_move
            and registers.dtype.bits == bits == 256 // self.k_dim
        ):
            which, line = lane // 8 % len(blocks), lane % 8
            mn, k = (
                sum(at[axis] * T.int32(which == n) for n, at in enumerate(blocks))
                for axis in (0, 1)
            )
            start = (
                element(mn * 8, k * 8 + line) if is_k_first else element(mn * 8 + line, k * 4 * own)
            )
            return T.ptx_ldmatrix(is_k_first, len(blocks), start, registers[first])
        for number, (mn, k) in enumerate(blocks):
            for e in range(own):
                registers[first + number * own + e] = element(
                    mn * 8 + lane // 4, (k * 4 + lane % 4) * own + e
                )
        return None

    def mma_atom(
        self,
        A_local_buf: Buffer,
        B_local_buf: Buffer,
        C_local_buf: Buffer,
        inst_m_idx: Any,
        inst_n_idx: Any,
        k_inner: Any = 0,
    ) -> None:
        types = str(self.a_dtype), str(self.b_dtype), str(self.accum_dtype)
        form, parts = (self.accum_dtype, self.mma_prefix, "row", "col", *types), self.n_dim // 8
        for part in range(parts):
            a = inst_m_idx * self.local_size_a
            b = (inst_n_idx * parts + part) * (self.local_size_b // parts)
            c = ((inst_m_idx * self.warp_cols + inst_n_idx) * parts + part) * (
                self.local_size_out // parts
            )
            T.ptx_mma(*form, A_local_buf, a, B_local_buf, b, C_local_buf, c)

    def mma(
        self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer, k_inner: Any = 0
    ) -> None:
        for i in range(self.warp_rows):
            for j in range(self.warp_cols):
                self.mma_atom(A_local_buf, B_local_buf, C_local_buf, i, j)

    def stmatrix(
        self, C_local_buf: Buffer, C_buf: Buffer, pid_m: Any = None, pid_n: Any = None
    ) -> None:
        """Stores the accumulator at the block's place in a matrix, or to a matrix of tiles."""
        lane, warp_n, warp_m = self.extract_thread_binding(self.get_thread_binding())
        if pid_m is not None and pid_n is not None:
            warp_m, warp_n = (
                warp_m + pid_m * self.block_row_warps,
                warp_n + pid_n * self.block_col_warps,
            )
        loop = T.unroll(self.warp_rows * self.warp_cols * self.local_size_out // 2)
        pair = loop.begin(("pair",), unpacked=False)
        both = T.vectorized(2)
        e = both.begin(("e",), unpacked=False)
        tile, slot = pair * 2 // self.local_size_out, pair * 2 % self.local_size_out
        i, j = (
            warp_m * self.warp_rows + tile // self.warp_cols,
            warp_n * self.warp_cols + tile % self.warp_cols,
        )
        row, column = mma_store_index_map(lane, slot)
        in_tiles = len(C_buf.shape) == 4
        at = (
            (i, j, row, column + e)
            if in_tiles
            else (i * self.M_DIM + row, j * self.n_dim + column + e)
        )
        C_buf[at] = C_local_buf[pair * 2 + e]
        both.end()
        loop.end()
