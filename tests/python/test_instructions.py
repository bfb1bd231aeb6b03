"""What the compiler chooses for a GPU, and that NVRTC takes it without complaint."""

import itertools
import warnings

import pytest
from gemms import gemm

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")
LARGE = (4096, 4096, 4096)


def source(arch, shape=LARGE, tile=(128, 256, 64), **options):
    options = {"dtype": "bfloat16", "out": "bfloat16", "stages": 4, "threads": 256, **options}
    program = gemm(shape, tile, **options)
    return tw.compile(program, target=f"cuda -arch={arch}").get_kernel_source()


@pytest.mark.parametrize(("ta", "tb"), list(itertools.product([False, True], repeat=2)))
def test_hopper_gets_everything_from_the_plain_program(ta, tb):
    text = source("sm_90a", ta=ta, tb=tb, fused=True)
    wanted = [
        "m64n256k16",
        "multicast::cluster",
        "setmaxnreg",
        "stmatrix",
        "tma_store",
        "wait_group.sync.aligned 1",
    ]
    assert [word for word in wanted if word not in text] == []
    assert "bar.sync" not in text


def test_dynamic_sizes_keep_the_copy_engine():
    text = source("sm_90a", T.dynamic("M, N, K"))
    assert "tma_load" in text
    assert "tma_store" in text


@pytest.mark.parametrize("tb", [False, True])
def test_ampere_gets_asynchronous_copies_and_matrix_loads(tb):
    text = source("sm_80", tile=(128, 128, 32), threads=128, tb=tb)
    assert [word for word in ["cp.async.cg", "ldmatrix", "mma.sync"] if word not in text] == []
    assert text.count("ptx::barrier_sync(") == 1


def test_without_a_copy_engine_warps_store_whole_rows_unless_that_costs_a_block():
    options = {"tile": (128, 128, 32), "threads": 128}
    assert "(uint4*)&C[" in source("sm_80", stages=4, **options)
    assert "(u32*)&C[" in source("sm_86", stages=3, **options)  # Two blocks of 48 KiB just fit.


def test_a_pitch_that_the_copy_engine_cannot_take_falls_back_by_itself():
    text = source("sm_90a", (4096, 4096, 4100), tb=False)
    assert "cp.async.ca" in text  # A's rows are 8 bytes apart from a multiple of 16.
    assert "tma_load" in text
    assert "wgmma" in text


def test_elementwise_work_moves_sixteen_bytes_at_a_time():
    @T.prim_func
    def program(X: T.Tensor((1024, 1024), T.float16), Y: T.Tensor((1024, 1024), T.float16)):
        with T.Kernel(8, 32) as (bx, by):
            for i, j in T.Parallel(32, 128):
                row, column = by * 32 + i, bx * 128 + j
                Y[row, column] = T.max(X[row, column], 0)

    text = tw.compile(program, target="cuda -arch=sm_80").get_kernel_source()
    assert "(const uint4*)&X[" in text
    assert "(uint4*)&Y[" in text


@pytest.mark.parametrize(("rows", "threads"), [(64, 128), (192, 384), (256, 512), (256, 1024)])
def test_a_wide_product_compiles_however_few_registers_a_thread_starts_with(rows, threads):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The largest do not fit the register file.
        assert "wgmma" in source("sm_90a", tile=(rows, 256, 32), threads=threads, stages=2)


def text_of(program):
    return tw.compile(program, target="cuda -arch=sm_90a").get_kernel_source()


def test_rows_picked_by_a_tensor_are_fetched_ahead():
    @T.prim_func
    def program(X: T.Tensor((999, 64)), Rows: T.Tensor((8, 32), T.int32), Y: T.Tensor((8, 64, 32))):
        with T.Kernel(1):
            s = T.alloc_shared((32, 64), T.float32)
            for k in T.Pipelined(8, num_stages=3):
                for i, j in T.Parallel(32, 64):
                    s[i, j] = X[Rows[k, i], j]
                for i, j in T.Parallel(64, 32):
                    Y[k, i, j] = s[j, i]

    assert "cp.async.cg" in text_of(program)


def test_neighbouring_atomic_sums_are_one_instruction():
    @T.prim_func
    def program(X: T.Tensor((64, 64)), Y: T.Tensor((64, 64))):
        with T.Kernel(4):
            T.atomic_add(Y, X)

    assert "v4.f32" in text_of(program)


def test_a_row_times_a_matrix_stays_in_registers():
    assert "mma.sync" in source("sm_80", (1, 256, 256), (1, 32, 32), threads=32)
