import contextlib
import itertools
import subprocess
import sys
import types

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from tilewright.profiler import _clocks, do_bench
from tilewright.utils.tensor import get_tensor_supply, torch_assert_close

Supply = tw.TensorSupplyType


@tw.jit(out_idx=[-1], target="cpu")
def doubling(n, dtype="float32"):
    @T.prim_func
    def main(x: T.Tensor((n,), dtype), y: T.Tensor((n,), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(n):
                y[i] = x[i] + x[i]

    return main


@tw.jit(target="cpu")
def scale_rows(x, gain: T.float32):
    rows = T.dynamic("rows")
    x: T.StridedTensor((rows * 2, 4), (8, 1), T.float32)
    with T.Kernel(rows * 2) as b:
        for i in T.Parallel(4):
            x[b, i] *= gain


def floats(tensor):
    return np.asarray(tensor.float().cpu() if hasattr(tensor, "float") else tensor, "float32")


@pytest.fixture(params=["numpy", "torch"])
def library(request, monkeypatch):
    """The library that made-up tensors on the host belong to."""
    monkeypatch.setenv("TILEWRIGHT_TARGET", "cpu")
    module = pytest.importorskip(request.param)
    if request.param == "numpy":
        monkeypatch.delitem(sys.modules, "torch", raising=False)
    return module


@pytest.fixture
def scripted_times(monkeypatch):
    """Makes the n-th timed call take n milliseconds."""
    ticks = itertools.count(1)
    monkeypatch.setattr(_clocks.HostClock, "measure", lambda _, n: [next(ticks) for _ in range(n)])


def test_importing_leaves_the_host_tools_for_later():
    code = "import sys, tilewright as tw; print(*sys.modules); tw.autotune, tw.utils.tensor"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    heavy = {"numpy", "torch", "tqdm", "pytest", "tilewright.profiler", "tilewright.compat"}
    assert not heavy & set(done.stdout.split())


def test_params_describe_inputs_and_outputs():
    x, y = doubling(24, "uint8").params
    assert (x.dtype, x.shape, y.shape) == ("uint8", [24], [24])
    assert x.is_unsigned() and not (x.is_scalar() or x.is_float8() or x.is_boolean())
    tensor, gain = scale_rows.compile().params
    assert "rows" in str(tensor.shape[0]) and tensor.shape[1] == 4
    assert gain.is_scalar() and gain.dtype.bits == 32


def test_an_untuned_kernel_has_no_config():
    kernel = doubling(24)
    assert (kernel.config, kernel.latency, kernel.ref_latency) == (None, None, None)


@pytest.mark.parametrize(
    ("kind", "dtype", "values"),
    [
        (Supply.Integer, "float16", {-2, -1, 0, 1, 2}),
        (Supply.Integer, "uint32", {0, 1, 2}),
        (Supply.Auto, "int8", {-2, -1, 0, 1, 2}),
        (Supply.Auto, "float8_e4m3fn", {-2, -1, 0, 1, 2}),
        (Supply.Randn, "bool", {0, 1}),
        (Supply.Zero, "float32", {0}),
        (Supply.One, "bfloat16", {1}),
    ],
)
def test_whole_supplies(library, kind, dtype, values):
    tensor = get_tensor_supply(kind)(type(doubling(24).params[0])(dtype, [50, 40]))
    assert type(tensor).__module__ == library.__name__
    assert (T.dtype(tensor.dtype), tuple(tensor.shape)) == (dtype, (50, 40))
    assert set(floats(tensor).flat) == values


@pytest.mark.parametrize(
    ("kind", "mean", "deviation"),
    [
        (Supply.Auto, 0, 0.577),
        (Supply.Uniform, 0, 0.577),
        (Supply.Normal, -1, 1),
        (Supply.Randn, 0, 1),
    ],
)
def test_real_supplies(library, kind, mean, deviation):
    values = floats(get_tensor_supply(kind)(doubling(40000, "bfloat16").params[0]))
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.05)


def test_anything_with_a_shape_and_a_dtype_is_supplied():
    tensor = get_tensor_supply(Supply.One)(types.SimpleNamespace(dtype="int8", shape=(2, 3)))
    assert (T.dtype(tensor.dtype), tensor.tolist()) == ("int8", [[1] * 3] * 2)


def test_what_cannot_be_supplied_is_named():
    tensor, gain = scale_rows.compile().params
    with pytest.raises(ValueError, match="'x' has the dynamic shape"):
        get_tensor_supply()(tensor)
    with pytest.raises(ValueError, match="'gain', which is a scalar"):
        get_tensor_supply()(gain)
    with pytest.raises(ValueError, match="without a value for 'rows', 'gain'"):
        scale_rows.compile().get_profiler().do_bench()
    with pytest.raises(TypeError, match="must be a TensorSupplyType, not 'Auto'"):
        doubling(24).get_profiler("Auto")


def test_constraints_give_sizes_and_scalars(library):
    seen = []
    sizes = {"rows": 3, "gain": 0.5}
    profiler = scale_rows.compile().get_profiler()

    def run(x, gain):
        profiler.func(x, gain)
        seen.append((tuple(x.shape), gain))

    profiler.do_bench(run, 0, 0, dynamic_symbolic_constraints=sizes, cache_size=0)
    assert set(seen) == {((6, 4), 0.5)}


def test_assert_allclose(library):
    profiler = doubling(300).get_profiler()
    profiler.assert_allclose(lambda x: x * 2)
    with pytest.raises(AssertionError, match="elements differ"):
        profiler.assert_allclose(lambda x: x * 3)
    with pytest.raises(AssertionError, match="has 1 results, but the reference has 2"):
        profiler.assert_allclose(lambda x: (x, x))
    with pytest.raises(AssertionError, match="nothing to compare"):
        profiler.assert_allclose(lambda x: [None])


def test_a_kernel_that_works_in_place_is_compared_by_what_it_writes():
    def reference(x, gain):
        x *= gain

    x = np.ones((6, 8), "float32")[:, :4]
    profiler = scale_rows.compile().get_profiler()
    profiler.assert_allclose(reference, [x, 3.0])
    profiler.assert_allclose(lambda x, gain: x * gain, [x, 3.0])
    with pytest.raises(AssertionError, match="24 of 24 elements differ"):
        profiler.assert_allclose(lambda x, gain: None, [x, 3.0])
    assert (x == 1).all()


def test_a_share_of_the_elements_may_differ(library):
    a, b = library.zeros((10, 100)), library.zeros((10, 100))
    a[3, 7] = 1
    assert torch_assert_close(a, b)
    a[5, 0] = float("nan")
    with pytest.raises(AssertionError, match=r"2 of 1000 .* at \[3, 7\], LHS is 1.0 and RHS is 0"):
        torch_assert_close(a, b)
    assert torch_assert_close(a, a, max_mismatched_ratio=0)
    with pytest.raises(AssertionError, match="1 of 1000"):
        torch_assert_close(a, a, max_mismatched_ratio=0, equal_nan=False)
    with pytest.raises(AssertionError, match=r"has shape \(10, 100\), but RHS \(100,\)"):
        torch_assert_close(b, b[0])


def test_large_integers_are_told_apart(library):
    a = library.asarray([2**60])
    with pytest.raises(AssertionError, match="1 of 1"):
        torch_assert_close(a, a + 1, rtol=0, atol=0)


def test_counts_replace_budgets():
    calls = []
    latency = do_bench(
        lambda: calls.append(1), _n_warmup=3, _n_repeat=7, device="cpu", cache_size=1
    )
    assert len(calls) == 1 + 5 + 3 + 7
    assert isinstance(latency, float)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 9),
        ({"return_mode": "min"}, 7),
        ({"return_mode": "max"}, 11),
        ({"quantiles": [0.25]}, 8),
        ({"quantiles": [0.5, 0, 1]}, [9, 7, 11]),
        ({"early_stop_baseline": 2}, 3),
        ({"early_stop_baseline": 20, "backend": "cupti"}, 9),
    ],
)
def test_what_is_made_of_the_times(scripted_times, options, expected):
    assert (
        do_bench(int, _n_warmup=1, _n_repeat=5, device="cpu", cache_size=0, **options) == expected
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "nsight"}, "backend must be one of event, cupti, cudagraph"),
        ({"return_mode": "best"}, "return_mode must be one of min"),
        ({"rep": -1}, "rep must not be negative"),
        ({"quantiles": [50]}, "quantiles must be from 0 to 1"),
        ({"device": "tpu"}, "device must be 'cpu' or a CUDA device"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        do_bench(int, **options)


def test_a_trace_is_divided_at_the_clearing_kernel():
    clear = ("bitwise_not_kernel_cuda::{lambda(short)#1}", 80.0)
    trace = [("stray", 9.0), clear, ("a", 1.0), ("b", 2.0), clear, ("a", 1.5), clear]
    assert _clocks.split_trace(trace) == [3.0, 1.5, 0.0]


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["event", "cupti", "cudagraph"])
@pytest.mark.filterwarnings("error:CUPTI")
def test_gpu_backends(backend):
    pytest.importorskip("torch")
    profiler = tw.compile(doubling(4096).prim_func, out_idx=-1).get_profiler()
    assert profiler.run_once().is_cuda
    profiler.assert_allclose(lambda x: x * 2)
    assert profiler.do_bench(backend=backend, n_warmup=1, n_repeat=3) > 0


@pytest.mark.parametrize("dtype", ["float16", "uint8", "int64", "bool"])
def test_unwritten_elements_are_found_whatever_their_memory_held(library, dtype):
    def filling(count):
        @T.prim_func
        def main(y: T.Tensor(500, dtype)):
            with T.Kernel(1):
                for i in T.Parallel(count):
                    y[i] = 127  # As a byte, it is one of the poisons.

        return tw.compile(main, -1).get_profiler()

    filling(500).assert_allclose(lambda: np.full(500, 127).astype(dtype))
    with pytest.raises(AssertionError, match=r"1 of 500 .* never written, the first at \[499\]"):
        filling(499).assert_allclose(lambda: np.full(500, 127).astype(dtype))


@pytest.mark.parametrize(("error", "passes"), [(0.06, True), (0.5, False), (np.nan, False)])
def test_a_few_elements_may_be_only_slightly_wrong(library, error, passes):
    x = library.asarray(np.random.default_rng(0).uniform(0.9, 1, 1000).astype("float32"))
    errors = library.asarray(np.where(np.arange(1000) == 7, error, 0).astype("float32"))
    with contextlib.nullcontext() if passes else pytest.raises(AssertionError, match=r"at \[7\]"):
        doubling(1000).get_profiler().assert_allclose(lambda x: 2 * x + errors, [x])


def test_timing_leaves_the_given_tensors_as_they_were():
    x = np.ones((2, 8), "float32")
    profiler = scale_rows.compile().get_profiler()
    profiler.do_bench(input_tensors=[x[:, :4], 2.0], warmup=0, rep=0, cache_size=0)
    assert (x == 1).all()


def test_checks_of_ones_own_and_of_consistency():
    @T.prim_func
    def doubled(x: T.Tensor((4,), "float32"), y: T.Tensor((4,), "float32")):
        with T.Kernel(4) as i:
            y[i] = x[i] * 2

    profiler, x, seen = tw.compile(doubled, -1, target="cpu").get_profiler(), np.ones(4, "f"), []
    profiler.manual_assert_close(lambda x: x * 3, [x], lambda *both: seen.extend(both))
    assert [each[0].tolist() for each in seen] == [[2] * 4, [3] * 4]
    profiler.assert_consistent(2)

    class Drifting(tw.JITKernel):
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return super().__call__(x) + self.calls

    with pytest.raises(AssertionError, match="4 of 4"):
        Drifting(doubled, -1, target="cpu").get_profiler().assert_consistent(2)


def test_the_wall_clock_counts_calls_as_the_others_do():
    calls = []
    tw.profiler.do_bench(lambda: calls.append(1), 0, 0, 2, 3, None, "wall", device="cpu")
    assert len(calls) == 1 + 5 + 2 + 3
