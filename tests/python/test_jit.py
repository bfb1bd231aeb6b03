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


def test_a_constant_that_no_input_has_is_given_by_name(target):
    @tw.jit(target=target)
    def spread(x):
        n = T.const("n")
        x: T.Tensor((n // 2,), "int32")
        step = T.const("step")
        y = T.empty((n,), "int32")
        with T.Kernel(n) as i:
            y[i] = x[i // 2] + i * step
        return y

    x = np.array([10, 20], "int32")
    assert spread.compile(n=4, step=1)(x).tolist() == [10, 11, 22, 23]
    for step in 2, 3, 2:
        assert spread(x, step=step, n=4).tolist() == [10, 10 + step, 20 + 2 * step, 20 + 3 * step]
    with pytest.raises(tw.CompileError, match=r"'step' must be a size .* or be given by name"):
        spread(x, n=4)
    with pytest.raises(TypeError, match="unexpected keyword argument 'm'"):
        spread(x, n=4, step=1, m=2)


def test_an_eager_function_takes_any_number_of_constants(target):
    @tw.jit(target=target)
    def shifted(x: T.Tensor((1,), "int32"), *terms, **factors):
        with T.Kernel(1, threads=1):
            x[0] = (x[0] + sum(terms)) * factors.get("gain", 1)

    x = np.zeros(1, "int32")
    for terms, factors in [((1, 2), {}), ((1, 3), {"gain": 2, "other": "a"})] * 2 + [((), {})]:
        expected = (x[0] + sum(terms)) * factors.get("gain", 1)
        shifted(x, *terms, **factors)
        assert x[0] == expected


def test_a_prim_func_returns_what_it_allocates(target):
    @T.prim_func
    def doubled(x: T.Tensor((2,), "int32")):
        y = T.empty((2,), "int32")
        with T.Kernel(2) as i:
            y[i] = x[i] * 2
        return y

    assert tw.JITKernel(doubled, target=target)(np.array([1, 2], "int32")).tolist() == [2, 4]


@tw.jit(out_idx=-1, target="cpu")
def make_sum(size, term=1):
    n = T.dynamic("n")

    @T.prim_func
    def add(x: T.Tensor((n, size), "int32"), gain: T.int32, y: T.Tensor((n,), "int64")):
        with T.Kernel(n) as i:
            y[i] = x[i, 0] * gain + term
            if term < 0:
                T.call_extern("handle", "absent")

    return add


def test_a_program_describes_itself():
    program = make_sum.get_tir(3)
    assert [(p.name, p.dtype) for p in program.params] == [
        ("x", "handle"),
        ("gain", "int32"),
        ("y", "handle"),
    ]
    x, gain, y = map(program.buffer_map.get, program.params)
    assert (x.name, str(x.shape), gain, y.dtype) == ("x", "[n, 3]", None, "int64")
    assert program.script() == str(program.body) and "y[i] =" in program.script()
    tagged = program.with_attr("tag", 1).without_attr("global_symbol")
    assert (program.attrs, tagged.attrs) == ({"global_symbol": "add"}, {"tag": 1})
    assert (make_sum.out_idx, make_sum.target, make_sum.mode) == (-1, "cpu", "lazy")


def test_a_kernel_shows_its_source(capsys, tmp_path):
    kernel = make_sum(3)
    kernel.print_source_code(file=tmp_path / "new/kernel.c")
    source = kernel.get_kernel_source()
    assert capsys.readouterr().out == source + "\n" and "add" in source
    assert (tmp_path / "new/kernel.c").read_text() == kernel.kernel_source == source
    assert kernel.target.kind.name == "cpu"
    with pytest.raises(ValueError, match="which must be 'kernel', 'host' or 'both', not 'ptx'"):
        kernel.show_source("ptx")


def test_many_kernels_are_compiled_at_once():
    configs, x = [(1, 5), {"size": 1, "term": -1}, {"size": 1}], np.ones((1, 1), "int32")
    with pytest.raises(tw.CompileError, match="'absent' is CUDA source"):
        make_sum.par_compile(configs)
    with pytest.warns(UserWarning, match="a program was not compiled"):
        kernels = make_sum.par_compile(configs, num_workers=2, ignore_error=True)
    assert [kernel and kernel(x, 2)[0] for kernel in kernels] == [7, None, 3]
