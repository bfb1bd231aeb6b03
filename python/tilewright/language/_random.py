"""Random numbers: Philox 4x32 with ten rounds, counted as cuRAND counts it."""

import math
from typing import Any

from tilewright._errors import CompileError
from tilewright.language import _math, _trace
from tilewright.language._buffers import Buffer
from tilewright.language._dtypes import float32, float64, uint32, uint64
from tilewright.language._functions import macro
from tilewright.language._loops import unroll
from tilewright.language._storage import alloc_local
from tilewright.language._values import Expr, Scalar

_GENERATORS = ("curandStatePhilox4_32_10_t", "curandStateMRG32k3a_t", "curandStateXORWOW_t")
_SEED, _SEQUENCE, _DRAWN = range(3)


@macro
def _refill(state: Any, words: Any) -> None:
    counter = state[_DRAWN] >> 2
    words[0], words[1] = uint32(counter), uint32(counter >> 32)
    words[2], words[3] = uint32(state[_SEQUENCE]), uint32(state[_SEQUENCE] >> 32)
    for turn in unroll(10):
        a, b = uint64(words[0]) * 0xD2511F53, uint64(words[2]) * 0xCD9E8D57
        low = uint32(state[_SEED]) + uint32(turn) * uint32(0x9E3779B9)
        high = uint32(state[_SEED] >> 32) + uint32(turn) * uint32(0xBB67AE85)
        words[0], words[2] = uint32(b >> 32) ^ words[1] ^ low, uint32(a >> 32) ^ words[3] ^ high
        words[1], words[3] = uint32(b), uint32(a)


@macro
def _draw(state: Any, words: Any) -> Any:
    place = uint32(state[_DRAWN]) & 3
    word = (
        (words[0] if place == 0 else words[1])
        if place < 2
        else words[2]
        if place == 2
        else words[3]
    )
    state[_DRAWN] += 1
    if place == 3:
        _refill(state, words)
    return word


def rng_init(
    seed: Scalar, seq: Scalar | None = None, off: Scalar = 0, generator: str = _GENERATORS[0]
) -> None:
    """Starts each thread's stream at the number `off` of a sequence; by default its own."""
    if generator not in _GENERATORS:
        raise CompileError(f"unknown generator {generator!r}; the known ones are {_GENERATORS}")
    trace = _trace.current()
    thread, block = Expr(trace.builder.thread()), uint64(0)
    for index, count in zip(trace.block_indices[::-1], trace.block_counts[::-1], strict=True):
        block = block * uint64(Expr(count)) + uint64(Expr(index))
    own = block * math.prod(trace.thread_counts) + thread
    trace.target_name = "random"
    state, words = alloc_local(3, uint64), alloc_local(4, uint32)
    trace.random = state._buffer, words._buffer
    state[_SEED], state[_SEQUENCE], state[_DRAWN] = seed, own if seq is None else seq, off
    _refill(state, words)


def rng_rand() -> Expr:
    """The thread's next 32 random bits."""
    stream = _trace.current().random
    if stream is None:
        raise CompileError("random numbers need a T.rng_init earlier in the kernel")
    word: Expr = _draw(*map(Buffer, stream))
    return word


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Expr:
    """The thread's next random float of so many bits: "uniform" in (0, 1], or "normal"."""
    if bit not in (32, 64) or dist not in ("uniform", "normal"):
        raise CompileError(
            f"a random float is uniform or normal, of 32 or 64 bits, not {dist}, {bit}"
        )
    if dist == "normal":
        radius = _math.sqrt(_math.log(rng_rand_float(bit)) * -2)
        return radius * _math.sin(rng_rand_float(bit) * math.tau)
    if bit == 32:
        return float32(rng_rand()) * 2.0**-32 + 2.0**-33
    return float64((uint64(rng_rand()) << 21 ^ rng_rand()) + 1) * 2.0**-53
