"""Programs that run ldmatrix, mma.sync, wgmma and TMA themselves."""

import numpy as np
import pytest
from elementwise import T
from gemms import numpy_type, poisoned, small_integers

import tilewright as tw
from tilewright.compat import _layouts as layouts

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

HOPPER = [
    "cpu",
    pytest.param("sim -arch=sm_90a", id="sim90"),
    pytest.param("cuda", marks=pytest.mark.gpu),
]
BY_HAND = {tw.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}


def operand(shape, dtype, seed):
    values = small_integers(shape, "int8", seed)
    return (
        (values % 5 * 60 if dtype == "uint8" else values)
        .astype("float32")
        .astype(numpy_type(dtype))
    )


def product(a, b):
    return a.astype("float64") @ b.astype("float64").T


@pytest.mark.parametrize("target", HOPPER)
@pytest.mark.parametrize(
    ("shape", "a_type", "b_type", "total"),
    [
        ((16, 16), "float16", "float16", "float32"),
        ((16, 16), "float16", "float16", "float16"),
        ((16, 8), "float16", "float16", "float32"),
        ((16, 16), "bfloat16", "bfloat16", "float32"),
        ((16, 8), "float32", "float32", "float32"),
        ((16, 4), "float32", "float32", "float32"),
        ((16, 32), "int8", "uint8", "int32"),
        ((16, 16), "uint8", "uint8", "int32"),
        ((8, 16), "int8", "int8", "int32"),
        ((16, 32), "float8_e4m3fn", "float8_e5m2", "float32"),
        ((8, 4), "float64", "float64", "float64"),
    ],
)
def test_every_shape_of_mma(target, shape, a_type, b_type, total):
    rows, depth = shape
    run = max(32 // T.dtype(a_type).bits, 1)

    @T.prim_func
    def program(
        A: T.Tensor(shape, a_type), B: T.Tensor((8, depth), b_type), C: T.Tensor((rows, 8), total)
    ):
        with T.Kernel(1, threads=32):
            g, t = T.get_lane_idx() // 4, T.get_lane_idx() % 4
            a, b = T.alloc_local(rows * depth // 32, a_type), T.alloc_local(depth // 4, b_type)
            c = T.alloc_local((2, rows // 4), total)
            for i in T.unroll(rows * depth // 32):
                register = i // run
                a[i] = A[
                    g + register % (rows // 8) * 8,
                    (register // (rows // 8) * 4 + t) * run + i % run,
                ]
            for i in T.unroll(depth // 4):
                b[i] = B[g, (i // run * 4 + t) * run + i % run]
            for i in T.unroll(rows // 4):
                c[1, i] = C[g + i // 2 * 8, 2 * t + i % 2]
            form = f"m{rows}n8k{depth}", "row", "col", a_type, b_type, total
            T.ptx_mma(total, *form, a.data, 0, b.data, 0, c.data, rows // 4, False)
            for i in T.unroll(rows // 4):
                C[g + i // 2 * 8, 2 * t + i % 2] = c[1, i]

    a, b, c = (
        operand(shape, a_type, 0),
        operand((8, depth), b_type, 1),
        operand((rows, 8), total, 2),
    )
    expected = c + product(a, b)
    tw.compile(program, target=target)(a, b, c)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("dtype", "total", "a_transposed", "b_transposed", "columns"),
    [
        ("float16", "float32", False, True, 32),
        ("bfloat16", "float32", True, False, 24),
        ("int8", "int32", False, True, 16),
        ("int8", "int32", True, False, 8),
        ("float32", "float32", False, False, 16),
        ("float64", "float64", False, True, 8),
    ],
)
def test_a_pipelined_gemm_by_the_emitter(target, dtype, total, a_transposed, b_transposed, columns):
    m, n, k, chunk = 64, 2 * columns, 96, 32
    emitter = T.TensorCoreIntrinEmitter(
        dtype, dtype, total, a_transposed, b_transposed, 2, 2, 32, columns, chunk
    )
    a_order, b_order = (-1 if a_transposed else 1), (1 if b_transposed else -1)

    @T.prim_func
    def program(
        A: T.Tensor((2 * m, k)[::a_order], dtype),
        B: T.Tensor((n, k)[::b_order], dtype),
        C: T.Tensor((2 * m, n), total),
    ):
        with T.Kernel(2, threads=emitter.threads) as block:
            a_tile = T.alloc_shared((m, chunk)[::a_order], dtype)
            b_tile = T.alloc_shared((n, chunk)[::b_order], dtype)
            T.annotate_layout({a_tile: T.make_mma_swizzle_layout(a_tile)})
            a = T.alloc_local(emitter.warp_rows * emitter.local_size_a, dtype)
            b = T.alloc_local(emitter.warp_cols * emitter.local_size_b, dtype)
            c = T.alloc_local(emitter.warp_rows * emitter.warp_cols * emitter.local_size_out, total)
            T.clear(c)
            for step in T.Pipelined(k // chunk, num_stages=2):
                T.copy(A[(block * m, step * chunk)[::a_order]], a_tile)
                T.copy(B[(0, step * chunk)[::b_order]], b_tile)
                for part in range(chunk // emitter.micro_size_k):
                    emitter.ldmatrix_a(a, a_tile, part)
                    emitter.ldmatrix_b(b, b_tile, part)
                    emitter.mma(a, b, c)
            emitter.stmatrix(c, C, pid_m=block, pid_n=0)

    a, b, c = operand((2 * m, k), dtype, 0), operand((n, k), dtype, 1), poisoned((2 * m, n), total)
    tw.compile(program, target=target)(
        a.T.copy() if a_transposed else a, b if b_transposed else b.T.copy(), c
    )
    np.testing.assert_array_equal(c, product(a, b))


def core_matrices(tile):
    """Blocks of 8 rows of 16 bytes, as wgmma reads a tile that is not swizzled."""
    return T.Layout(tile.shape, lambda i, j: (i // 8, j // 8, i % 8, j % 8))


def wgmma_program(total="float32", swizzled=True, in_registers=False, sign=1, omit=None):
    """C = sign A B', in two steps of 64 along K. B comes by a TMA descriptor if it is swizzled."""
    fields = (1, 1, 64) if swizzled else (0, 8, 64)
    layout, pitch = (layouts.make_swizzled_layout, 2) if swizzled else (core_matrices, 16)

    @T.prim_func
    def program(
        A: T.Tensor((64, 128), T.float16),
        B: T.Tensor((40, 128), T.float16),
        C: T.Tensor((64, 40), total),
    ):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            row, column = t // 32 * 16 + t % 32 // 4, t % 4 * 2
            a_tile, b_tile = (
                T.alloc_shared((64, 64), T.float16),
                T.alloc_shared((40, 64), T.float16),
            )
            T.annotate_layout({a_tile: layout(a_tile), b_tile: layout(b_tile)})
            full = T.alloc_barrier(1)
            a, c = T.alloc_local(32, T.float16), T.alloc_local(20, total)
            a_desc, b_desc = T.alloc_wgmma_desc(), T.alloc_wgmma_desc()
            T.initialize_wgmma_descriptor(a_desc, T.access_ptr(a_tile, "r"), *fields)
            T.initialize_wgmma_descriptor(b_desc, b_tile.access_ptr("r"), *fields)
            b_map = T.create_tma_descriptor(6, 2, B.data, 128, 40, 2, 256, 64, 40, 1, 1, 0, 3, 2, 0)
            for step in range(2):
                T.copy(A[0, step * 64], a_tile)
                if not swizzled:
                    T.copy(B[0, step * 64], b_tile)
                elif T.shuffle_elect(0):
                    T.mbarrier_arrive_expect_tx(full, 40 * 128 - 16 * (omit == "bytes"))
                    T.tma_load(b_map, full[0], T.address_of(b_tile[0, 0]), step * 64, 0, 0)
                if swizzled and omit != "barrier":
                    T.mbarrier_wait_parity(full, step)
                for k in T.unroll(4 * in_registers):
                    T.ptx_ldmatrix(
                        False, 4, a_tile[t // 32 * 16 + t % 16, k * 16 + t % 32 // 16 * 8], a[k * 8]
                    )
                if omit != "fence":
                    T.warpgroup_arrive()
                for k in T.unroll(4):
                    rest = b_desc.data, k * pitch, c.data, 0, step + k > 0, sign, True
                    kinds = "fp16", "fp16", total.replace("float", "fp")
                    if in_registers:
                        T.ptx_wgmma_rs(total, "m64n40k16", True, *kinds, a.data, k * 8, *rest)
                    else:
                        T.ptx_wgmma_ss(
                            total, "m64n40k16", True, True, *kinds, a_desc.data, k * pitch, *rest
                        )
                T.warpgroup_commit_batch()
                if omit != "wait":
                    T.warpgroup_wait(0)
            for i in T.unroll(20):
                C[row + i % 4 // 2 * 8, i // 4 * 8 + column + i % 2] = c[i]

    return program


def run_wgmma(program, target, total="float32"):
    a, b, c = (
        operand((64, 128), "float16", 0),
        operand((40, 128), "float16", 1),
        poisoned((64, 40), total),
    )
    tw.compile(program, target=target)(a, b, c)
    return c, product(a, b)


@pytest.mark.parametrize("target", HOPPER)
@pytest.mark.parametrize(
    "options",
    [{}, {"swizzled": False}, {"in_registers": True}, {"sign": -1}, {"total": "float16"}],
    ids=str,
)
def test_wgmma_reads_tiles_as_the_program_lays_them_out(target, options):
    c, expected = run_wgmma(wgmma_program(**options), target, options.get("total", "float32"))
    np.testing.assert_array_equal(c, expected * options.get("sign", 1))


@pytest.mark.parametrize(
    ("omit", "report"),
    [
        ("fence", "needs a wgmma fence"),
        ("wait", "race on"),
        ("barrier", "race on b_tile"),
        ("bytes", "deadlock|bytes"),
    ],
)
def test_the_simulator_reports_what_a_program_leaves_out(omit, report):
    with pytest.raises(tw.KernelFault, match=report):
        run_wgmma(wgmma_program(omit=omit), "sim -arch=sm_90a")


def test_a_target_without_the_instruction_says_so():
    with pytest.raises(tw.CompileError, match=r"sm_80 has no instruction (wgmma|mbarrier)"):
        run_wgmma(wgmma_program(), "sim -arch=sm_80")


def test_operands_of_mma_are_checked():
    def trace(allocate, size, shape="m16n8k16"):
        @T.prim_func
        def program():
            with T.Kernel(1, threads=32):
                a, c = T.alloc_local(8, T.float16), allocate(size, T.float32)
                T.ptx_mma("float32", shape, "row", "col", "fp16", "fp16", "fp32", a, 0, a, 0, c, 0)

    with pytest.raises(
        tw.CompileError,
        match="takes 4 whole registers of 4 bytes, but starts at byte 0 of 'c', which has 8",
    ):
        trace(T.alloc_local, 2)
    with pytest.raises(tw.CompileError, match="must be in each thread's own array"):
        trace(T.alloc_fragment, 4)
    with pytest.raises(tw.CompileError, match="no mma of float16 with the shape m16n8k32"):
        trace(T.alloc_local, 4, "m16n8k32")


@pytest.mark.gpu
def test_foreign_code_sees_the_swizzle_and_the_descriptor():
    source = """
    __device__ float at(const float* tile, int i) { return tile[i]; }
    __device__ int is_aligned(const CUtensorMap& map) { return (u64)&map % 64 == 0; }
    """

    @T.prim_func
    def program(X: T.Tensor((8, 32)), Y: T.Tensor((256,))):
        with T.Kernel(1, threads=256, prelude=source):
            tile, t = T.alloc_shared((8, 32), T.float32), T.get_thread_binding()
            T.annotate_layout({tile: layouts.make_swizzled_layout(tile)})
            T.copy(X, tile)
            described = T.create_tma_descriptor(7, 1, X, 256, 4, 32, 1, 0, 0, 0, 0)
            Y[t] = T.call_extern("float32", "at", tile, t) * T.call_extern(
                "int32", "is_aligned", described
            )

    x, y = operand((8, 32), "float32", 0), poisoned((256,), "float32")
    tw.compile(program, target="cuda")(x, y)
    i, j = np.indices((8, 32))
    np.testing.assert_array_equal(y.reshape(8, 32), x[i, j ^ 4 * i])


def as_loaded(rows):
    """What ldmatrix.x4 gives 128 threads, if each warp names the first 16 columns of 16 rows."""
    t, e = np.arange(128)[:, None], np.arange(8)
    return rows[..., t // 32 * 16 + t % 32 // 4 + e // 2 % 2 * 8, t % 4 * 2 + e % 2 + e // 4 * 8]


@T.macro
def load_matrices(tile, first_row, Out, turn):
    t = T.get_thread_binding()
    held = T.alloc_local(8, T.float16)
    T.ptx_ldmatrix(False, 4, tile[first_row + t // 32 * 16 + t % 16, t % 32 // 16 * 8], held[0])
    for e in T.serial(8):
        Out[turn, t, e] = held[e]


@pytest.mark.parametrize("target", HOPPER)
def test_ldmatrix_counts_as_a_use_of_a_tile(target):
    """So the tile is not dropped for only passing values on."""

    @T.prim_func
    def program(
        A: T.Tensor((64, 64), T.float16),
        B: T.Tensor((64, 64), T.float16),
        Out: T.Tensor((1, 128, 8), T.float16),
    ):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), T.float16)
            for i, j in T.Parallel(64, 64):
                tile[i, j] = A[i, j] * 2
            T.copy(tile, B)
            load_matrices(tile, 0, Out, 0)

    a = operand((64, 64), "float16", 0)
    b, out = poisoned((64, 64), "float16"), poisoned((1, 128, 8), "float16")
    tw.compile(program, target=target)(a, b, out)
    np.testing.assert_array_equal(b, 2 * a)
    np.testing.assert_array_equal(out[0], as_loaded(2 * a))


@pytest.mark.parametrize("target", HOPPER)
@pytest.mark.parametrize("rows", [128, 1024])
def test_ldmatrix_waits_for_the_rows_that_it_reads(target, rows):
    """Two copies of the larger tile would not fit."""

    @T.prim_func
    def program(A: T.Tensor((3, rows, 64), T.float16), Out: T.Tensor((3, 128, 8), T.float16)):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((rows, 64), T.float16)
            T.copy(A[0, :, :], tile)
            load_matrices(tile, 64, Out, 0)
            for i, j in T.Parallel(rows, 64):
                tile[i, j] = A[1, i, j] * 2
            load_matrices(tile, 64, Out, 1)
            for i, j in T.Parallel(64, 64):
                tile[64 + i, j] = A[2, 64 + i, j] * 3
            load_matrices(tile, 64, Out, 2)

    a, out = operand((3, rows, 64), "float16", 0), poisoned((3, 128, 8), "float16")
    tw.compile(program, target=target)(a, out)
    np.testing.assert_array_equal(out, as_loaded(a[:, 64:]) * np.arange(1, 4)[:, None, None])
