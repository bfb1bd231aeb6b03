"""Small kernels with little arithmetic. Each is fast only if one pass does its job.

Each function takes a number of rows, a multiple of 64, and gives a program and its meaning in
NumPy. The output is the last parameter. Integer inputs are lengths from 0 to 64.
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

import tilewright.language as T

Case = tuple[Any, Callable[..., np.ndarray]]
WIDTH = 2048
HALF, SINGLE = "float16", "float32"


def mixed_rows(rows: int) -> Case:
    """The loop wants four rows in one thread, and the copy would deal them out."""

    @T.prim_func
    def mix(X: T.Tensor((rows, WIDTH), HALF), Y: T.Tensor((rows, WIDTH), HALF)):
        with T.Kernel(WIDTH // 512, rows // 4, threads=64) as (x, y):
            old, new = (T.alloc_fragment((4, 512), SINGLE) for _ in range(2))
            T.copy(X[y * 4, x * 512], old)
            T.clear(new)
            for i, j in T.Parallel(4, 512):
                for k in T.serial(4):
                    new[i, j] += old[k, j] * (i - k)
            T.copy(new, Y[y * 4, x * 512])

    weights = np.subtract.outer(range(4), range(4)).astype(SINGLE)
    return mix, lambda x: (weights @ x.reshape(-1, 4, WIDTH)).reshape(x.shape)


def group_scales(rows: int) -> Case:
    """A reduction over a reshaped fragment, whose result is read at a quotient."""

    @T.prim_func
    def scale(X: T.Tensor((rows, WIDTH), HALF), Y: T.Tensor((rows, WIDTH), HALF)):
        with T.Kernel(rows // 2, threads=128) as y:
            held = T.alloc_fragment((2, WIDTH), SINGLE)
            peak = T.alloc_fragment((2, WIDTH // 32), SINGLE)
            T.copy(X[y * 2, 0], held)
            T.reduce_absmax(T.reshape(held, (2, WIDTH // 32, 32)), peak, dim=2)
            for i, j in T.Parallel(2, WIDTH):
                Y[y * 2 + i, j] = held[i, j] * peak[i, j // 32]

    return scale, lambda x: x * np.abs(x).reshape(rows, -1, 32).max(2).repeat(32, 1)


def sums_in_steps(rows: int) -> Case:
    """Threads need to meet only once, after the loop."""

    @T.prim_func
    def add_up(X: T.Tensor((rows, WIDTH), SINGLE), Y: T.Tensor((rows,), SINGLE)):
        with T.Kernel(rows // 4, threads=128) as y:
            part = T.alloc_fragment((4, 256), SINGLE)
            total = T.alloc_fragment(4, SINGLE)
            T.clear(total)
            for k in T.serial(WIDTH // 256):
                T.copy(X[y * 4, k * 256], part)
                T.reduce_sum(part, total, dim=1, clear=False)
            T.copy(total, Y[y * 4])

    return add_up, lambda x: x.sum(1)


def passing_through(rows: int) -> Case:
    """Neither shared tile is needed."""

    @T.prim_func
    def double(X: T.Tensor((rows, WIDTH), HALF), Y: T.Tensor((rows, WIDTH), HALF)):
        with T.Kernel(rows // 2, threads=128) as y:
            before, after = (T.alloc_shared((2, WIDTH), HALF) for _ in range(2))
            T.copy(X[y * 2, 0], before)
            for i, j in T.Parallel(2, WIDTH):
                after[i, j] = before[i, j] * 2
            T.copy(after, Y[y * 2, 0])

    return double, lambda x: x * 2


def ragged_width(rows: int) -> Case:
    """A test of the column must not cost the vectors."""
    width = WIDTH - 40

    @T.prim_func
    def negate(X: T.Tensor((rows, width), HALF), Y: T.Tensor((rows, width), HALF)):
        with T.Kernel(rows // 2, threads=128) as y:
            for i, j in T.Parallel(2, WIDTH):
                if j < width:
                    Y[y * 2 + i, j] = -X[y * 2 + i, j]

    return negate, lambda x: -x


def lengths_from_data(rows: int) -> Case:
    """Only the tile bounds the copy, and every load has a test of its own."""

    @T.prim_func
    def pool(
        X: T.Tensor((rows, WIDTH), HALF),
        Skipped: T.Tensor((rows // 64,), "int32"),
        Y: T.Tensor((rows // 64, WIDTH), SINGLE),
    ):
        with T.Kernel(WIDTH // 128, rows // 64, threads=128) as (x, y):
            staged = T.alloc_shared((64, 128), HALF)
            held = T.alloc_fragment((64, 128), SINGLE)
            total = T.alloc_fragment(128, SINGLE)
            T.clear(staged)
            for i, j in T.Parallel(64 - Skipped[y] // 16, 128):
                staged[i, j] = X[y * 64 + i, x * 128 + j]
            T.copy(staged, held)
            T.reduce_sum(held, total, dim=0)
            T.copy(total, Y[y, x * 128])

    def meaning(x: np.ndarray, skipped: np.ndarray) -> np.ndarray:
        kept = np.arange(64) < 64 - skipped[:, None] // 16
        return (x.reshape(-1, 64, WIDTH) * kept[..., None]).sum(1, SINGLE)

    return pool, meaning


def named_conditions(rows: int) -> Case:
    """Each lane's greatest, where NaN is the greatest of all and the first of equals wins."""

    @T.prim_func
    def argmax(X: T.Tensor((rows, WIDTH), SINGLE), Y: T.Tensor((rows, 128), "int32")):
        with T.Kernel(rows, threads=128) as y:
            t = T.get_thread_binding()
            best, place = T.alloc_local(1, SINGLE), T.alloc_local(1, "int32")
            best[0], place[0] = -T.infinity(SINGLE), WIDTH
            for k in T.serial(WIDTH // 128):
                value = X[y, k * 128 + t]
                is_nan, had_nan = value != value, best[0] != best[0]
                are_numbers = not is_nan and not had_nan
                is_level = (is_nan and had_nan) or (are_numbers and value == best[0])
                is_above = (is_nan and not had_nan) or (are_numbers and value > best[0])
                wins = is_above or (is_level and k < place[0])
                if wins:
                    best[0], place[0] = value, k
            Y[y, t] = place[0]

    return argmax, lambda x: x.reshape(rows, -1, 128).argmax(1)


def few_threads(rows: int) -> Case:
    """Only many loads of each thread at once can hide the latency."""

    @T.prim_func
    def columns(X: T.Tensor((rows, WIDTH), SINGLE), Y: T.Tensor((16, WIDTH), SINGLE)):
        with T.Kernel(WIDTH // 256, 16, threads=256) as (x, y):
            j = x * 256 + T.get_thread_binding()
            total = T.alloc_var(SINGLE, 0)
            for k in T.serial(rows // 16):
                total += X[k * 16 + y, j]
            Y[y, j] = total

    return columns, lambda x: x.reshape(-1, 16, WIDTH).sum(0)


def picked_registers(rows: int) -> Case:
    """An array that is read at a run-time index would live in memory."""

    @T.prim_func
    def pick(X: T.Tensor((rows, WIDTH), SINGLE), Y: T.Tensor((rows, WIDTH // 4), SINGLE)):
        with T.Kernel(rows, threads=WIDTH // 4) as y:
            t = T.get_thread_binding()
            four = T.alloc_local(4, SINGLE)
            for e in T.vectorized(4):
                four[e] = X[y, t * 4 + e]
            Y[y, t] = four[t % 4]

    return pick, lambda x: x[:, np.arange(0, WIDTH, 4) + np.arange(WIDTH // 4) % 4]


def butterflies(rows: int) -> Case:
    """Each stage divides by a power of two. This is Hadamard's transform of 16 points."""

    @T.prim_func
    def transform(X: T.Tensor((rows, WIDTH), SINGLE), Y: T.Tensor((rows, WIDTH), SINGLE)):
        with T.Kernel(rows, threads=256) as y:
            line = T.alloc_shared(WIDTH, SINGLE)
            T.copy(X[y, :], line)
            for stage in T.serial(4):
                half = 1 << stage
                for i in T.Parallel(WIDTH // 2):
                    at = i // half * 2 * half + i % half
                    a, b = line[at], line[at + half]
                    line[at], line[at + half] = a + b, a - b
            T.copy(line, Y[y, :])

    signs = [[(-1) ** (i & j).bit_count() for i in range(16)] for j in range(16)]
    return transform, lambda x: (x.reshape(-1, 16) @ np.array(signs, SINGLE)).reshape(x.shape)


def short_scans(rows: int) -> Case:
    """Shuffles do most of a scan."""

    @T.prim_func
    def running_sums(X: T.Tensor((rows * 4, 256), "int32"), Y: T.Tensor((rows * 4, 256), "int32")):
        with T.Kernel(rows * 4, threads=256) as y:
            line = T.alloc_shared(256, "int32")
            T.copy(X[y, :], line)
            T.cumsum(line)
            T.copy(line, Y[y, :])

    return running_sums, lambda x: x.cumsum(1)


def through_a_pointer(rows: int) -> Case:
    """No variant knows how such a tensor is aligned."""

    @T.prim_func
    def negate(X: T.Tensor((rows, WIDTH), HALF), Y: T.Tensor((rows, WIDTH), HALF)):
        with T.Kernel(rows // 2, threads=128) as y:
            pair = T.make_tensor(T.address_of(X[y * 2, 0]), (2, WIDTH), HALF)
            for i, j in T.Parallel(2, WIDTH):
                Y[y * 2 + i, j] = -pair[i, j]

    return negate, lambda x: -x


def few_blocks(rows: int) -> Case:
    """One warp to a block, and too few blocks to fill the SMs."""
    length = rows * WIDTH // 128

    @T.prim_func
    def totals(X: T.Tensor((128, length), HALF), Y: T.Tensor((128,), SINGLE)):
        with T.Kernel(128, threads=32) as y:
            held, total = T.alloc_fragment(2048, SINGLE), T.alloc_fragment(1, SINGLE)
            T.clear(total)
            for k in T.serial(length // 2048):
                T.copy(X[y, k * 2048], held)
                T.reduce_sum(held, total, dim=0, clear=False)
            if T.get_thread_binding() == 0:
                Y[y] = total[0]

    return totals, lambda x: x.sum(1, SINGLE)


def widening(rows: int) -> Case:
    """A vector of bytes would make four vectors to store, each of which fills parts of sectors."""

    @T.prim_func
    def widen(X: T.Tensor((rows, WIDTH), "int8"), Y: T.Tensor((rows, WIDTH), SINGLE)):
        with T.Kernel(rows // 2, threads=128) as y:
            held = T.alloc_fragment((2, WIDTH), SINGLE)
            T.copy(X[y * 2, 0], held)
            T.copy(held, Y[y * 2, 0])

    return widen, lambda x: x.astype(SINGLE)


def guarded_sums(rows: int) -> Case:
    """The assembler would store these vectors word by word."""

    @T.prim_func
    def add_pairs(X: T.Tensor((rows * 8, 2, 128), HALF), Y: T.Tensor((rows * 8, 128), HALF)):
        with T.Kernel(T.ceildiv(rows * 8, 24), threads=128) as y:
            part, total = (T.alloc_fragment((24, 128), SINGLE) for _ in range(2))
            T.clear(total)
            for k in T.serial(2):
                T.copy(X[y * 24 : y * 24 + 24, k, :], part)
                for i, j in T.Parallel(24, 128):
                    total[i, j] += part[i, j]
            T.copy(total, Y[y * 24, 0])

    return add_pairs, lambda x: x.sum(1, SINGLE)


def rows_from_a_table(rows: int) -> Case:
    """All lanes of a vector look up the same row, which the program finds by a quotient."""

    @T.prim_func
    def gather(
        X: T.Tensor((rows, WIDTH), HALF),
        Turns: T.Tensor((rows // 64,), "int32"),
        Y: T.Tensor((rows, WIDTH), HALF),
    ):
        with T.Kernel(rows // 2, threads=128) as y:
            for i, j in T.Parallel(2, WIDTH):
                page = (y * 2 + i) // 64
                line = y * 2 + i - page * 64
                turned = page * 64 + (line + Turns[page]) % 64
                if line < 48:
                    Y[y * 2 + i, j] = X[turned, j]
                else:
                    Y[y * 2 + i, j] = -X[turned, j]

    def meaning(x: np.ndarray, turns: np.ndarray) -> np.ndarray:
        page, line = np.divmod(np.arange(rows), 64)
        return x[page * 64 + (line + turns[page]) % 64] * np.where(line < 48, 1, -1)[:, None]

    return gather, meaning


def two_teams(rows: int) -> Case:
    """Half of the threads have a barrier of their own, and an SM has only so many."""

    @T.prim_func
    def mirror(X: T.Tensor((rows * 4, 512), SINGLE), Y: T.Tensor((rows * 4, 512), SINGLE)):
        with T.Kernel(rows * 4, threads=128) as y:
            line, mirrored = (T.alloc_shared(512, SINGLE) for _ in range(2))
            if T.get_thread_binding() < 64:
                T.copy(X[y, :], line)
                for j in T.Parallel(512):
                    mirrored[j] = line[511 - j]
            T.copy(mirrored, Y[y, :])

    return mirror, lambda x: x[:, ::-1].copy()


def large_tiles(rows: int) -> Case:
    """A tile is too large to pass through registers at once."""

    @T.prim_func
    def flip(X: T.Tensor((rows, WIDTH), SINGLE), Y: T.Tensor((rows, WIDTH), SINGLE)):
        with T.Kernel(rows // 4, threads=128) as y:
            tile = T.alloc_shared((4, WIDTH), SINGLE)
            T.copy(X[y * 4, 0], tile)
            for i, j in T.grid(4, WIDTH // 128):
                column = j * 128 + T.get_thread_binding()
                Y[y * 4 + i, column] = tile[3 - i, column]

    return flip, lambda x: x.reshape(-1, 4, WIDTH)[:, ::-1].reshape(x.shape)


def quantized(rows: int, narrow: str, largest: float) -> Case:
    """Scales each 128 elements by a power of two into a narrow float's range. Gives the bytes."""
    groups, per_byte = rows * WIDTH // 128, 8 // T.dtype(narrow).bits

    @T.prim_func
    def scale(X: T.Tensor((groups, 128), HALF), Y: T.Tensor((groups, 128 // per_byte), "uint8")):
        with T.Kernel(groups // 32, threads=128) as y:
            out = T.view(Y, (groups, 128), narrow)
            held, peak = T.alloc_fragment((32, 128), HALF), T.alloc_fragment(32, SINGLE)
            T.copy(X[y * 32, 0], held)
            T.reduce_absmax(held, peak, dim=1)
            for i, j in T.Parallel(32, 128):
                factor = T.if_then_else(peak[i] < 3, largest / 4, largest / 8)
                out[y * 32 + i, j] = T.float32(held[i, j]) * factor

    def meaning(x: np.ndarray) -> np.ndarray:
        factors = np.where(np.abs(x).max(1, keepdims=True) < 3, largest / 4, largest / 8)
        codes = (x * factors).astype(getattr(ml_dtypes, narrow)).view("uint8")
        return codes if per_byte == 1 else codes[:, ::2] | codes[:, 1::2] << 4

    return scale, meaning


def to_8_bits(rows: int) -> Case:
    return quantized(rows, "float8_e4m3fn", 256.0)


def to_4_bits(rows: int) -> Case:
    return quantized(rows, "float4_e2m1fn", 4.0)


def warp_maxima(rows: int) -> Case:
    """One warp finds a row's four largest values, one after another."""

    @T.prim_func
    def largest(X: T.Tensor((rows, 256)), Y: T.Tensor((rows, 4))):
        with T.Kernel(rows, threads=32) as y:
            held, peak = T.alloc_fragment(256, SINGLE), T.alloc_fragment(1, SINGLE)
            T.copy(X[y, :], held)
            for k in T.unroll(4):
                T.reduce_max(held, peak, dim=0)
                Y[y, k] = peak[0]
                for j in T.Parallel(256):
                    held[j] = T.if_then_else(held[j] == peak[0], -T.infinity(SINGLE), held[j])

    return largest, lambda x: np.array([np.unique(row)[:-5:-1] for row in x])


def in_place(rows: int) -> Case:
    """A pipeline loads from the tensor that it stores to."""

    @T.prim_func
    def triple(X: T.Tensor((rows, WIDTH), HALF), Y: T.Tensor((rows, WIDTH), HALF)):
        with T.Kernel(rows // 4, threads=128) as y:
            staged, held = T.alloc_shared((4, 256), HALF), T.alloc_fragment((4, 256), SINGLE)
            T.copy(X[y * 4 : y * 4 + 4, :], Y[y * 4 : y * 4 + 4, :])
            for k in T.Pipelined(WIDTH // 256, num_stages=3):
                T.copy(Y[y * 4, k * 256], staged)
                for i, j in T.Parallel(4, 256):
                    held[i, j] = staged[i, j] * 3
                T.copy(held, Y[y * 4, k * 256])

    return triple, lambda x: x * 3


def mostly_idle(rows: int) -> Case:
    """A tile is much wider than its tensor."""

    @T.prim_func
    def gate(X: T.Tensor((rows * 64, 16), HALF), Y: T.Tensor((rows * 64, 8), HALF)):
        with T.Kernel(rows // 2, threads=128) as y:
            for i, j in T.Parallel(128, 256):
                if j < 8:
                    Y[y * 128 + i, j] = X[y * 128 + i, j] * X[y * 128 + i, j + 8]

    return gate, lambda x: x[:, :8] * x[:, 8:]


def windows(rows: int) -> Case:
    """A convolution's operand, each of whose rows takes divisions to find."""

    @T.prim_func
    def convolve(
        W: T.Tensor((64, 192), HALF), X: T.Tensor((64, rows * 8), HALF), Y: T.Tensor((64, rows * 8))
    ):
        with T.Kernel(rows // 8, threads=128) as x:
            weights, taps = (T.alloc_shared((64, 64), HALF) for _ in range(2))
            sums = T.alloc_fragment((64, 64), SINGLE)
            T.clear(sums)
            for k in T.Pipelined(3, num_stages=2):
                for i, j in T.Parallel(64, 64):
                    taps[i, j] = X[(k * 64 + i) // 3, x * 64 + j + (k * 64 + i) % 3 * 2]
                T.copy(W[0, k * 64], weights)
                T.gemm(weights, taps, sums)
            T.copy(sums, Y[0, x * 64])

    def meaning(w: np.ndarray, x: np.ndarray) -> np.ndarray:
        padded = np.pad(x.astype(SINGLE), ((0, 0), (0, 4)))
        return sum(w[:, t::3].astype(SINGLE) @ padded[:, 2 * t :][:, : rows * 8] for t in range(3))

    return convolve, meaning


def copied_twice(rows: int) -> Case:
    """The first copy of a tile is never used, and would keep the second from running ahead."""

    @T.prim_func
    def project(
        W: T.Tensor((WIDTH, 64), HALF), X: T.Tensor((rows, WIDTH), HALF), Y: T.Tensor((rows, 64))
    ):
        with T.Kernel(rows // 64, threads=128) as y:
            left, right = (T.alloc_shared((64, 64), HALF) for _ in range(2))
            sums = T.alloc_fragment((64, 64), SINGLE)
            T.clear(sums)
            for k in T.Pipelined(WIDTH // 64, num_stages=4):
                T.copy(X[y * 64, 0], left)
                T.copy(W[k * 64, 0], right)
                T.copy(X[y * 64, k * 64], left)
                T.gemm(left, right, sums)
            T.copy(sums, Y[y * 64, 0])

    return project, lambda w, x: x.astype(SINGLE) @ w.astype(SINGLE)


def quadrants(rows: int) -> Case:
    """A GEMM's operand is put together from four parts."""

    @T.prim_func
    def mix(X: T.Tensor((rows * 8, 64), HALF), Y: T.Tensor((rows * 8, 64))):
        with T.Kernel(rows // 8, threads=128) as y:
            staged, left = T.alloc_shared((64, 64), HALF), T.alloc_fragment((64, 64), HALF)
            sums = T.alloc_fragment((64, 64), SINGLE)
            T.copy(X[y * 64, 0], staged)
            for row, column in (0, 0), (0, 32), (32, 0), (32, 32):
                for i, j in T.Parallel(32, 32):
                    left[row + i, column + j] = staged[i, j] * ((row - column) // 32)
            T.gemm(left, staged, sums, clear_accum=True)
            T.copy(sums, Y[y * 64, 0])

    def meaning(x: np.ndarray) -> np.ndarray:
        tiles = x.astype(SINGLE).reshape(-1, 64, 64)
        part = tiles[:, :32, :32]
        return (np.block([[0 * part, -part], [part, 0 * part]]) @ tiles).reshape(x.shape)

    return mix, meaning


def too_many_sums(rows: int) -> Case:
    """An accumulator is larger than the registers, and most of it is never stored."""

    @T.prim_func
    def project(
        W: T.Tensor((16, 64), HALF), X: T.Tensor((rows * 8, 64), HALF), Y: T.Tensor((rows * 8, 16))
    ):
        with T.Kernel(rows // 16, threads=128) as y:
            left, right = T.alloc_shared((128, 64), HALF), T.alloc_shared((256, 64), HALF)
            sums = T.alloc_fragment((128, 256), SINGLE)
            T.copy(X[y * 128, 0], left)
            T.copy(W[0, 0], right)
            T.gemm(left, right, sums, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(128, 256):
                if j < 16:
                    Y[y * 128 + i, j] = sums[i, j]

    return project, lambda w, x: x.astype(SINGLE) @ w.astype(SINGLE).T


CASES = [
    mixed_rows,
    group_scales,
    sums_in_steps,
    passing_through,
    ragged_width,
    lengths_from_data,
    named_conditions,
    few_threads,
    picked_registers,
    butterflies,
    short_scans,
    through_a_pointer,
    few_blocks,
    widening,
    guarded_sums,
    rows_from_a_table,
    two_teams,
    large_tiles,
    to_8_bits,
    to_4_bits,
    warp_maxima,
    in_place,
    mostly_idle,
    windows,
    copied_twice,
    quadrants,
    too_many_sums,
]


def arguments(parameters: list[Any]) -> list[np.ndarray]:
    """Random inputs, and then a poisoned output."""
    dice = np.random.default_rng(0)
    *inputs, out = [(tuple(p.shape), str(p.dtype)) for p in parameters]
    made = [
        (dice.integers(0, 65, shape) if "int" in kind else dice.standard_normal(shape)).astype(kind)
        for shape, kind in inputs
    ]
    return [*made, np.full(out[0], 127 if "int" in out[1] else np.nan, out[1])]
