"""The passes that bring kernels without GEMMs to the speed of memory."""

import re
import warnings

import numpy as np
import pytest
from benchmarked import load_benchmark
from decisions import SIM90
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

kernels = load_benchmark("cause_kernels")
pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")
TARGETS = [SIM90, "sim -arch=sm_80", pytest.param("cuda", marks=pytest.mark.gpu)]


def body_of(program):
    source = tw.compile(program, target="cuda -arch=sm_90a").get_kernel_source()
    return source[source.index("__global__") :]


def source_of(case, rows=16384):
    return body_of(case(rows)[0])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", kernels.CASES)
def test_each_kernel_is_right(case, target):
    program, meaning = case(512 if case is kernels.few_threads else 128)
    kernel = tw.compile(program, target=target)
    *inputs, out = kernels.arguments(kernel.params)
    if case is kernels.named_conditions:
        inputs[0] = np.where(inputs[0] > 2, np.nan, inputs[0].round())
    kernel(*inputs, out)
    np.testing.assert_allclose(out, meaning(*inputs), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    "case", [kernels.mixed_rows, kernels.group_scales, kernels.passing_through]
)
def test_values_stay_in_registers_and_move_as_vectors(case):
    source = source_of(case)
    assert "__shared__" not in source
    assert "(const uint4*)&X[" in source
    assert "(uint4*)&Y[" in source


def test_lanes_meet_after_the_loop():
    loop = re.search(r"\n  for \(i32 k = .*?\n  }", source_of(kernels.sums_in_steps), re.S)[0]
    assert "&X[" in loop
    assert "shuffle" not in loop
    assert "barrier" not in loop


def test_a_bound_on_the_column_keeps_vectors():
    source = source_of(kernels.ragged_width)
    assert "(const uint4*)&X[" in source
    assert "(uint4*)&Y[" in source


def test_guarded_loads_are_all_made_before_the_first_is_used():
    loops = source_of(kernels.lengths_from_data).split("\n  for (")
    (fetching,) = [loop for loop in loops if "(const uint4*)&X[" in loop]
    assert "staged[" not in fetching


@pytest.mark.parametrize("target", TARGETS)
def test_a_loop_that_is_longer_than_its_tile_is_reported(target):
    kernel = tw.compile(kernels.lengths_from_data(64)[0], target=target)
    x, skipped, y = kernels.arguments(kernel.params)
    with pytest.raises(tw.KernelFault, match="staged"):
        kernel(x, skipped * 0 - 16, y)


@pytest.mark.parametrize("target", TARGETS)
def test_a_guarded_load_waits_for_the_store_that_it_may_read(target):
    @T.prim_func
    def chain(X: T.Tensor((9, 32)), Next: T.Tensor((9, 32), T.int32), n: T.int32):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            at = T.alloc_var(T.int32, 0)
            for k in T.unroll(8):
                if k < n:
                    at = Next[at, t]
                    X[k + 1, t] = X[k, t] + at

    dice = np.random.default_rng(0)
    x, following = np.ones((9, 32), "float32"), dice.integers(0, 9, (9, 32), "int32")
    expected, at = x.copy(), np.zeros(32, int)
    for k in range(6):
        at = following[at, range(32)]
        expected[k + 1] = expected[k] + at
    tw.compile(chain, target=target)(x, following, 6)
    np.testing.assert_array_equal(x, expected)


def test_named_conditions_make_no_branches():
    assert not re.search(r"&&|\|\|", source_of(kernels.named_conditions))


@pytest.mark.parametrize("target", TARGETS)
def test_a_test_that_needs_its_guard_keeps_it(target):
    @T.prim_func
    def program(X: T.Tensor((32,), T.int32), Y: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            held = T.alloc_local(8, T.int32)
            for e in T.serial(8):
                held[e] = X[e]
            is_near, is_set = t < 8, X[t] != 0
            both = (is_near and held[t] > 0) or (is_set and 7 // X[t] > 3)
            Y[t] = T.if_then_else(both, 1, 0) + T.if_then_else(both and is_near, 2, 0)

    x, y = np.arange(32, dtype="int32") % 5 - 2, np.full(32, -1, "int32")
    tw.compile(program, target=target)(x, y)
    near = np.arange(32) < 8
    np.testing.assert_array_equal(y, ((near & (x > 0)) | (x == 1)) * (1 + 2 * near))


def test_a_thin_grid_loads_in_batches_and_may_have_all_registers():
    source = source_of(kernels.few_threads)
    assert "__launch_bounds__(256, 1)" in source
    assert re.search(r"#pragma unroll\n +for \(i32 (\w+) = 0; \1 < 32;", source)
    assert "__launch_bounds__(512)" in source_of(kernels.picked_registers)


def test_a_small_array_is_read_at_constant_places():
    places = re.findall(r"four\[(.*?)\]", source_of(kernels.picked_registers))
    assert places
    assert not any("thread" in place for place in places)


def test_stages_that_divide_by_their_index_are_unrolled():
    assert re.search(r"#pragma unroll\n +for \(i32 stage = 0", source_of(kernels.butterflies))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("step", [16, 15])
def test_stores_of_replicas_need_a_barrier_only_if_they_meet(target, step):
    @T.prim_func
    def program(X: T.Tensor((64, 128)), Y: T.Tensor((3 * step + 16,))):
        with T.Kernel(1, threads=256):
            held, peak = T.alloc_fragment((16, 128), T.float32), T.alloc_fragment(16, T.float32)
            for k in T.serial(4):
                T.copy(X[k * 16, 0], held)
                T.reduce_max(held, peak, dim=1)
                T.copy(peak, Y[k * step])

    assert ("barrier_sync" in body_of(program)) == (step < 16)
    x = np.random.default_rng(0).standard_normal((64, 128), "float32")
    y, expected = np.full((2, 3 * step + 16), np.nan, "float32")
    for k in range(4):
        expected[k * step :][:16] = x[k * 16 :][:16].max(1)
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("ahead", [0, 1])
def test_only_rows_that_may_be_outside_a_run_time_size_are_guarded(target, ahead):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n, 128)), Y: T.Tensor((n, 128))):
        with T.Kernel(n // 4, threads=128) as y:
            for i, j in T.Parallel(4, 128):
                Y[y * 4 + i, j] = X[y * 4 + i + ahead, j]

    assert body_of(program).count("< n") == ahead
    for rows in (8, 11):
        x = np.random.default_rng(0).standard_normal((rows + 1, 128), "float32")
        y = np.full((rows, 128), np.nan, "float32")
        tw.compile(program, target=target)(x[:rows], y)
        x[rows] = 0
        np.testing.assert_array_equal(y[:8], x[ahead:][:8])
        assert np.isnan(y[8:]).all()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("width", [4, 2])
def test_a_copy_by_hand_does_not_overtake_the_reads_of_other_threads(target, width):
    @T.prim_func
    def program(X: T.Tensor((4, 512)), Y: T.Tensor((4, 512))):
        with T.Kernel(1, threads=64):
            t = T.get_warp_idx() * 32 + T.get_lane_idx()
            line = T.alloc_shared(512, T.float32)
            by_fours = T.Fragment((512,), forward_fn=lambda j: (j // 4 % 64, j // 256 * 4 + j % 4))
            for k in T.serial(4):
                T.async_copy(X[k, :], line, loop_layout=by_fours)
                T.ptx_wait_group(0)
                T.sync_threads()
                for i, e in T.grid(8 // width, width):
                    Y[k, (i * 64 + t) * width + e] = line[(i * 64 + t) * width + e]

    by_hand = {tw.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
    source = tw.compile(
        program, target="cuda -arch=sm_90a", pass_configs=by_hand
    ).get_kernel_source()
    assert source.count("ptx::barrier_sync(") == (1 if width == 4 else 2)
    x = np.random.default_rng(0).standard_normal((4, 512), "float32")
    y = np.full_like(x, np.nan)
    tw.compile(program, target=target, pass_configs=by_hand)(x, y)
    np.testing.assert_array_equal(y, x)


def test_a_vector_of_computed_values_is_stored_by_one_instruction():
    source = tw.compile(
        kernels.guarded_sums(16384)[0], target="cuda -arch=sm_90a"
    ).get_kernel_source()
    assert "st.global.v4.b32" in source
    assert "tw_store((uint4*)&Y[" in source


def test_a_thread_stores_no_more_than_one_vector_of_a_run():
    source = source_of(kernels.widening)
    assert "(const u32*)&X[" in source
    assert "(uint4*)&Y[" in source


def test_a_row_that_is_looked_up_moves_in_vectors():
    source = source_of(kernels.rows_from_a_table)
    assert source.count("(uint4*)&Y[") == source.count("&Y[") > 0
    assert not re.search(r"[^&]X\[", source)


def test_a_remainder_that_is_spelt_out_needs_no_guard():
    @T.prim_func
    def program(X: T.Tensor((5, 12, 32)), Y: T.Tensor((60, 32))):
        with T.Kernel(60, threads=32) as x:
            t, group = T.get_thread_binding(), x // 12
            Y[x, t] = X[group, x - group * 12, t]

    assert "?" not in body_of(program)
    x, y = (
        np.random.default_rng(0).standard_normal((5, 12, 32), "float32"),
        np.full((60, 32), np.nan, "float32"),
    )
    tw.compile(program, target=SIM90)(x, y)
    np.testing.assert_array_equal(y, x.reshape(60, 32))


def test_barriers_are_numbered_from_the_bottom():
    assert set(re.findall(r"barrier_sync\((\d+),", source_of(kernels.two_teams))) == {"0", "1"}


def test_a_large_tile_is_filled_without_registers():
    assert "copy_async_16" in source_of(kernels.large_tiles)
    assert "copy_async" not in source_of(kernels.butterflies)


@pytest.mark.parametrize(("rows", "admits"), [(2048, True), (4096, False)])
def test_only_small_grids_let_the_next_kernel_start_early(rows, admits):
    assert ("admit_later_kernels" in source_of(kernels.passing_through, rows)) == admits


@pytest.mark.parametrize("passes", [1, 2])
def test_only_a_large_input_that_is_read_once_leaves_the_cache_first(passes):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n, 1024)), W: T.Tensor((1024,)), Y: T.Tensor((n, passes, 1024))):
        with T.Kernel(n, passes, threads=128) as (x, y):
            for j in T.Parallel(1024):
                Y[x, y, j] = X[x, j] * W[j]

    assert re.findall(r"tw_stream\w*\(\(const uint4\*\)&(\w)", body_of(program)) == ["X"] * (
        passes == 1
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shift", [0, 4])
def test_rows_from_data_need_a_barrier_only_if_their_columns_change_threads(target, shift):
    @T.prim_func
    def program(X: T.Tensor((1024,)), Row: T.Tensor((1,), T.int32), Y: T.Tensor((2, 1028))):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            Y[1, t] = 2
            T.sync_threads()
            for j in T.Parallel(1024):
                Y[0, j] = 1
            for j in T.Parallel(1024):
                Y[Row[0], j + shift] = X[j]

    assert body_of(program).count("barrier_sync") == 1 + (shift > 0)
    x, y = np.random.default_rng(0).standard_normal(1024, "float32"), np.zeros((2, 1028), "float32")
    tw.compile(program, target=target)(x, np.zeros(1, "int32"), y)
    np.testing.assert_array_equal(y[0], np.pad([1] * shift + list(x), (0, 4 - shift)))


@pytest.mark.parametrize("target", TARGETS)
def test_a_loop_that_all_threads_would_run_alike_has_no_barriers_within(target):
    @T.prim_func
    def program(X: T.Tensor((64,), T.int32), Y: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=64):
            t, counts = T.get_thread_binding(), T.alloc_shared(257, T.int32)
            for j in T.serial(257):
                counts[j] = j
            T.sync_threads()
            Y[t] = counts[X[t]]

    by_hand = {tw.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
    source = tw.compile(
        program, target="cuda -arch=sm_90a", pass_configs=by_hand
    ).get_kernel_source()
    assert "   ptx::barrier_sync(" not in source
    x, y = np.random.default_rng(0).integers(0, 257, 64, "int32"), np.full(64, -1, "int32")
    tw.compile(program, target=target, pass_configs=by_hand)(x, y)
    np.testing.assert_array_equal(y, x)


def test_nested_lookups_in_an_array_keep_the_source_short():
    @T.prim_func
    def program(X: T.Tensor((32, 16), T.int32), Y: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=32):
            t, table = T.get_thread_binding(), T.alloc_local(16, T.int32)
            for e in T.serial(16):
                table[e] = X[t, e]
            Y[t] = table[table[table[t & 15] & 15] & 15]

    assert len(body_of(program)) < 4000


@pytest.mark.parametrize("target", TARGETS)
def test_a_loop_over_a_reduced_fragment_may_exchange_between_lanes(target):
    @T.prim_func
    def program(X: T.Tensor((32, 16), T.int32), Y: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=128):
            held, sums = T.alloc_fragment((32, 16), T.int32), T.alloc_fragment(32, T.int32)
            T.copy(X, held)
            T.reduce_sum(held, sums, dim=1)
            for i in T.Parallel(32):
                Y[i] = T.shfl_xor(sums[i], 1)

    x, y = np.random.default_rng(0).integers(0, 99, (32, 16), "int32"), np.full(32, -1, "int32")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tw.PerformanceWarning)
        tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x.sum(1)[np.arange(32) ^ 1])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dtype", "reduction"),
    [
        (dtype, name)
        for dtype in ("int32", "uint32")
        for name in ("sum", "min", "max", "bitand", "bitor", "bitxor")
    ]
    + [("float32", "min"), ("float32", "max")],
)
def test_a_whole_warp_reduces_in_one_instruction(target, dtype, reduction):
    @T.prim_func
    def program(X: T.Tensor((16, 32), dtype), Y: T.Tensor((16,), dtype)):
        with T.Kernel(16, threads=32) as y:
            held, result = T.alloc_fragment(32, dtype), T.alloc_fragment(1, dtype)
            T.copy(X[y, :], held)
            getattr(T, f"reduce_{reduction}")(held, result, dim=0)
            Y[y] = result[0]

    assert "ptx::reduce_" in body_of(program)
    assert "shuffle(" not in body_of(program)
    x = np.random.default_rng(0).integers(0, 2**32, (16, 32), "uint32")
    x[0] |= 0x80F00001
    x[1] &= 0x7FFF00FF
    x = x.view(dtype)
    if dtype == "float32":
        x[2, ::2], x[3, 5], x[4, 7] = np.nan, np.inf, -np.inf
        x[np.isnan(x)] = np.nan
    y = np.full(16, 127, dtype)
    tw.compile(program, target=target)(x, y)
    name = {"sum": "add", "min": "fmin", "max": "fmax"}.get(reduction, f"bitwise_{reduction[3:]}")
    np.testing.assert_array_equal(y, getattr(np, name).reduce(x, 1, dtype))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("step", "shift", "runs_ahead"),
    [(64, 0, True), (-64, 0, True), (32, 0, False), (64, 64, False)],
)
def test_a_tensor_that_the_loop_writes_is_loaded_early_only_if_iterations_keep_apart(
    target, step, shift, runs_ahead
):
    @T.prim_func
    def program(X: T.Tensor((8, 1024))):
        with T.Kernel(1, threads=128):
            staged, held = T.alloc_shared((8, 64), T.float32), T.alloc_fragment((8, 64), T.float32)
            for k in T.Pipelined(6, num_stages=3):
                T.copy(X[0, 512 + k * step], staged)
                for i, j in T.Parallel(8, 64):
                    held[i, j] = staged[7 - i, j] + 1
                T.copy(held, X[0, 512 + k * step + shift])

    assert ("copy_async_wait_2" in body_of(program)) == runs_ahead
    x = np.random.default_rng(0).standard_normal((8, 1024), "float32")
    expected = x.copy()
    for k in range(6):
        expected[:, 512 + k * step + shift :][:, :64] = expected[::-1, 512 + k * step :][:, :64] + 1
    tw.compile(program, target=target)(x)
    np.testing.assert_array_equal(x, expected)


def test_threads_share_only_the_iterations_that_do_something():
    assert "(uint4*)&Y[" in source_of(kernels.mostly_idle)
    assert "< 256" not in source_of(kernels.mostly_idle)


def test_a_thread_gathers_several_pieces_of_each_row_that_it_finds():
    assert re.search(r"piece >> 2\) \* 16[^\n]*/ 3", source_of(kernels.windows))


def test_an_unused_copy_goes():
    assert source_of(kernels.copied_twice).count("&X_map, pipe") == 1


@pytest.mark.parametrize("target", [SIM90, pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kept", [16, 64, 256])
@pytest.mark.parametrize(("parts", "rows"), [(1, 128), (2, 64), (3, 64)])
def test_accumulators_that_must_spill_keep_their_values(target, kept, parts, rows):
    @T.prim_func
    def program(
        A: T.Tensor((parts * rows, 64), T.float16),
        B: T.Tensor((256, 64), T.float16),
        C: T.Tensor((parts * rows, kept)),
        Threads: T.Tensor((128,), T.int32),
        chosen: T.int32,
    ):
        with T.Kernel(1, threads=128):
            a, b = (
                T.alloc_shared((parts * rows, 64), T.float16),
                T.alloc_shared((256, 64), T.float16),
            )
            sums = [T.alloc_fragment((rows, 256), T.float32) for _ in range(parts)]
            Threads[T.get_thread_binding()] = 1  # So the block cannot be widened.
            T.copy(A, a)
            T.copy(B, b)
            for c in sums:
                T.clear(c)
            for arm in 0, 1, 2:
                if chosen == arm:
                    for p, c in enumerate(sums):
                        T.gemm(
                            a[p * rows : (p + 1) * rows, :],
                            b,
                            c,
                            transpose_B=True,
                            clear_accum=True,
                        )
            for p, c in enumerate(sums):
                for i, j in T.Parallel(rows, 256):
                    if j < kept:
                        C[p * rows + i, j] = c[i, j]

    warnings.filterwarnings("ignore", ".*ptxas")
    kernel = tw.compile(program, target=target)
    assert ("ptx::wgmma_m" in kernel.get_kernel_source()) == (rows == 64)
    a, b = small_integers((parts * rows, 64), "float16"), small_integers((256, 64), "float16", 1)
    for chosen in range(3):
        c = poisoned((parts * rows, kept), "float32")
        kernel(a, b, c, np.zeros(128, "int32"), chosen)
        np.testing.assert_array_equal(c, a.astype("float32") @ b[:kept].T.astype("float32"))


def test_a_division_of_the_threads_number_needs_no_correction_for_its_sign():
    assert "% 3 < 0" not in source_of(kernels.windows)


def test_the_tests_of_a_mask_are_joined_without_branches():
    @T.prim_func
    def program(X: T.Tensor((64, 64)), rows: T.int32, first: T.int32, last: T.int32):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(64, 64):
                is_seen = i < rows and first <= j and j < last
                X[i, j] = T.if_then_else(is_seen, X[i, j], 0)

    assert "&&" not in body_of(program)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("width", "is_shared"), [(1000, True), (999, False)])
def test_a_vectors_elements_share_a_test_if_no_bound_divides_them(target, width, is_shared):
    @T.prim_func
    def program(X: T.Tensor((3, 2048), T.float16), Y: T.Tensor((3,), T.float32)):
        with T.Kernel(3, threads=128) as row:
            x, total = T.alloc_fragment(2048, T.float32), T.alloc_reducer(1, T.float32, "sum")
            T.copy(X[row, 0], x)
            T.fill(total, 0)
            for j in T.Parallel(2048):
                if j >= 24 and j < width:
                    total[0] += x[j]
            T.copy(total, Y[row])

    x, y = small_integers((3, 2048), "float16"), poisoned((3,), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x[:, 24:width].astype(float).sum(1))
    assert ("step" in body_of(program)) == is_shared
