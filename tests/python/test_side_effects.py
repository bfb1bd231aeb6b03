"""Printing, assertions, random numbers, ordered atomic operations and foreign code."""

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


def test_print(target, capfd):
    @T.prim_func
    def program(X: T.Tensor((2, 2), T.float16)):
        with T.Kernel(1, threads=2):
            tile = T.alloc_fragment((2, 2), T.float16)
            T.copy(X, tile)
            T.print(T.get_thread_binding() - 1, 'at 100%s "\\n')
            T.print(tile)

    tw.compile(program, target=target)(np.array([[0.5, -2], [3, 4]], np.float16))
    assert sorted(capfd.readouterr().out.splitlines()) == [
        'at 100%s "\\n: -1',
        'at 100%s "\\n: 0',
        "tile[0, 0] = 0.5",
        "tile[0, 1] = -2",
        "tile[1, 0] = 3",
        "tile[1, 1] = 4",
    ]


@T.prim_func
def assertive(X: T.Tensor((2, 40), T.int32)):
    with T.Kernel(2) as b:
        assert X[b, 0] < 10
        for i in T.Parallel(40):
            T.device_assert(X[b, i] >= 0, "a negative count")


def test_assertions_that_hold(target):
    assert tw.compile(assertive, target=target)(np.ones((2, 40), np.int32)) == []


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize(("value", "message"), [(-1, "a negative count"), (10, r"X\[b, 0\] < 10")])
def test_assertions_that_fail(target, value, message):
    x = np.ones((2, 40), np.int32)
    x[1, 0] = value
    with pytest.raises(tw.KernelFault, match=r"side_effects.py:\d+: assertion failed: " + message):
        tw.compile(assertive, target=target)(x)


def philox(key, counter):
    for _ in range(10):
        a, b = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [
            b >> 32 ^ counter[1] ^ key[0],
            b % 2**32,
            a >> 32 ^ counter[3] ^ key[1],
            a % 2**32,
        ]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def test_the_reference_gives_the_published_philox_vector():
    assert philox([0, 0], [0] * 4) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_random_bits(target):
    @T.prim_func
    def program(seed: T.int64, Y: T.Tensor((2, 8, 7), T.uint32)):
        with T.Kernel(2, threads=8) as b:
            T.rng_init(seed, off=2)
            for i in range(7):
                Y[b, T.get_thread_binding(), i] = T.rng_rand()

    y = poisoned((2, 8, 7), "uint32")
    tw.compile(program, target=target)(5 << 32 | 42, y)
    expected = [[philox([42, 5], [n // 4, 0, t, 0])[n % 4] for n in range(2, 9)] for t in range(16)]
    np.testing.assert_array_equal(y.reshape(16, 7), expected)


@pytest.mark.parametrize("bit", [32, 64])
def test_random_floats(target, bit):
    @T.prim_func
    def program(Y: T.Tensor((2, 4096), T.float64)):
        with T.Kernel(1):
            T.rng_init(1)
            for i in T.Parallel(4096):
                Y[0, i] = T.rng_rand_float(bit)
                Y[1, i] = T.rng_rand_float(bit, "normal")

    y = poisoned((2, 4096), "float64")
    tw.compile(program, target=target)(y)
    assert 0 < y[0].min() < 0.01 and 0.99 < y[0].max() <= 1
    np.testing.assert_allclose([y.mean(1), y.var(1)], [[0.5, 0], [1 / 12, 1]], atol=0.06)


def test_the_last_block_to_finish_sees_the_work_of_all(target):
    @T.prim_func
    def program(
        X: T.Tensor((9, 50), T.int32),
        parts: T.Tensor((9, 50), T.int32),
        state: T.Tensor((2,), T.int32),
        Y: T.Tensor((50,), T.int32),
    ):
        with T.Kernel(9, threads=64) as b:
            ticket = T.alloc_shared((1,), T.int32)
            T.copy(X[b, :], parts[b, :])
            T.sync_threads()
            if T.get_thread_binding() == 0:
                ticket[0] = T.atomic_add(state[0], 1, memory_order="acq_rel", return_prev=True)
            if ticket[0] == 8:
                T.reduce_sum(parts, Y, dim=0)
                if T.get_thread_binding() == 0:
                    T.atomic_store(state[1], T.atomic_load(state[0], "acquire") * 2, "release")

    x, y, state = small_integers((9, 50), "int32"), poisoned((50,), "int32"), np.zeros(2, np.int32)
    tw.compile(program, target=target)(x, poisoned((9, 50), "int32"), state, y)
    np.testing.assert_array_equal(y, x.sum(0))
    assert state.tolist() == [9, 18]


def test_the_explicit_form_of_a_branch(target):
    @T.prim_func
    def program(X: T.Tensor((20,), T.int32)):
        with T.Kernel(1):
            for i in T.Parallel(20):
                with T.If(X[i] > 0):
                    with T.Then():
                        X[i] = 1
                    with T.Else():
                        X[i] -= 1

    x = small_integers((20,), "int32")
    expected = np.where(x > 0, 1, x - 1)
    tw.compile(program, target=target)(x)
    np.testing.assert_array_equal(x, expected)


SOURCE = """
template <int N> __device__ void spread(const uint8_t* word, half_t* out) {
  for (int i = 0; i < N; ++i) out[i] = __int2half_rn(*word >> i & 1);
}
__device__ float scaled(half_t x) { return __half2float(x) * GAIN; }
"""


@T.prim_func
def foreign(X: T.Tensor((32,), T.uint8), Y: T.Tensor((32, 8), T.float32)):
    with T.Kernel(1, threads=32, prelude=SOURCE):
        bits = T.alloc_shared((32, 8), T.float16)
        t = T.get_thread_binding()
        T.call_extern("int32", "spread<8>", T.address_of(X[t]), T.access_ptr(bits[t, 0], "w"))
        for i, j in T.Parallel(32, 8):
            Y[i, j] = T.call_extern("scaled", bits[31 - i, j], dtype=T.float32)


@pytest.mark.gpu
def test_foreign_code():
    x = np.arange(100, 132, dtype=np.uint8)
    y = tw.compile(foreign, target="cuda", out_idx=1, compile_flags="-DGAIN=3")(x)
    np.testing.assert_array_equal(y, 3 * np.unpackbits(x[::-1, None], axis=1, bitorder="little"))


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_foreign_code_needs_a_gpu(target):
    with pytest.raises(tw.CompileError, match=r"side_effects.py:\d+: 'spread<8>' is CUDA source"):
        tw.compile(foreign, target=target)


def test_a_functions_name_cannot_be_code():
    with pytest.raises(tw.CompileError, match="is not the name of a function"):

        @T.prim_func
        def program():
            with T.Kernel(1):
                T.call_extern("handle", "f(); g")


def test_each_thread_of_a_launch_with_many_axes_has_its_own_sequence(target):
    @T.prim_func
    def program(Y: T.Tensor((2, 3, 2, 2, 4), T.uint32)):
        with T.Kernel(2, 3, 2, threads=(4, 2)) as (x, y, z):
            T.rng_init(9)
            Y[z, y, x, T.get_thread_binding(1), T.get_thread_binding(0)] = T.rng_rand()

    y = poisoned((2, 3, 2, 2, 4), "uint32")
    tw.compile(program, target=target)(y)
    assert y.ravel().tolist() == [philox([9, 0], [0, 0, t, 0])[0] for t in range(96)]
