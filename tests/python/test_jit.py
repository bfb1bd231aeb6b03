from __future__ import annotations

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

X = np.arange(100, dtype="float32")


def make_affine(target=None, dtype=T.float32):
    @tw.jit(target=target)
    def affine(x, gain: T.float32 = 2.0, offset=0, tile: int = 64):
        n = T.const("n")
        x: T.Tensor((n,), dtype)
        y = T.empty((n,), "float32")
        with T.Kernel(T.ceildiv(n, tile)) as (b,):
            for i in T.Parallel(tile):
                y[b * tile + i] = x[b * tile + i] * gain + offset
        return y

    return affine


def test_eager_calls_however_they_are_written(target):
    affine = make_affine(target)
    for _ in range(2):
        np.testing.assert_array_equal(affine(X), X * 2)
        np.testing.assert_array_equal(affine(X[:7]), X[:7] * 2)
        np.testing.assert_array_equal(affine(X, 3, 1), X * 3 + 1)
        np.testing.assert_array_equal(affine(X, 4, 2), X * 4 + 2)
        np.testing.assert_array_equal(affine(offset=2, gain=5, x=X), X * 5 + 2)
        np.testing.assert_array_equal(affine(gain=2, offset=5, x=X), X * 2 + 5)


def test_a_warm_call_runs_no_python_of_the_dispatcher():
    affine = make_affine()
    affine(X, tile=1024)
    affine._call_slowly = None
    np.testing.assert_array_equal(affine(X, tile=int("1024")), X * 2)


def test_eager_compile_takes_sizes_as_keywords():
    affine = make_affine()
    kernel = affine.compile(n=100)
    assert kernel is affine.compile(X)
    np.testing.assert_array_equal(kernel(X, 3), X * 3)
    assert "affine" in affine.get_kernel_source(n=100)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda f: f(), "argument 'x' is missing"),
        (lambda f: f(3), "argument 'x' must be a tensor, not int"),
        (lambda f: f(X, size=3), "unexpected keyword argument 'size'"),
        (lambda f: f(X, offset=X), "'offset' has no tensor or dtype annotation"),
        (lambda f: f.compile(), "'n' needs either the tensor 'x' or a keyword"),
    ],
)
def test_a_bad_eager_call(call, text):
    with pytest.raises(TypeError, match=text):
        call(make_affine())


def test_outputs_come_in_the_order_of_the_return():
    n = T.dynamic("n")

    @tw.jit
    def split(x: T.Tensor[(n,), T.float32]):
        low = T.empty(n, dtype=T.int32)
        high = T.empty((n,), T.float64)
        with T.Kernel(n, threads=1) as i:
            low[i] = x[i] - 1
            high[i] = 0.1
        return high, low

    high, low = split(X)
    np.testing.assert_array_equal(high, np.full(100, 0.1))
    np.testing.assert_array_equal(low, X - 1)


def test_lazy_kernels_are_remembered_by_value_and_type():
    @tw.jit(out_idx=[0])
    def filled(value, shape=(4,)):
        @T.prim_func
        def main(A: T.Tensor(shape, "float32")):
            with T.Kernel(1):
                T.fill(A, value)

        return main

    for _ in range(2):
        kernels = [filled(value) for value in (1, 1.0, True, 0.0, -0.0)]
        assert len(set(map(id, kernels))) == 5
        assert kernels[0] is filled(value=1) is filled(1, (4,))
    assert filled(1, [2, 2]) is filled(1, [2, 2])
    assert np.signbit(filled(-0.0)()).all()
    np.testing.assert_array_equal(filled(3, [2, 2])(), np.full((2, 2), 3))


def test_pass_configs_reach_the_compiler():
    from host_kernels import matmul

    program = matmul.get_tir(M=256, N=256, K=256)

    def lowered(configs):
        return tw.compile(program, target="sim", pass_configs=configs)._lowered()

    assert "wgmma" in lowered({tw.PassConfigKey.TL_DISABLE_WGMMA: False})
    assert "wgmma" not in lowered({tw.PassConfigKey.TL_DISABLE_WGMMA: True})
    assert "tma_load" not in lowered({"tl.disable_tma_lower": True})


@pytest.mark.parametrize(
    "flags",
    [
        ["-I", "my -dir", "-D", "N=1 + 2"],
        ["-Imy dir", "-O3 -DN=1 + 2"],
        "-I 'my dir' -O3 --define-macro='N=1 + 2'",
    ],
)
def test_flags_may_have_spaces(flags):
    kernel = tw.compile(make_affine().get_tir(X), compile_flags=flags)
    folder, macro = kernel._options.foreign_flags
    assert folder in ("--include-path=my dir", "--include-path=my -dir")
    assert macro == "--define-macro=N=1 + 2"
