"""An index that only a call can know, and that leaves its tile, is reported and harms nothing."""

import numpy as np
import pytest
from host_kernels import run_python

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

TABLE = np.random.default_rng(0).random((8, 16), "float32")


@T.macro
def read(tile, index, Y):
    for i in T.Parallel(16):
        Y[i] = tile[index[0], i]  # here


@T.macro
def read_if_positive(tile, index, Y):
    for i in T.Parallel(16):
        Y[i] = T.if_then_else(index[1] > 0, tile[index[1], i], tile[index[0], i])  # here


@T.macro
def write(tile, index, Y):
    for i in T.Parallel(16):
        tile[index[0], i] = Y[i]  # here
    T.copy(tile[3, :], Y)


@T.macro
def copy(tile, index, Y):
    T.copy(tile[index[0], :], Y)  # here


@T.macro
def count_up(tile, index, Y):
    row = T.alloc_var(T.int32, init=index[0])
    while tile[row, 0] > 2:  # here
        row += 1
    T.copy(tile[3, :], Y)


@T.macro
def read_own(tile, index, Y):
    for i in T.Parallel(16):
        own = T.alloc_local((8,), T.float32)
        for k in range(8):
            own[k] = tile[k, i]
        Y[i] = own[index[0]]  # here


def looking_up(use):
    @T.prim_func
    def look_up(X: T.Tensor((8, 16)), index: T.Tensor((2,), T.int32), Y: T.Tensor((16,))):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((8, 16), T.float32)
            T.copy(X, tile)
            use(tile, index, Y)

    return look_up


@pytest.mark.parametrize("use", [read, read_if_positive, write, copy, count_up, read_own])
def test_the_index_is_reported_at_its_line(target, use):
    kernel, y = tw.compile(looking_up(use), target=target), TABLE[3].copy()
    for bad in (8, -1, 2**27):
        with pytest.raises(tw.KernelFault, match=r"(outside the tile|out of bounds).*\n.*# here"):
            kernel(TABLE, np.array([bad, -9], "int32"), y)
    y[:] = TABLE[3] if use is write else np.nan
    kernel(TABLE, np.array([3, -9], "int32"), y)
    np.testing.assert_array_equal(y, TABLE[3])


@pytest.mark.parametrize("dtype", ["int16", "int32"])
@pytest.mark.parametrize("is_looped", [False, True])
def test_a_limit_beyond_the_tile_is_no_guard(target, dtype, is_looped):
    @T.prim_func
    def program(X: T.Tensor((8, 16)), count: T.dtype(dtype), Y: T.Tensor((16,))):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((8, 16), T.float32)
            T.copy(X, tile)
            if is_looped:
                for row in T.serial(T.min(count, 1000)):
                    T.copy(tile[row, :], Y)
            else:
                T.copy(tile[count - 1, :], Y)

    kernel = tw.compile(program, target=target, out_idx=-1)
    with pytest.raises(tw.KernelFault, match=r"outside the tile|out of bounds"):
        kernel(TABLE, 30_000)
    np.testing.assert_array_equal(kernel(TABLE, 4), TABLE[3])


def test_an_index_that_is_known_to_be_inside_is_not_tested():
    @T.macro
    def within(tile, index, Y):
        row = index[0]
        for i in T.Parallel(16):
            if 0 <= row < 8:
                Y[i] = tile[row, i] + tile[index[1] % 8, i] + tile[T.clamp(index[1], 0, 7), i]

    assert "fault" not in tw.compile(looking_up(within), target="sim").get_kernel_source()
    assert "fault" in tw.compile(looking_up(read), target="sim").get_kernel_source()


def test_a_call_that_does_not_wait_leaves_the_report_to_the_next(mock_driver, tmp_path):
    lines = run_python(
        f"""
        from exported import *
        from test_bad_indices import *
        arrays, target = (TABLE, np.zeros(2, "int32"), TABLE[0].copy()), "cuda -arch=sm_90a"
        kernels = {{"read": looking_up(read)}}
        files = tw.build_library({str(tmp_path / "k")!r}, kernels, targets=target)
        os.environ["MOCK_REPORTS"] = "3"
        for _ in range(3):
            try:
                Library(files.library)("read", *arrays, device=1)
            except Failure as failure:
                print(*failure.args)
        """,
        **mock_driver,
    )
    assert lines[1] == lines[3] == "launch 1 stream 0"
    assert lines[2].startswith("5 k_read: ")
    assert lines[2].endswith("outside the tile 'tile', whose shape is (8, 16) (in an earlier call)")


@pytest.mark.gpu
def test_a_gpu_reports_without_a_wait_and_stays_usable():
    torch = pytest.importorskip("torch")
    kernel, x = tw.compile(looking_up(read), out_idx=-1), torch.from_numpy(TABLE).cuda()
    good, bad = (torch.tensor([row, 0], dtype=torch.int32, device="cuda") for row in (3, 2**27))
    kernel(x, good)
    torch.cuda._sleep(200_000_000)
    kernel(x, bad)
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    with pytest.raises(tw.KernelFault, match=r"outside the tile 'tile'.*in an earlier call"):
        kernel(x, good)
    assert torch.equal(kernel(x, good), x[3])


def test_a_full_list_may_be_left_as_it_is(target):
    @T.prim_func
    def places(X: T.Tensor((32, 4), "int32"), Y: T.Tensor((32, 2), "int32")):
        with T.Kernel(1, threads=32):
            row = T.get_thread_binding()
            found, count = T.alloc_local(2, "uint8"), T.alloc_var("int32")
            T.clear(found)
            for i in T.unroll(4):
                found[count] = T.if_then_else(X[row, i] != 0, i, found[count])
                count += X[row, i]
            T.copy(found, Y[row, :])

    x = np.random.default_rng(0).permuted(np.tile(np.int32([0, 0, 1, 1]), (32, 1)), axis=1)
    y = np.full((32, 2), -1, np.int32)
    tw.compile(places, target=target)(x, y)
    np.testing.assert_array_equal(y, x.nonzero()[1].reshape(32, 2))
