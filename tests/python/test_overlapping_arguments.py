"""A tensor that is written may share memory with an input, which is then read as it was."""

import numpy as np
import pytest
from exported import BAD_ARGUMENT, Failure, Library
from host_kernels import run_python

import tilewright as tw
import tilewright.language as T

N = 1024


def gathering(source_of, how="loop"):
    step = T.dynamic("step")

    @T.prim_func
    def gather(
        X: T.StridedTensor((N,), (step,), T.int32), Y: T.StridedTensor((N,), (step,), T.int32)
    ):
        with T.Kernel(N // 128, threads=128) as b:
            if how == "threads":
                at = b * 128 + T.get_thread_binding()
                Y[at] = X[source_of(at, X)] + 1
            else:
                for i in T.Parallel(128):
                    Y[b * 128 + i] = X[source_of(b * 128 + i, X)] + 1

    return gather


@T.prim_func
def from_starts(X: T.Tensor(N, "int32"), starts: T.Tensor(8, "int32"), Y: T.Tensor(N, "int32")):
    with T.Kernel(8) as b:
        tile = T.alloc_fragment((128,), T.int32)
        T.copy(X[starts[b]], tile)
        T.cumsum(tile)
        T.copy(tile, Y[starts[b]])


def itself(i, x):
    return i


def mirrored(i, x):
    return N - 1 - i


@pytest.mark.parametrize("how", ["loop", "threads"])
@pytest.mark.parametrize("shift", [0, 5])
@pytest.mark.parametrize("source_of", [itself, mirrored, lambda i, x: i ^ 33, lambda i, x: x[i]])
def test_an_output_over_an_input_gets_what_another_would(target, source_of, shift, how):
    memory = np.random.default_rng(0).integers(0, N, N + shift, "int32")
    x, y = memory[:N], memory[shift:]
    expected = x[source_of(np.arange(N), x)] + 1
    tw.compile(gathering(source_of, how), target=target)(x, y)
    np.testing.assert_array_equal(y, expected)


def test_only_an_endangered_input_is_copied(mock_driver):
    lines = run_python(
        """
        from test_overlapping_arguments import *
        x, pairs = np.zeros(N, "int32"), np.zeros((N, 2), "int32")
        tw.compile(gathering(itself), target="cuda")(x, x)
        tw.compile(gathering(itself, "threads"), target="cuda")(x, x)
        tw.compile(from_starts, target="cuda")(x, np.zeros(8, "int32"), x)
        tw.compile(gathering(mirrored), target="cuda")(pairs[:, 0], pairs[:, 1])
        print("copy from here on")
        tw.compile(gathering(mirrored), target="cuda")(x, x)
        """,
        **mock_driver,
    )
    assert [line for line in lines if "copy" in line] == ["copy from here on", "copy 4096"]


def test_atomic_updates_that_meet_add_what_the_input_held(target):
    @T.prim_func
    def program(X: T.Tensor(8, "int32"), at: T.Tensor(N, "int32"), Y: T.Tensor(8, "int32")):
        with T.Kernel(N) as b:
            for _ in T.Parallel(1):
                T.atomic_add(Y[at[b]], X[at[b]])

    x, at = (np.random.default_rng(0).integers(1, 8, size, "int32") for size in (8, N))
    expected = x * (1 + np.bincount(at))
    tw.compile(program, target=target)(x, at, x)
    np.testing.assert_array_equal(x, expected)


def test_a_vector_loop_reads_what_the_input_held(target):
    @T.prim_func
    def program(X: T.Tensor((64,), T.int32), Y: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=1):
            for i in T.vectorized(64):
                Y[i] = X[i]

    x = np.random.default_rng(0).integers(0, N, 65, "int32")
    expected = x[:-1].copy()
    tw.compile(program, target=target)(x[:-1], x[1:])
    np.testing.assert_array_equal(x[1:], expected)


def test_outputs_that_would_race_are_refused_untouched():
    @T.prim_func
    def both_ways(X: T.Tensor((N,), T.int32), Y: T.Tensor((N,), T.int32)):
        with T.Kernel(N) as b:
            X[b] = b
            Y[N - 1 - b] = b

    x = np.full(N, -1, "int32")
    with pytest.raises(ValueError, match="'X' overlaps 'Y', and threads would race"):
        tw.compile(both_ways, target="cpu")(x, x)
    assert (x == -1).all()


def test_an_exported_kernel_refuses_an_overlap_that_would_race(tmp_path):
    kernels = {"same": gathering(itself), "mirror": gathering(mirrored)}
    library = Library(tw.build_library(tmp_path / "gathers", kernels, targets="cpu").library)
    pairs = np.random.default_rng(0).integers(0, N, (N, 2), "int32")
    first, expected = pairs[:, 0], pairs[:, 0] + 1
    library("same", first, first)
    library("mirror", first, pairs[:, 1])
    with pytest.raises(Failure, match="'Y' overlaps 'X', and threads would race") as caught:
        library("mirror", first, first)
    assert caught.value.args[0] == BAD_ARGUMENT
    np.testing.assert_array_equal(pairs.T, [expected, expected[::-1] + 1])
