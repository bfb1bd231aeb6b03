"""Arrays that are more than their bytes: masked ones, immutable ones, and those with streams."""

import numpy as np
import pytest
from host_kernels import run_python, scale

import tilewright as tw
import tilewright.language as T
from tilewright import ops
from tilewright import primitives as P


@pytest.fixture(scope="module")
def triple():
    kernel = tw.compile(scale(), out_idx=-1)
    return lambda x: kernel(x, 3)


def test_masked_elements_are_refused(triple):
    x = np.ma.masked_less(np.random.default_rng(0).random((2, 2, 2), np.float32), 0)
    np.testing.assert_array_equal(triple(x[0]), 3 * x.data[0])
    x[0, 1, 1] = np.ma.masked
    for name, call in [
        ("A", lambda: triple(x[0])),
        ("x", lambda: P.reduce(x[0, :, 1])),
        ("init", lambda: P.reduce(x.data[0, 0], init=x[0, 1, 1])),
        ("a", lambda: ops.matmul(x[:, None], x.data)),
        ("out", lambda: ops.softmax(x.data.copy(), out=x)),
    ]:
        with pytest.raises(TypeError, match=f"'{name}' has masked elements"):
            call()


@T.prim_func
def fill_at(address: T.ptr):
    with T.Kernel(1):
        T.fill(T.make_tensor(address, (2, 4)), 7)


def read_only_zeros(shape, dtype):
    array = np.zeros(shape, dtype)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
def test_an_immutable_array_is_never_written(library):
    zeros = read_only_zeros if library == "numpy" else pytest.importorskip(library).zeros
    x = zeros((2, 4), "float32")
    for write in (
        lambda: tw.compile(scale())(x + 1, 2, x),
        lambda: tw.compile(fill_at)(x),
        lambda: P.sort(x + 1, out=x),
    ):
        with pytest.raises(ValueError, match="is read-only"):
            write()
    assert not x.any()


def test_results_beside_jax_arrays_are_jax_arrays(triple):
    jnp = pytest.importorskip("jax.numpy")
    given = np.random.default_rng(0).integers(-9, 9, (3, 3000)).astype(np.float32)
    x = jnp.asarray(given)
    for found, expected in [
        (triple(x), 3 * given),
        (P.argsort(x), given.argsort(kind="stable")),
        (P.select(x[0], lambda v: v > 0), given[0][given[0] > 0]),
        (P.reduce(x[0].astype("int8")), given[0].sum()),
    ]:
        assert (type(found), found.device) == (type(x), x.device)
        np.testing.assert_array_equal(found, expected)


STAND_IN_FOR_CUPY = """
        import contextlib, sys, types

        class Device(contextlib.nullcontext):
            id = 0

        class Array(Foreign):
            device = Device()

        stream = types.SimpleNamespace(ptr=64)
        sys.modules["cupy"] = types.SimpleNamespace(
            ndarray=Array,
            cuda=types.SimpleNamespace(get_current_stream=lambda device: stream),
            empty=lambda shape, dtype: Array(np.empty(shape, dtype), True),
        )
        x = np.zeros((2, 8), "float32")
"""


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("out_idx=-1)(Array(x, True), 2", ["launch 2 stream 64", "Array"]),
        (")(Foreign(x, True), 2, Foreign(x, True)", ["launch 2 stream 0", "synchronize", "list"]),
        (
            ")(Array(x, True), 2, Foreign(x, True)",
            ["synchronize", "launch 2 stream 64", "synchronize", "list"],
        ),
    ],
    ids=["a known stream", "an unknown one", "both"],
)
def test_a_call_waits_unless_it_has_the_stream_of_all_its_arrays(mock_driver, call, expected):
    code = f"{STAND_IN_FOR_CUPY}        print(type(tw.compile(scale(), {call})).__name__)"
    assert run_python(code, **mock_driver) == ["load", *expected]


@T.prim_func
def slow_successor(X: T.Tensor((64,), T.uint32), turns: T.int32, Y: T.Tensor((64,), T.uint32)):
    with T.Kernel(1, threads=64):
        for i in T.Parallel(64):
            noise = T.alloc_var(T.uint32, 1)
            for _ in T.serial(turns):
                noise = noise * noise + 2  # It stays odd, and takes time.
            Y[i] = X[i] + noise % 2


LONG = 30_000_000


@pytest.mark.gpu
def test_cupy_arrays_keep_the_order_of_their_stream():
    cupy = pytest.importorskip("cupy")
    successor = tw.compile(slow_successor, out_idx=-1)
    with cupy.cuda.Stream(non_blocking=True):
        for first, turns in (0, 1), (1000, LONG):  # The first time loads and allocates everything.
            x = cupy.arange(first, first + 64, dtype="uint32")
            y = P.inclusive_scan(successor(successor(x, turns) * 2, turns) * 3)
            assert type(y) is cupy.ndarray
            np.testing.assert_array_equal(y.get(), (np.arange(first, first + 64) * 6 + 9).cumsum())


@pytest.mark.gpu
def test_arrays_of_two_libraries_keep_the_order_of_both_streams():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    successor = tw.compile(slow_successor)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        for first, turns in (0, 1), (1000, LONG):
            x, y = cupy.full(64, first, "uint32"), cupy.zeros(64, "uint32")
            between = torch.zeros(64, dtype=torch.int32, device="cuda").view(torch.uint32)
            successor(x, turns, between)
            successor(between, turns, y)
            assert y.get().tolist() == [first + 2] * 64


@pytest.mark.gpu
def test_a_jax_result_is_ready_for_its_own_streams(settings):
    pytest.importorskip("jax")
    code = """
        import jax.numpy as jnp
        from test_other_libraries import LONG, slow_successor
        successor = tw.compile(slow_successor, out_idx=-1)
        for first, turns in (0, 1), (1000, LONG):
            y = successor(jnp.full(64, first, "uint32"), turns)
            print(y.device.platform, (y * 2).max())
    """
    assert run_python(code, XLA_PYTHON_CLIENT_PREALLOCATE="false") == ["gpu 2", "gpu 2002"]
