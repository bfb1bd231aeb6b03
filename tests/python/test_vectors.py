"""Vector types, sized loads and stores, and pointers."""

import ml_dtypes
import numpy as np
import pytest
from elementwise import T, bits
from gemms import poisoned, small_integers

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

RANDOM = np.random.default_rng(3)


def run(program, target, *arrays):
    tw.compile(program, target=target)(*arrays)
    return arrays[-1]


def test_the_types_say_what_they_hold():
    kind = T.bfloat16x2
    assert (kind, kind.lanes, kind.bits, kind.bytes) == ("bfloat16x2", 2, 16, 4)
    assert kind.with_lanes(1) == T.bfloat16 and T.half.with_lanes(8) == T.float16x8
    assert (T.float4_e2m1fnx2.bytes, T.float32.type_code, T.uint8x4.type_code) == (1, 2, 1)


def test_pairs_in_a_local_array_and_its_view(target):
    @T.prim_func
    def program(X: T.Tensor((5, 32, 8), T.bfloat16), Y: T.Tensor((32, 8), T.bfloat16)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            largest = T.alloc_local(4, T.bfloat16x2)
            flat = T.view(largest, (8,), T.bfloat16)
            for i in T.unroll(5):
                for j in T.unroll(4):
                    pair = T.abs2(T.bfloat16x2(X[i, t, 2 * j], X[i, t, 2 * j + 1]))
                    if i == 0:
                        largest[j] = pair
                    else:
                        largest[j] = T.max2(pair, largest[j])
            for j in T.vectorized(8):
                Y[t, j] = flat[j]

    x = RANDOM.standard_normal((5, 32, 8)).astype(ml_dtypes.bfloat16)
    y = run(program, target, x, poisoned((32, 8), "bfloat16"))
    np.testing.assert_array_equal(bits(y), bits(np.abs(x).max(0)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_packed_arithmetic_on_tensors_of_pairs(target, dtype):
    @T.prim_func
    def program(X: T.Tensor((3, 40), dtype + "x2"), Y: T.Tensor((6, 40), dtype + "x2")):
        with T.Kernel(1):
            for i in T.Parallel(40):
                a, b, c = X[0, i], X[1, i], X[2, i]
                Y[0, i], Y[1, i], Y[2, i] = T.add2(a, b), T.sub2(a, b), T.mul2(a, b)
                Y[3, i], Y[4, i], Y[5, i] = T.fma2(a, b, c), T.min2(a, b), 1 - a * b[1]

    x = small_integers((3, 80), dtype)
    a, b, c = x.astype("float32")
    expected = [a + b, a - b, a * b, a * b + c, np.minimum(a, b), 1 - a * b[1::2].repeat(2)]
    y = run(program, target, x, poisoned((6, 80), dtype))
    np.testing.assert_array_equal(y.astype("float32"), expected)


def test_a_variable_of_vectors_is_assigned_at_once(target):
    @T.prim_func
    def program(X: T.Tensor((7, 4), T.int32), Y: T.Tensor((2, 4), T.int32)):
        with T.Kernel(1, threads=1):
            total = T.alloc_var(T.int32x4, X[0, 0:4])
            first = total
            for i in range(1, 7):
                total = T.Shuffle([total], [3, 0, 1, 2]) + X[i, T.Ramp(0, 1, 4)]
            Y[0, 0:4] = total
            Y[1, T.Ramp(3, -1, 4)] = first

    x = RANDOM.integers(-99, 99, (7, 4), "int32")
    total = sum(np.roll(row, 6 - i) for i, row in enumerate(x))
    np.testing.assert_array_equal(
        run(program, target, x, poisoned((2, 4), "int32")), [total, x[0, ::-1]]
    )


def test_vectors_are_reinterpreted_and_shuffled_with_the_first_lane_lowest(target):
    @T.prim_func
    def program(X: T.Tensor((32,), T.uint64), Y: T.Tensor((32, 3), T.uint64)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            halves = T.reinterpret(X[t], T.float16x4)
            Y[t, 0] = T.reinterpret(T.extract_lane(halves, 2), T.uint16)
            Y[t, 1] = T.reinterpret(T.reinterpret(halves, T.int8x8) ^ T.int8(1), T.uint64)
            Y[t, 2] = T.reinterpret(T.shfl_xor(halves, 5), T.uint64)

    x = RANDOM.integers(0, 2**64, 32, "uint64")
    expected = [x.view("uint16")[2::4], (x.view("uint8") ^ 1).view("uint64"), x[np.arange(32) ^ 5]]
    np.testing.assert_array_equal(run(program, target, x, poisoned((32, 3), "uint64")).T, expected)


def test_vectors_of_unlike_lengths_are_refused():
    with pytest.raises(tw.CompileError, match="has 2 lanes, but 4 are needed"):

        @T.prim_func
        def program(Y: T.Tensor((1,), T.int32x4)):
            with T.Kernel(1):
                Y[0] = T.int32x2(1, 2)


@pytest.mark.parametrize(
    ("size", "dtype", "width"),
    [
        (32, "int8", 64),
        (64, "float32", 1),
        (128, "float16", 64),
        (128, "int64", 6),
        (256, "float32", 4),
    ],
)
def test_sized_loads_and_stores(target, size, dtype, width):
    run_length = size // T.dtype(dtype).bits
    shape = 192 * run_length // width, width
    load, store = getattr(T, f"ldg{size}"), getattr(T, f"stg{size}")

    @T.prim_func
    def program(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=192):
            t = T.get_thread_binding()
            at, to = t * run_length, (191 - t) * run_length
            words = load(X[at // width, at % width], pred=t % 3 != 0)
            store(Y[to // width, to % width], words, pred=t % 5 != 0)

    x, y = small_integers(shape, dtype), np.full(shape, 9, dtype)
    t = np.arange(192)[:, None]
    expected = np.where(t % 5 == 0, 9, np.where(t % 3 == 0, 0, x.reshape(192, -1)))[::-1]
    np.testing.assert_array_equal(run(program, target, x, y).reshape(192, -1), expected)


def test_a_sized_access_is_one_instruction():
    @T.prim_func
    def program(X: T.Tensor((1024,), T.float16), Y: T.Tensor((1024,), T.float16)):
        with T.Kernel(1):
            t = T.get_thread_binding()
            T.stg128(Y[t * 8 : t * 8 + 8], T.ldg128(X[t * 8 : t * 8 + 8]))

    source = tw.compile(program, target="sim").get_kernel_source()
    assert source.count("uint4*)&X[") == source.count("uint4*)&Y[") == 1


def test_sized_accesses_of_a_shared_tile(target):
    @T.prim_func
    def program(X: T.Tensor((64, 4), T.uint32), Y: T.Tensor((64, 2), T.uint64)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            tile = T.alloc_shared((64, 8), T.float16)
            T.sts128(tile[t, 0], X[t, 0:4])
            Y[t, 0] = T.reinterpret(T.lds64(tile[63 - t, 4]), T.uint64)
            Y[t, 1] = T.lds32(tile[t ^ 1, 2])

    x = RANDOM.integers(0, 2**32, (64, 4), "uint32")
    expected = [x.view("uint64")[::-1, 1], x[np.arange(64) ^ 1, 1]]
    np.testing.assert_array_equal(run(program, target, x, poisoned((64, 2), "uint64")).T, expected)


def test_pointers_by_their_offsets(target):
    @T.prim_func
    def program(X: T.Tensor((16, 32), T.float16), Y: T.Tensor((2, 16, 32), T.float16)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            tile = T.alloc_shared((16, 32), T.float16)
            source = T.tvm_access_ptr(T.type_annotation(T.float16), X.data, (63 - t) * 8, 8, 1)
            T.prefetch_l2(X[t // 4, 0])
            T.ptx_cp_async(tile.access_ptr("w", offset=t * 8), source, 8)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.copy(tile, Y[0, :, :])
            later = T.make_tensor(
                T.handle_add_byte_offset(T.address_of(X[2, 0]), 64), (13, 32), T.float16
            )
            T.copy(later[0:16, :], Y[1, :, :])

    x = small_integers((16, 32), "float16")
    y = run(program, target, x, poisoned((2, 16, 32), "float16"))
    np.testing.assert_array_equal(y[0].reshape(64, 8), x.reshape(64, 8)[::-1])
    np.testing.assert_array_equal(y[1], np.pad(x[3:], ((0, 3), (0, 0))))


def test_atomic_sums_of_vectors_give_what_was_there(target):
    @T.prim_func
    def program(X: T.Tensor((32, 4)), Sums: T.Tensor((32, 4)), Y: T.Tensor((32, 4))):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            Y[t, 0:2] = T.atomic_addx2(Sums[t, 0], X[t, 0], return_prev=True)
            Y[t, 2:4] = T.atomic_add(Sums[t, 2], T.float32x2(X[t, 2], X[t, 3]), return_prev=True)

    x, before = small_integers((2, 32, 4), "float32")
    sums = before.copy()
    np.testing.assert_array_equal(
        run(program, target, x, sums, poisoned((32, 4), "float32")), before
    )
    np.testing.assert_array_equal(sums, before + x)


def test_dot_products_of_four_bytes(target):
    @T.prim_func
    def program(X: T.Tensor((2, 32, 8), T.int8), Y: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            total = T.alloc_local(1, T.int32)
            total[0] = t
            for k in range(2):
                T.dp4a(X[0, t, 4 * k], X[1, t, 4 * k], total[0])
            Y[t] = total[0]

    x = RANDOM.integers(-128, 128, (2, 32, 8), "int8")
    expected = (x[0].astype("int32") * x[1]).sum(1) + np.arange(32)
    np.testing.assert_array_equal(run(program, target, x, poisoned((32,), "int32")), expected)


def test_each_thread_has_its_own_slices(target):
    @T.prim_func
    def program(X: T.Tensor((32, 4)), Sums: T.Tensor((5, 4)), Y: T.Tensor((32, 4))):
        with T.Kernel(1, threads=32):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                T.atomic_addx4(Sums[t % 5, 0:4], X[t, 0:4])
                Y[31 - t, :] = X[t, :]

    x, sums = small_integers((32, 4), "float32"), np.zeros((5, 4), "float32")
    np.testing.assert_array_equal(
        run(program, target, x, sums, poisoned((32, 4), "float32")), x[::-1]
    )
    np.testing.assert_array_equal(sums, [x[row::5].sum(0) for row in range(5)])


def test_a_threads_copy_may_be_too_small_for_the_instruction(target):
    @T.prim_func
    def program(X: T.Tensor((96,), T.float16), Y: T.Tensor((96,), T.float16)):
        with T.Kernel(1, threads=32):
            t, tile = T.get_thread_binding(), T.alloc_shared(96, T.float16)
            for i in T.vectorized(3):
                T.ptx_cp_async(T.access_ptr(tile[3 * t + i]), T.access_ptr(X[3 * t + i]), 1)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.copy(tile, Y)

    x = small_integers((96,), "float16")
    np.testing.assert_array_equal(run(program, target, x, poisoned((96,), "float16")), x)


def test_a_parameter_cannot_be_a_vector():
    with pytest.raises(tw.CompileError, match="the type of a scalar is needed here, not int8x4"):

        @T.prim_func
        def program(x: T.int8x4):
            pass


def test_an_address_counts_bytes(target):
    @T.prim_func
    def program(X: T.Tensor((64,), T.float32), Y: T.Tensor((3, 4), T.float32)):
        with T.Kernel(1):
            tile = T.alloc_shared(4, T.float16)
            T.copy(T.make_tensor(T.uint64(T.address_of(X[0])) + 16, (4,), T.float32), Y[0, :])
            for i in T.Parallel(4):
                Y[1, i] = T.uint64(T.address_of(X[i])) - T.uint64(T.address_of(X[0]))
                Y[2, i] = T.uint32(T.address_of(tile[i])) - T.uint32(T.address_of(tile[0]))

    x = small_integers((64,), "float32")
    y = run(program, target, x, poisoned((3, 4), "float32"))
    np.testing.assert_array_equal(y, [x[4:8], [0, 4, 8, 12], [0, 2, 4, 6]])


def test_the_offset_of_a_pointer_counts_the_gaps_between_rows(target):
    @T.prim_func
    def program(X: T.StridedTensor((4, 4), (8, 1), T.uint32), Y: T.Tensor((4,), T.uint32)):
        with T.Kernel(1):
            for i in T.Parallel(4):
                Y[i] = T.ldg32(T.tvm_access_ptr(T.uint32, X.data, i * 8 + 1, 1, 1))

    x = RANDOM.integers(0, 999, (4, 8), "uint32")[:, :4]
    np.testing.assert_array_equal(run(program, target, x, np.zeros(4, "uint32")), x[:, 1])


def test_what_starts_outside_a_row_does_not_reach_the_next(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((2, n), T.float32), Y: T.Tensor((3, 2, n), T.float32)):
        pairs = T.view(Y, (3, 2, n // 2), T.float32x2, strides=(n, n // 2, 1))
        with T.Kernel(1):
            for i in T.Parallel(4):
                T.stg128(Y[0, 0, 4 * i], T.ldg128(X[0, 4 * i]))
                T.atomic_add(Y[1, 0, 4 * i : 4 * i + 4], X[0, 4 * i : 4 * i + 4] + 1)
            for i in T.Parallel(8):
                T.atomic_add(pairs[2, 0, i], 3.0)

    x, expected = small_integers((2, 8), "float32"), np.zeros((3, 2, 8), "float32")
    expected[:, 0] = x[0], x[0] + 1, np.full(8, 3)
    np.testing.assert_array_equal(run(program, target, x, np.zeros_like(expected)), expected)


def test_atomic_additions_to_scattered_lanes(target):
    @T.prim_func
    def program(X: T.Tensor((4,), T.float32), Y: T.Tensor((4, 2), T.float32)):
        with T.Kernel(1, threads=1):
            T.atomic_add(Y[T.Ramp(0, 1, 4), 1], X[T.Ramp(3, -1, 4)])

    x = small_integers((4,), "float32")
    y = run(program, target, x, np.zeros((4, 2), "float32"))
    np.testing.assert_array_equal(y.T, [np.zeros(4), x[::-1]])


def test_a_named_slice_keeps_its_lanes(target):
    @T.prim_func
    def program(X: T.Tensor((4,), T.float32), Y: T.Tensor((4,), T.float32)):
        with T.Kernel(1, threads=1):
            held = T.alloc_local(4, T.float32)
            T.copy(X, held)
            low = held[0:2]
            held[0:2] = held[2:4]
            held[2:4] = low
            T.copy(held, Y)

    x = np.arange(4, dtype="float32")
    np.testing.assert_array_equal(run(program, target, x, poisoned((4,), "float32")), [2, 3, 0, 1])


def test_copies_move_whole_vectors(target):
    @tw.jit(target=target)
    def transposed(X):
        m, n = T.const("m, n")
        X: T.Tensor((m, n), T.float32x2)
        Y = T.empty((n, m), T.float32x2)
        with T.Kernel(1):
            tile, turned = T.alloc_shared((m, n), X.dtype), T.alloc_shared((n, m), X.dtype)
            for i, j in T.Parallel(m, n):
                T.copy(X[i, j], tile[i, j])
            T.transpose(tile, turned)
            T.copy(turned, Y)
        return Y

    x = small_integers((3, 10), "float32")
    np.testing.assert_array_equal(transposed(x), x.reshape(3, 5, 2).swapaxes(0, 1).reshape(5, 6))


def test_a_scan_does_not_take_lanes_for_neighbours():
    with pytest.raises(tw.CompileError, match="cannot hold vectors"):

        @T.prim_func
        def program():
            with T.Kernel(1):
                T.cumsum(T.alloc_shared((4, 8), T.float32x2), dim=1)


def test_operands_that_need_statements_run_only_when_chosen(target):
    @T.prim_func
    def program(X: T.Tensor((16,), T.uint32), Y: T.Tensor((5, 32), T.uint32)):
        with T.Kernel(1, threads=32):
            t, tile = T.get_thread_binding(), T.alloc_shared(16, T.uint32)
            T.copy(X, tile)
            Y[0, t] = T.if_then_else(t < 16, T.lds32(tile[t]), T.uint32(7))
            Y[1, t] = T.lds64(tile[2 * t])[1] if t < 8 else T.uint32(7)
            Y[2, t] = t < 16 and T.any_sync(t == 3, 0xFFFF) != 0
            Y[3, t] = t >= 4 or T.atomic_add(Y[4, t], 1, return_prev=True) == 1

    x, t = RANDOM.integers(0, 99, 16, "uint32"), np.arange(32)
    y = run(program, target, x, np.zeros((5, 32), "uint32"))
    expected = [np.r_[x, [7] * 16], np.r_[x[1::2], [7] * 24], t < 16, t >= 4, t < 4]
    np.testing.assert_array_equal(y, expected)
