"""Small loop nests, each with its meaning in NumPy. Few tiles divide their sizes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

M, N, K = 13, 10, 7

cpu_and_simulator = pytest.mark.parametrize(
    "target", ["cpu", "sim", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def integers(*shape, dtype="float32"):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def check(kernel, arguments, expected, start=np.nan):
    """Of a kernel whose last parameter is its result, which holds `start` at first."""
    result = np.full(expected.shape, start, expected.dtype)
    kernel(*arguments, result)
    np.testing.assert_array_equal(result, expected)


@dataclass
class Nest:
    """`meaning` takes the inputs; or, if there are none, the tensor that is updated."""

    program: object
    shapes: list
    meaning: Callable

    def schedule(self, commands=""):
        return eval(f"s.{commands}".rstrip("."), {"s": tw.loops.Schedule(self.program)})

    def check(self, kernel):
        *inputs, start = (integers(*shape) for shape in self.shapes)
        if inputs:
            check(kernel, inputs, self.meaning(*inputs))
        else:
            check(kernel, [], self.meaning(start.copy()), start)


def nest(meaning):
    def traced(function):
        shapes = [[int(str(n)) for n in t._shape] for t in function.__annotations__.values()]
        return Nest(T.prim_func(function), shapes, meaning)

    return traced


def outline(schedule):
    """The printed loops and statements on one line, as in 'parallel i(j(S0) S1)'."""
    text, depth = "", 0
    for line in str(schedule).splitlines():
        indent = (len(line) - len(line.lstrip())) // 2
        text += "(" if indent > depth else ")" * (depth - indent) + " "
        text += line.strip().partition(" in [")[0].partition(":")[0].replace("for ", "")
        depth = indent
    return text.strip() + ")" * depth


@nest(np.matmul)
def matmul(A: T.Tensor((M, K)), B: T.Tensor((K, N)), C: T.Tensor((M, N))):
    for i, j in T.grid(M, N):
        C[i, j] = 0
        for k in T.serial(K):
            C[i, j] += A[i, k] * B[k, j]


@nest(lambda a: 2 * a.T)
def transpose(A: T.Tensor((M, N)), B: T.Tensor((N, M))):
    for i, j in T.grid(M, N):
        B[j, i] = 2 * A[i, j]


@nest(lambda a: (rows := a[:, :-1] + a[:, 1:])[:-2] - rows[2:])
def blur(A: T.Tensor((M + 2, N + 1)), B: T.Tensor((M, N))):
    rows = T.alloc_global((M + 2, N), "float32")
    for y, x in T.grid(M + 2, N):
        rows[y, x] = A[y, x] + A[y, x + 1]
    for i, j in T.grid(M, N):
        B[i, j] = rows[i, j] - rows[i + 2, j]


@nest(lambda a: np.stack([a.sum(1), a.max(1), a.min(1)]))
def statistics(A: T.Tensor((M, N)), B: T.Tensor((3, M))):
    for i in T.serial(M):
        B[0, i] = 0
        B[1, i] = -100
        B[2, i] = 100
        for j in T.serial(N):
            B[0, i] += A[i, j]
            B[1, i] = T.max(B[1, i], A[i, j])
            B[2, i] = T.min(A[i, j], B[2, i])


@nest(lambda a: a - a.sum(1, keepdims=True))
def centre(A: T.Tensor((M, N)), B: T.Tensor((M, N))):
    total = T.alloc_local(1, "float32")
    for i in T.serial(M):
        total[0] = 0
        for k in T.serial(N):
            total[0] += A[i, k]
        for j in T.serial(N):
            B[i, j] = A[i, j] - total[0]


@nest(lambda a: np.tril(a @ a.T))
def triangle(A: T.Tensor((M, K)), C: T.Tensor((M, M))):
    for y, x in T.grid(M, M):
        C[y, x] = 0
    for i in T.serial(M):
        for j, k in T.grid(i + 1, K):
            C[i, j] += A[i, k] * A[j, k]


def _swept(a):
    for i in range(1, M):
        for j in range(1, N - 1):
            a[i, j] = a[i - 1, j + 1] - a[i, j - 1]
    return a


@nest(_swept)
def sweep(A: T.Tensor((M, N))):
    for i in T.serial(1, M):
        for j in T.serial(1, N - 1):
            A[i, j] = A[i - 1, j + 1] - A[i, j - 1]


@nest(lambda a: a[::-1] + 1)
def mirror(A: T.Tensor((N,))):
    kept = T.alloc_global((N,), "float32")
    for i in T.serial(N):
        kept[i] = A[i] + 1
    for j in T.serial(N):
        A[j] = kept[N - 1 - j]
