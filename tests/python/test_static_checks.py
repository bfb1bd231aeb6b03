"""What is refused, or warned of, before a kernel runs. `# here` marks the line to be named."""

import inspect
import linecache
import warnings

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


def build(body, target="sim", **options):
    traced = T.macro(body)

    @T.prim_func
    def program(X: T.Tensor((64, 64)), Y: T.Tensor((64, 64))):
        with T.Kernel(2, threads=64):
            s = T.alloc_shared((64, 64), T.float32)
            T.copy(X, s)
            traced(X, Y, s)

    return tw.compile(program, target=target, **options)


def shifts_in_place(X, Y, s):
    for i in T.Parallel(63):
        s[0, i] = s[0, i + 1]  # here


def transposes_in_place(X, Y, s):
    for i, j in T.Parallel(64, 64):
        s[i, j] = s[j, i]  # here


def halves_its_index(X, Y, s):
    for i in T.Parallel(64):
        Y[0, i // 2] = X[0, i]  # here


def forgets_an_axis(X, Y, s):
    for i, j in T.Parallel(64, 64):
        Y[i, 0] = s[i, j]  # here


def has_too_short_a_stride(X, Y, s):
    for i in T.Parallel(8):
        for k in T.serial(8):
            Y[0, i * 7 + k] = X[i, k]  # here


def writes_past_a_tile(X, Y, s):
    for i in T.Parallel(64):
        s[0, i + 1] = X[0, i]  # here


def reads_before_a_tile(X, Y, s):
    t = T.get_thread_binding()
    Y[0, t] = s[0, t - 1]  # here


def overruns_a_local_array(X, Y, s):
    mine = T.alloc_local((4,), T.float32)
    for k in T.serial(5):
        mine[k] = X[0, k]  # here


def takes_one_stage_too_many(X, Y, s):
    ring = T.alloc_shared((2, 64), T.float32)
    for k in T.serial(8):
        T.copy(X[k, :], ring[k % 3, :])  # here


def guards_too_loosely(X, Y, s):
    for i in T.Parallel(128):
        if i <= 64:
            Y[0, i] = s[0, i]  # here


def leaves_threads_out_of_a_barrier(X, Y, s):
    if T.get_thread_binding() % 2 == 0:
        T.sync_threads()  # here


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (shifts_in_place, r"i = 0 reads s\[0, 1\], which i = 1 writes"),
        (transposes_in_place, r"\(i = 0, j = 1\) reads s\[1, 0\], which \(i = 1, j = 0\) writes"),
        (halves_its_index, r"i = 1 writes Y\[0, 0\], which i = 0 writes"),
        (forgets_an_axis, r"\(i = 0, j = 1\) writes Y\[0, 0\]"),
        (has_too_short_a_stride, r"i = 1 writes Y\[0, 7\], which i = 0 writes"),
        (writes_past_a_tile, r"writes s\[0, 64\] when i = 63"),
        (reads_before_a_tile, r"reads s\[0, -1\] when thread = 0"),
        (overruns_a_local_array, r"writes mine\[4\] when k = 4"),
        (takes_one_stage_too_many, r"writes ring\[2, 0\] when k = 2"),
        (guards_too_loosely, r"reads s\[0, 64\] when i = 64"),
        (leaves_threads_out_of_a_barrier, "only some take the branch"),
    ],
)
def test_a_provable_fault_is_refused_with_a_witness(body, words):
    with pytest.raises(tw.CompileError, match=words) as caught:
        build(body)
    assert linecache.getline(caught.value.filename, caught.value.lineno).endswith("# here\n")
    lines, first = inspect.getsourcelines(body)
    assert first <= caught.value.lineno < first + len(lines)


def writes_one_value_from_all(X, Y, s):
    for i in T.Parallel(64):
        if X[0, i] > 0:
            Y[0, 0] = 1


def writes_from_one_iteration(X, Y, s):
    for i, j in T.Parallel(64, 64):
        if j == 5:
            Y[i, 0] = s[i, j]


def folds_one_half_onto_the_other(X, Y, s):
    for i in T.Parallel(32):
        s[0, i] += s[0, i + 32]


def scatters_by_data(X, Y, s):
    for i in T.Parallel(64):
        s[0, T.int32(X[0, i])] = X[1, i]


def guards_its_neighbour(X, Y, s):
    for i in T.Parallel(64):
        Y[0, i] = T.if_then_else(i > 0, s[0, i - 1], 0)


def leaves_before_the_end(X, Y, s):
    for k in T.serial(100):
        if k == 64:
            break
        Y[0, 0] = s[0, k]


@pytest.mark.parametrize(
    "body",
    [
        writes_one_value_from_all,
        writes_from_one_iteration,
        folds_one_half_onto_the_other,
        scatters_by_data,
        guards_its_neighbour,
        leaves_before_the_end,
    ],
)
def test_what_may_be_right_is_let_through(body):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        assert build(body).get_kernel_source()
    assert [w for w in caught if w.category is not tw.PerformanceWarning] == []


def test_the_race_check_can_be_turned_off():
    kernel = build(halves_its_index, pass_configs={"tl.disable_data_race_check": True})
    with pytest.raises(tw.KernelFault, match="race"):
        kernel(np.arange(4096, dtype=np.float32).reshape(64, 64), np.zeros((64, 64), np.float32))


def forgets_to_clear(X, Y, s):
    c = T.alloc_fragment((64, 64), T.float32)
    for _ in T.serial(2):
        T.gemm(s, s, c)  # here
    T.copy(c, Y)


def stores_a_blank_tile(X, Y, s):
    c = T.alloc_shared((64, 64), T.float32)
    T.copy(c, Y)  # here


@pytest.mark.parametrize("body", [forgets_to_clear, stores_a_blank_tile])
def test_a_read_before_any_write_is_a_warning(body):
    with pytest.warns(UserWarning, match="'c'") as caught:
        build(body)
    (warning,) = (w for w in caught if w.category is not tw.PerformanceWarning)
    assert linecache.getline(warning.filename, warning.lineno).endswith("# here\n")


def test_tiles_that_are_too_large_are_named_with_what_would_fit():
    def body(X, Y, s):
        big = T.alloc_shared((512, 256), T.float32)
        T.copy(X[0, 0], big)
        T.copy(big, Y[0, 0])

    with pytest.raises(tw.CompileError, match=r"'big' 524288.*such as 'big' as \(128, 256\)"):
        build(body)


def test_the_limit_on_unrolling():
    def body(X, Y, s):
        for i in T.unroll(400):
            for j in T.unroll(400):
                Y[i, j] = X[j, i]

    with pytest.raises(tw.CompileError, match="repeated 160000 times"):
        build(body, "cuda -arch=sm_90a")


def test_the_limit_on_nesting():
    @T.macro
    def nest(X, depth):
        if depth and X[0, depth % 64] > depth:
            nest(X, depth - 1)

    def body(X, Y, s):
        nest(X, 210)

    with pytest.raises(tw.CompileError, match="more than 200 deep"):
        build(body)


def test_the_limit_on_an_expression():
    def body(X, Y, s):
        Y[0, 0] = sum(X[0, k % 64] for k in range(5000))

    with pytest.raises(tw.CompileError, match="2000"):
        build(body)


def test_the_limit_on_a_tile():
    def body(X, Y, s):
        T.alloc_fragment((2**15, 2**15), T.float32)

    with pytest.raises(tw.CompileError, match="elements"):
        build(body)


def by_blocks(body, **options):
    traced = T.macro(body)

    @T.prim_func
    def program(X: T.Tensor((64, 32), T.int32), Y: T.Tensor((64, 32), T.int32)):
        with T.Kernel(64, threads=32) as b:
            traced(X, Y, b)

    return tw.compile(program, target="cpu", **options)


def neighbours_share_an_element(X, Y, b):
    Y[b // 2, 0] = X[b, 0]  # here


def distant_blocks_share_a_row(X, Y, b):
    T.copy(X[b, :], Y[b % 16, :])  # here


def all_add_to_one_element(X, Y, b):
    Y[0, 0] += X[b, 0]  # here


def the_offset_is_forgotten(X, Y, b):
    row = T.alloc_fragment((32,), T.int32)
    T.copy(X[b, :], row)
    T.copy(row, Y[0, :])  # here


@pytest.mark.parametrize(
    "body",
    [
        neighbours_share_an_element,
        distant_blocks_share_a_row,
        all_add_to_one_element,
        the_offset_is_forgotten,
    ],
)
def test_blocks_that_race_are_refused(body):
    with pytest.raises(tw.CompileError, match=r"two blocks race: b = \d+.*\n.*# here"):
        by_blocks(body)
    by_blocks(body, pass_configs={tw.PassConfigKey.TL_DISABLE_DATA_RACE_CHECK: True})


def test_blocks_may_store_the_same_values_and_load_what_they_do_not_use():
    def twice_over(X, Y, b):
        rows = T.alloc_shared((2, 32), T.int32)
        T.copy(X[b, 0], rows)
        T.copy(rows, Y[b, 0])

    def in_place(X, Y, b):
        rows = T.alloc_shared((2, 32), T.int32)
        T.copy(Y[b, 0], rows)
        for j in T.Parallel(32):
            Y[b, j] = rows[0, j] + X[b, j]

    x, y = np.random.default_rng(0).integers(0, 99, (2, 64, 32), "int32")
    by_blocks(twice_over)(x, y)
    by_blocks(in_place)(x, y)
    np.testing.assert_array_equal(y, 2 * x)


def test_blocks_that_a_call_can_keep_apart_are_not_refused(target):
    n = T.dynamic("n")

    @T.prim_func
    def fold(X: T.Tensor((16_384,), T.int32), half: T.int32):
        with T.Kernel(64) as b:
            for i in T.Parallel(128):
                X[b * 128 + i] += X[half + b * 128 + i]

    @T.prim_func
    def append(X: T.Tensor((n,), T.int32), ring: T.Tensor((16,), T.int32), start: T.int32):
        with T.Kernel(n) as b:
            ring[(start + b) % 16] = X[b]

    x = np.random.default_rng(0).integers(0, 99, 16_384, "int32")
    sums, ring = x[:8192] + x[8192:], np.full(16, -1, "int32")
    tw.compile(fold, target=target)(x, 8192)
    tw.compile(append, target=target)(x[:16], ring, 5)
    np.testing.assert_array_equal(x[:8192], sums)
    np.testing.assert_array_equal(ring, np.roll(sums[:16], 5))


def test_blocks_that_race_in_any_grid_of_two_are_refused():
    n = T.dynamic("n")

    @T.prim_func
    def total(X: T.Tensor((n,), T.int32), Y: T.Tensor((1,), T.int32)):
        with T.Kernel(n) as b:
            Y[0] += X[b]

    with pytest.raises(tw.CompileError, match="two blocks race: b = 1"):
        tw.compile(total, target="cpu")


def test_a_fragment_that_is_never_cleared_starts_at_zero(target):
    @T.prim_func
    def program(X: T.Tensor((4, 256), T.float32), Y: T.Tensor((256,), T.float32)):
        with T.Kernel(1, threads=64):
            sums = T.alloc_fragment((256,), T.float32)
            for k in range(4):
                for i in T.Parallel(256):
                    sums[i] += X[k, i]
            T.copy(sums, Y)

    x = np.random.default_rng(0).integers(1, 99, (4, 256)).astype("float32")
    with pytest.warns(UserWarning, match="sums"):
        kernel = tw.compile(program, target=target, out_idx=-1)
        results = [kernel(x), kernel(x)]
    np.testing.assert_array_equal(results, [x.sum(0)] * 2)
