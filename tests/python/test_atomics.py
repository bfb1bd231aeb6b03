"""Bitwise atomics, exchanges, scopes, memory orders and prefetches."""

import numpy as np
import pytest
from items import across, any_bits, assert_same, awkward, bits_of, poisoned

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::tilewright.PerformanceWarning"
)

INTEGERS = ["int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES = [*INTEGERS, "float16", "bfloat16", "float32", "float64"]


def launch(program, target, *arrays):
    """Yields fresh copies of the arrays after each run: in the simulator, under several seeds."""
    kernel, simulated = tw.compile(program, target=target), target.startswith("sim")
    for seed in range(3 if simulated else 1):
        if simulated:
            kernel._configure_simulator(seed=seed)
        copies = [array.copy() for array in arrays]
        kernel(*copies)
        yield copies


def bitwise(dtype, scope="device"):
    @T.prim_func
    def program(X: T.Tensor((3, 4, 37), dtype), Y: T.Tensor((4, 37), dtype)):
        with T.Kernel(3, threads=48) as b:
            x = T.alloc_fragment((37,), dtype)
            odd = T.alloc_shared((37,), dtype)
            T.copy(X[b, 0, :], x)
            T.atomic_and(Y[0, :], x, scope=scope)
            T.atomic_or(Y[1, :], X[b, 1, :], scope=scope)
            T.clear(odd)
            for i, j in T.Parallel(4, 37):
                T.atomic_xor(odd[j], X[b, i, j], scope="block")
            T.atomic_xor(Y[2, :], odd, scope=scope)
            T.atomic_max(Y[3, :], x, scope=scope)

    return program


@across("dtype", INTEGERS, gpu=INTEGERS, cpu=["int16", "uint64"])
def test_bitwise_updates(target, dtype):
    random = np.random.default_rng(0)
    x, y = any_bits(random, (3, 4, 37), dtype), any_bits(random, (4, 37), dtype)
    expected = [
        y[0] & np.bitwise_and.reduce(x[:, 0]),
        y[1] | np.bitwise_or.reduce(x[:, 1]),
        y[2] ^ np.bitwise_xor.reduce(x, (0, 1)),
        np.maximum(y[3], x[:, 0].max(0)),
    ]
    for _, result in launch(bitwise(dtype, "system"), target, x, y):
        assert_same(result, np.stack(expected))


def test_one_of_those_who_set_a_bit_finds_it_clear(target):
    @T.prim_func
    def program(X: T.Tensor((300,), T.int32), seen: T.Tensor((4,), T.uint32)):
        with T.Kernel(3, threads=64) as b:
            for i in T.Parallel(100):
                v = X[b * 100 + i]
                bit = T.uint32(1) << v % 32
                if T.atomic_or(seen[v // 32], bit, return_prev=True) & bit != 0:
                    X[b * 100 + i] = -1

    x = np.random.default_rng(1).integers(0, 128, 300, np.int32)
    for firsts, _ in launch(program, target, x, np.zeros(4, np.uint32)):
        assert_same(np.sort(firsts[firsts >= 0]), np.unique(x))


def exchanges(dtype, scope="device"):
    @T.prim_func
    def program(X: T.Tensor((3, 50), dtype), slots: T.Tensor((5,), dtype)):
        with T.Kernel(3, threads=32) as b:
            own = T.alloc_shared((5,), dtype)
            T.copy(X[b, :5], own)
            for i in T.Parallel(45):
                passed = T.atomic_exchange(own[i % 5], X[b, 5 + i], scope="block")
                X[b, 5 + i] = T.atomic_exchange(slots[i % 5], passed, scope=scope)
            T.copy(own, X[b, :5])

    return program


@across("dtype", DTYPES, gpu=DTYPES, cpu=["float16", "int64"])
def test_exchanges_lose_no_value(target, dtype):
    def held(x, slots):
        return np.sort(bits_of(np.vstack([x.reshape(-1, 5), slots])), 0)

    random = np.random.default_rng(2)
    x, slots = awkward(random, (3, 50), dtype), any_bits(random, 5, dtype)
    for after in launch(exchanges(dtype), target, x, slots):
        assert_same(held(*after), held(x, slots))
        assert (bits_of(after[1]) != bits_of(slots)).all()


def swaps(dtype, scope="device"):
    @T.prim_func
    def program(X: T.Tensor((4, 99), dtype), Y: T.Tensor((3, 99), dtype)):
        with T.Kernel(1, threads=40):
            own = T.alloc_shared((99,), dtype)
            T.copy(X[0, :], own)
            for i in T.Parallel(99):
                Y[0, i] = T.atomic_cas(X[0, i], X[1, i], X[2, i], scope=scope)
                T.atomic_cas(own[i], X[1, i], X[2, i], scope="block")
                Y[1, i] = T.atomic_load(own[i], "relaxed", scope="block")
                T.atomic_store(Y[2, i], T.atomic_load(X[3, i], scope=scope), scope=scope)

    return program


@across("dtype", DTYPES, gpu=DTYPES, cpu=["bfloat16", "float32", "uint64"])
def test_a_swap_compares_bits(target, dtype):
    x = awkward(np.random.default_rng(3), (4, 99), dtype)
    x[1, ::3] = x[0, ::3]
    x[:2, 1] = np.array([0.0, -0.0]).astype(dtype)
    swapped = np.where(bits_of(x[0]) == bits_of(x[1]), x[2], x[0])
    expected = np.stack([x[0], swapped, x[3]])
    for after, y in launch(swaps(dtype), target, x, poisoned(expected)):
        assert_same((after[0], y), (swapped, expected))


def test_a_hash_set_by_swaps(target):
    @T.prim_func
    def program(X: T.Tensor((200,), T.int64), table: T.Tensor((128,), T.int64)):
        with T.Kernel(2, threads=64) as b:
            for i in T.Parallel(100):
                key = X[b * 100 + i]
                for probe in T.serial(128):
                    held = T.atomic_cas(table[(key + probe) % 128], -1, key)
                    if held == -1 or held == key:
                        break

    random = np.random.default_rng(4)
    x = random.choice(random.integers(0, 2**60, 110), 200)
    for _, table in launch(program, target, x, np.full(128, -1)):
        assert_same(np.sort(table[table != -1]), np.unique(x))


def test_a_product_by_swaps_in_a_loop(target):
    @T.prim_func
    def program(X: T.Tensor((2, 40), T.uint32), product: T.Tensor((1,), T.uint32)):
        with T.Kernel(2, threads=40) as b:
            factor = X[b, T.get_thread_binding()]
            guess = T.alloc_var(T.uint32)
            done = T.alloc_var(T.bool)
            while not done:
                held = T.atomic_cas(product[0], guess, guess * factor)
                done = held == guess
                guess = held

    x = any_bits(np.random.default_rng(5), (2, 40), "uint32") | 1
    for _, product in launch(program, target, x, np.ones(1, np.uint32)):
        assert product[0] == x.prod(dtype=np.uint32)


def test_outside_a_tensor_nothing_changes_and_zero_was_held(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n,), T.int32), Y: T.Tensor((4, 8), T.int32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(8):
                Y[0, i] = T.atomic_exchange(X[i - 2], 5)
                Y[1, i] = T.atomic_cas(X[i - 2], 5, 6)
                Y[2, i] = T.atomic_xor(X[i - 2], 1, return_prev=True)
                Y[3, i] = T.atomic_load(X[i - 2])

    x, expected = (
        np.full(8, 4, np.int32),
        np.int32(np.outer([4, 5, 6, 7], [0, 0, 1, 1, 1, 0, 0, 0])),
    )
    tw.compile(program, target=target)(x[2:5], y := poisoned(expected))
    assert_same((x, y), (np.int32([4, 4, 7, 7, 7, 4, 4, 4]), expected))


def locked_sum(take, give, scope="device", blocks=3):
    @T.prim_func
    def program(lock: T.Tensor((1,), T.int32), total: T.Tensor((1,), T.int32)):
        with T.Kernel(blocks, threads=64):
            if T.get_lane_idx() < 2:
                while T.atomic_cas(lock[0], 0, 1, take, scope=scope) != 0:
                    pass
                total[0] += T.get_thread_binding()
                T.atomic_store(lock[0], 0, give, scope=scope)

    return program


LOCKS = [
    ("acquire", "release"),
    ("seq_cst", "seq_cst", "system"),
    ("acq_rel", "release", "block", 1),
]


@pytest.mark.parametrize("lock", LOCKS, ids=lambda lock: lock[0])
def test_a_lock_orders_plain_accesses(target, lock):
    for _, total in launch(locked_sum(*lock), target, *np.zeros((2, 1), np.int32)):
        assert total[0] == (0 + 1 + 32 + 33) * (1 if "block" in lock else 3)


@pytest.mark.parametrize(
    "lock", [("relaxed", "release"), ("acquire", "relaxed"), ("acquire", "release", "block")]
)
def test_the_simulator_reports_a_lock_that_is_too_weak(lock):
    with pytest.raises(tw.KernelFault, match=r"race on (total|lock)\[0\]"):
        tw.compile(locked_sum(*lock), target="sim")(*np.zeros((2, 1), np.int32))


def test_the_last_block_to_finish_sees_what_all_wrote(target):
    @T.prim_func
    def program(X: T.Tensor((6, 70), T.int32), done: T.Tensor((1,), T.int32)):
        with T.Kernel(5, threads=64) as b:
            ticket = T.alloc_shared((1,), T.int32)
            T.cumsum(X[b, :])
            T.sync_threads()
            if T.get_thread_binding() == 0:
                ticket[0] = T.atomic_add(done[0], 1, "acq_rel", return_prev=True)
            if ticket[0] == 4:
                T.reduce(X[:5, :], X[5, :], "sum", dim=0)

    x = np.random.default_rng(6).integers(-9, 9, (6, 70), np.int32)
    for after, _ in launch(program, target, x, np.zeros(1, np.int32)):
        assert_same(after[5], x[:5].cumsum(1).sum(0, np.int32))


@pytest.mark.parametrize(("arch", "scope"), [("sm_80", "system"), ("sm_90a", "block")])
@pytest.mark.parametrize(
    ("make", "dtype"), [(bitwise, "int64"), (exchanges, "bfloat16"), (swaps, "float64")]
)
def test_a_scope_reaches_the_gpus_code(make, dtype, arch, scope):
    kernel = tw.compile(make(dtype, scope), target=f"cuda -arch={arch}")
    source = kernel.get_kernel_source()
    assert ("_system(" in source or ".sys" in source) == (scope == "system")
    assert ".gpu" not in source
    assert kernel._binary().startswith(b"\x7fELF")


def prefetching():
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n, 70), T.float32), Y: T.Tensor((n, 70), T.float32)):
        with T.Kernel(T.ceildiv(n, 4), threads=48) as b:
            T.prefetch(X[b * 4 + 4 : b * 4 + 8, :])
            T.prefetch(X[b * 4 : b * 4 + 4, 69])
            for i, j in T.Parallel(4, 70):
                T.prefetch(X[b * 4 + i - 1000, j])
                Y[b * 4 + i, j] = X[b * 4 + i, j]

    return program


def test_a_prefetch_changes_nothing_even_outside_its_tensor(target):
    x = awkward(np.random.default_rng(7), (9, 70), "float32")
    for after, y in launch(prefetching(), target, x, poisoned(x)):
        assert_same((after, y), (x, x))


@pytest.mark.parametrize("target", ["cpu", "cuda -arch=sm_80"])
def test_a_prefetch_reaches_the_code(target):
    kernel = tw.compile(prefetching(), target=target)
    assert "prefetch" in kernel.get_kernel_source()
    assert kernel._binary().startswith(b"\x7fELF")


MISTAKES = {
    "a memory order is one of relaxed, .*, not 'strong'": lambda n, x: T.atomic_load(
        n[0], "strong"
    ),
    "a scope is one of block, device, system, not 'gpu'": lambda n, x: T.atomic_or(
        n, 1, scope="gpu"
    ),
    "'&' needs integers, but 'X' holds float32": lambda n, x: T.atomic_and(x[0], 1),
    "load, store or exchange is of one element": lambda n, x: T.atomic_exchange(n, 1),
    "return_prev is for an atomic operation on one": lambda n, x: T.atomic_xor(n, n, None, True),
    "16 bits or more, but .* holds int8": lambda n, x: T.atomic_cas(
        T.alloc_shared(1, "int8")[0], 0, 1
    ),
    "T.prefetch needs a tensor, but .* is shared": lambda n, x: T.prefetch(
        T.alloc_shared(1, "int8")
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises(tw.CompileError, match=r"test_atomics.py:\d+: .*" + message):

        @T.prim_func
        def program(N: T.Tensor((4,), T.int32), X: T.Tensor((4,), T.float32)):
            with T.Kernel(1):
                MISTAKES[message](N, X)


@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
@pytest.mark.parametrize("in_tile", [False, True])
def test_a_thread_waits_for_one_that_comes_later_in_the_text(target, in_tile):
    @T.prim_func
    def program(
        X: T.Tensor((1,), T.int32), Flag: T.Tensor((1,), T.int32), Y: T.Tensor(64, "int32")
    ):
        with T.Kernel(1, threads=64):
            t, passed = T.get_thread_binding(), T.alloc_shared((2,), T.int32)
            flag = T.alloc_shared((1,), T.int32) if in_tile else Flag
            flag[0] = 0
            if t == 0:
                while T.atomic_load(flag[0]) == 0:
                    pass
                passed[1] = passed[0] + 1
            elif t == 63:
                passed[0] = X[0]
                T.atomic_store(flag[0], 1)
            Y[t] = passed[1]

    y = np.zeros(64, "int32")
    tw.compile(program, target=target)(np.array([41], "int32"), np.ones(1, "int32"), y)
    assert (y == 42).all()
