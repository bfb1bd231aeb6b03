"""A program's own thread block clusters: results, schedules and refusals."""

import numpy as np
import pytest
from gemms import small_integers

import tilewright as tw
import tilewright.language as T
from tilewright.compat._layouts import make_swizzled_layout

SIM = "sim -arch=sm_90a"

pytestmark = pytest.mark.filterwarnings("ignore:.*blocks of a cluster run at once")


@pytest.fixture(params=["cpu", SIM, pytest.param("cuda", marks=pytest.mark.gpu)])
def run(request):
    """Calls a program with a poisoned result after its inputs, and checks that."""

    def check(program, *inputs, expected):
        kernel = tw.compile(program, target=request.param)
        if request.param == SIM:
            assert tw.compile(program, target="cuda -arch=sm_90a")._binary()
        for seed in range(1 if request.param == "cpu" else 3):
            if request.param == SIM:
                kernel._configure_simulator(seed=seed)
            result = np.full_like(expected, 111)
            kernel(*inputs, result)
            np.testing.assert_array_equal(result, expected)

    return check


def random(shape, dtype="float32"):
    return np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)


def from_previous_rank(x, size):
    """What each block gets if all send to the next one of their cluster."""
    return np.roll(x.reshape(-1, size, *x.shape[1:]), 1, axis=1).reshape(x.shape)


def source(program):
    return tw.compile(program, target="cuda -arch=sm_90a").get_kernel_source()


@pytest.mark.parametrize("dims", [(2, 1, 1), (1, 3, 1), (2, 2, 2), (4, 1, 2)], ids=str)
def test_ranks_are_those_of_the_hardware(run, dims):
    n = T.dynamic("n")
    cx, cy, cz = dims

    @T.prim_func
    def program(X: T.Tensor((n, 6, 8), "int32"), Y: T.Tensor((n, 6, 8, 2), "int32")):
        with T.ClusterKernel(8, 6, n, cluster_dims=dims, threads=32) as (bx, by, bz):
            mine = T.alloc_shared((1,), "int32")
            all_ = T.alloc_shared((cx * cy * cz,), "int32")
            rank = T.block_rank_in_cluster()
            mine[0] = X[bz, by, bx]
            T.cluster_sync()
            for other in T.serial(cx * cy * cz):
                T.copy_cluster(mine[0], all_[rank], dst_block=other)
            T.cluster_sync()
            Y[bz, by, bx, 0] = rank
            Y[bz, by, bx, 1] = all_[0] - all_[rank] + 1000 * all_[cx * cy * cz - 1]

    x = random((4, 6, 8), "int32")
    k, j, i = np.indices(x.shape)
    k0, j0, i0 = k - k % cz, j - j % cy, i - i % cx
    rank = i % cx + cx * (j % cy + cy * (k % cz))
    mixed = x[k0, j0, i0] - x + 1000 * x[k0 + cz - 1, j0 + cy - 1, i0 + cx - 1]
    run(program, x, expected=np.stack([rank, mixed], -1).astype("int32"))


def ring(dtype, first, width, signals, step=1, swizzled=False):
    """Each block sends some columns of its tile to the block that is `step` further on."""

    @T.prim_func
    def program(X: T.Tensor((8, 16, 64), dtype), Y: T.Tensor((8, 16, width), dtype)):
        with T.Kernel(8, cluster_dims=4) as b:
            mine = T.alloc_shared((16, 64), dtype)
            theirs = T.alloc_shared((16, 64), dtype)
            landed = T.alloc_cluster_barrier(1)
            if swizzled:
                T.annotate_layout({theirs: make_swizzled_layout(theirs)})
            T.copy(X[b, :, :], mine)
            T.copy_cluster(
                mine[:, 0:width],
                theirs[:, first : first + width],
                dst_block=(T.block_rank_in_cluster() + step) % 4,
                remote_barrier=landed if signals else None,
            )
            if signals:
                T.barrier_wait(landed, 0)
            else:
                T.cluster_sync()
            T.copy(theirs[:, first : first + width], Y[b, :, :])
            T.cluster_sync()

    return program


@pytest.mark.parametrize("signals", [False, True], ids=["sync", "mbarrier"])
@pytest.mark.parametrize(
    ("dtype", "first", "width", "piece"),
    [
        ("float32", 0, 64, 16),
        ("float16", 8, 24, 16),
        ("float32", 2, 6, 8),
        ("float16", 2, 8, 4),
        ("float16", 0, 5, 2),
        ("int8", 3, 16, 1),
    ],
)
def test_a_tile_goes_round_a_ring(run, dtype, first, width, piece, signals):
    program = ring(dtype, first, width, signals)
    x = random((8, 16, 64), dtype)
    run(program, x, expected=from_previous_rank(x, 4)[:, :, :width].copy())
    is_bulk = signals and piece == 16
    assert ("copy_remote(" if is_bulk else f"store_remote_{piece}(") in source(program)
    assert ("acquire.cluster" in source(program)) == signals
    assert ("arrive.release.cluster" in source(program)) == (signals and not is_bulk)


@pytest.mark.parametrize("signals", [False, True], ids=["sync", "mbarrier"])
def test_a_block_sends_to_itself(run, signals):
    x = random((8, 16, 64))
    run(ring("float32", 0, 64, signals, step=0), x, expected=x)


def test_a_copy_follows_a_swizzle(run):
    x = random((8, 16, 64), "float16")
    run(ring("float16", 0, 64, True, swizzled=True), x, expected=from_previous_rank(x, 4))


def test_a_gemm_reads_a_tile_that_was_converted_on_its_way(run):
    @T.prim_func
    def program(X: T.Tensor((2, 64, 64), "float32"), Y: T.Tensor((2, 64, 64), "float32")):
        with T.ClusterKernel(2, cluster_dims=2) as b:
            mine = T.alloc_shared((64, 64), "float32")
            theirs = T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            landed = T.alloc_cluster_barrier(1)
            T.copy(X[b, :, :], mine)
            T.copy_cluster(mine, theirs, dst_block=1 - b, remote_barrier=landed)
            T.barrier_wait(landed, 0)
            T.gemm(theirs, theirs, c, clear_accum=True)
            T.copy(c, Y[b, :, :])

    x = small_integers((2, 64, 64), "float32")
    run(program, x, expected=(x @ x)[::-1])


def test_a_lone_block_is_a_cluster(run):
    @T.prim_func
    def program(X: T.Tensor((3, 64), "float32"), Y: T.Tensor((3, 64), "float32")):
        with T.Kernel(3) as b:
            mine = T.alloc_shared((64,), "float32")
            theirs = T.alloc_shared((64,), "float32")
            T.copy(X[b, :], mine)
            T.copy_cluster(mine, theirs, dst_block=T.block_rank_in_cluster())
            T.cluster_sync()
            T.copy(theirs, Y[b, :])

    x = random((3, 64))
    run(program, x, expected=x)


@pytest.mark.parametrize("arrive", [T.cluster_arrive, T.cluster_arrive_relaxed])
def test_one_thread_sends_between_the_halves_of_barriers(run, arrive):
    @T.prim_func
    def program(X: T.Tensor((8, 4), "float32"), Y: T.Tensor((8, 4), "float32")):
        with T.ClusterKernel(8, cluster_dims=4) as b:
            slots = T.alloc_shared((20,), "float32")
            landed = T.alloc_barrier(4)
            rank = T.block_rank_in_cluster()
            arrive()
            T.copy(X[b, :], slots[0:4])
            T.cluster_wait()
            for other in T.serial(4):
                if T.get_thread_binding() == 0:
                    mine = slots[4 * (1 + rank) : 4 * (2 + rank)]
                    T.copy_cluster(slots[0:4], mine, dst_block=other, remote_barrier=landed)
            T.barrier_wait(landed, 0)
            T.cluster_arrive()
            for i in T.Parallel(4):
                Y[b, i] = slots[4 + i] + slots[8 + i] + slots[12 + i] + slots[16 + i]
            T.cluster_wait()

    x = random((8, 4))
    run(program, x, expected=x.reshape(2, 4, 4).sum(1).repeat(4, axis=0))


def test_a_tile_is_used_again_after_remote_arrivals(run):
    @T.prim_func
    def program(X: T.Tensor((4, 5, 256), "float32"), Y: T.Tensor((4, 5, 256), "float32")):
        with T.ClusterKernel(4, cluster_dims=2) as b:
            mine = T.alloc_shared((256,), "float32")
            theirs = T.alloc_shared((256,), "float32")
            full = T.alloc_cluster_barrier(1)
            empty = T.alloc_cluster_barrier(128)
            other = 1 - T.block_rank_in_cluster()
            for k in T.serial(5):
                T.copy(X[b, k, :], mine)
                T.copy_cluster(mine, theirs, dst_block=other, remote_barrier=full)
                T.barrier_wait(full, k % 2)
                T.copy(theirs, Y[b, k, :])
                T.mbarrier_arrive(empty, other)
                T.barrier_wait(empty, k % 2)

    x = random((4, 5, 256))
    run(program, x, expected=from_previous_rank(x, 2))


@pytest.mark.parametrize("mask", [0b1111, 0b0011, 0b1010, 0b0100], ids=bin)
def test_a_multicast_brings_the_first_blocks_tile(run, mask):
    @T.prim_func
    def program(X: T.Tensor((8, 3, 16, 64), "float16"), Y: T.Tensor((8, 3, 16, 64), "float16")):
        with T.ClusterKernel(8, cluster_dims=4) as b:
            tile = T.alloc_shared((16, 64), "float16")
            for k in T.Pipelined(3, num_stages=2):
                T.copy_cluster(X[b, k, :, :], tile, cluster_mask=mask)
                T.copy(tile, Y[b, k, :, :])

    x = random((8, 3, 16, 64), "float16")
    first = (mask & -mask).bit_length() - 1
    run(program, x, expected=x[[b - b % 4 + first if mask >> b % 4 & 1 else b for b in range(8)]])


def test_warp_roles_multicast_a_gemms_operand(run):
    @T.prim_func
    def program(
        A: T.Tensor((128, 320), "float16"),
        B: T.Tensor((320, 256), "float16"),
        C: T.Tensor((128, 256), "float32"),
    ):
        with T.ClusterKernel(4, 2, cluster_dims=2, threads=256) as (bx, by):
            a = T.alloc_shared((2, 64, 64), "float16")
            b = T.alloc_shared((2, 64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            full = T.alloc_cluster_barrier([128, 128])
            empty = T.alloc_cluster_barrier([256, 256])
            if T.get_thread_binding() >= 128:
                for k in T.serial(5):
                    s = k % 2
                    T.barrier_wait(empty[s], (k // 2 + 1) % 2)
                    T.tma_copy(A[by * 64, k * 64], a[s, :, :], barrier=full[s], cluster_mask=0b11)
                    T.tma_copy(B[k * 64, bx * 64], b[s, :, :], barrier=full[s])
                    T.barrier_arrive(full[s])
            else:
                T.clear(c)
                for k in T.serial(5):
                    T.barrier_wait(full[k % 2], k // 2 % 2)
                    T.gemm(a[k % 2, :, :], b[k % 2, :, :], c)
                    T.barrier_arrive(empty[k % 2], 0)
                    T.barrier_arrive(empty[k % 2], 1)
                T.copy(c, C[by * 64, bx * 64])
            T.cluster_sync()

    x, y = small_integers((128, 320), "float16"), small_integers((320, 256), "float16")
    run(program, x, y, expected=x.astype("float32") @ y.astype("float32"))
    assert "multicast::cluster" in source(program)
    assert "arrive.release.cluster" not in source(program)


def own_split_k(m, n, syncs_first, splits=1):
    @T.prim_func
    def program(
        A: T.Tensor((m, 512), "float16"),
        B: T.Tensor((512, n), "float16"),
        C: T.Tensor((m, n), "float32"),
    ):
        with T.ClusterKernel(n // 64, m // 64, 2, cluster_dims=(1, 1, 2)) as (bx, by, bz):
            a = T.alloc_shared((64, 64), "float16")
            b = T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            part = T.alloc_shared((64, 64), "float32")
            if syncs_first:
                T.cluster_sync()
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2, splits=splits):
                T.copy(A[by * 64, (bz * 4 + k) * 64], a)
                T.copy(B[(bz * 4 + k) * 64, bx * 64], b)
                T.gemm(a, b, c)
            if not syncs_first:
                T.cluster_sync()
            if bz == 1:
                T.copy(c, part)
                T.copy_cluster(part, part, dst_block=0)
            T.cluster_sync()
            if bz == 0:
                for i, j in T.Parallel(64, 64):
                    C[by * 64 + i, bx * 64 + j] = c[i, j] + part[i, j]

    return program


@pytest.mark.parametrize("syncs_first", [False, True])
def test_a_pipelined_gemm_adds_up_across_its_cluster(run, syncs_first):
    program = own_split_k(192, 128, syncs_first)
    x, y = small_integers((192, 512), "float16"), small_integers((512, 128), "float16")
    run(program, x, y, expected=x.astype("float32") @ y.astype("float32"))
    assert ("copy_async" if syncs_first else "tma_load") in source(program)


@pytest.mark.filterwarnings("ignore:.*a cluster of its own")
@pytest.mark.parametrize("splits", [1, 2])
def test_the_compiler_forms_no_cluster_within_the_programs(splits):
    lowered = tw.compile(own_split_k(4096, 4096, False, splits), target=SIM)._lowered()
    assert " cluster 2 " in lowered
    assert "persistent" not in lowered and "multicast" not in lowered


def test_blocks_meet_through_a_tensor(run):
    @T.prim_func
    def program(X: T.Tensor((4, 256), "float32"), Y: T.Tensor((4, 256), "float32")):
        scratch = T.alloc_global((4, 256), "float32")
        with T.ClusterKernel(4, cluster_dims=2) as b:
            written = T.alloc_cluster_barrier(128)
            T.copy(X[b, :], scratch[b, :])
            T.barrier_arrive(written, 1 - b % 2)
            T.barrier_wait(written, 0)
            T.copy(scratch[b ^ 1, :], Y[b, :])

    x = random((4, 256))
    run(program, x, expected=from_previous_rank(x, 2))
    assert "arrive.release.cluster" in source(program)


def test_a_barrier_orders_the_stores_of_two_blocks(run):
    @T.prim_func
    def program(X: T.Tensor((2, 64, 64), "float16"), Y: T.Tensor((64, 64), "float32")):
        with T.ClusterKernel(2, cluster_dims=2) as b:
            a = T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.copy(X[b, :, :], a)
            T.gemm(a, a, c, clear_accum=True)
            for turn in T.serial(2):
                if turn == b:
                    T.copy(c, Y)
                T.cluster_sync()

    x = small_integers((2, 64, 64), "float16")
    run(program, x, expected=(x[1] @ x[1]).astype("float32"))


def test_tilelangs_questions_about_the_cluster(tilelang, run):
    L = tilelang.language

    @L.prim_func
    def program(Y: L.Tensor((6, 4, 2), "int32")):
        with L.ClusterKernel(4, 6, cluster_dims=[2, 3]) as (bx, by):
            assert L.get_cluster_dims() == [2, 3, 1] and L.get_cluster_size() == 6
            assert L.get_cluster_extents() == [2, 2, 1] and L.get_cluster_extent(1) == 2
            Y[by, bx, 0] = L.get_cluster_id()
            Y[by, bx, 1] = L.KernelLaunchFrame.Current().get_cluster_ids()[1]

    j, i = np.indices((6, 4), "int32")
    run(program, expected=np.stack([i // 2, j // 3], -1))


def test_the_ir_can_be_parsed():
    for program in (ring("float16", 0, 5, True), own_split_k(64, 64, False)):
        text = str(program)
        assert "in clusters of (" in text
        assert str(tw._native.parse_function(text, "ring.ir")) == text


@pytest.mark.parametrize("arch", ["sm_80", "gfx90a"])
def test_a_target_without_clusters_refuses(arch):
    with pytest.raises(tw.CompileError, match=f"{arch} has no thread block clusters"):
        tw.compile(ring("float32", 0, 64, False), target=f"sim -arch={arch}")._lowered()


@pytest.mark.parametrize(
    ("grid", "dims", "message"),
    [
        ((6,), 4, "axis 0, 6, is not a multiple of the cluster's, 4"),
        ((4,), (2, 2), "axis 1, 1, is not a multiple of the cluster's, 2"),
        ((4, 4), (4, 4), "a cluster has 1 to 8 blocks, not 4 x 4"),
        ((4,), 0, "a cluster has 1 to 8 blocks, not 0"),
        ((4,), (1, 1, 1, 1), "a cluster has one to three axes, not 4"),
        ((4,), 1.5, "cluster_dims must be constant integers"),
    ],
)
def test_a_cluster_must_fit_the_grid(grid, dims, message):
    with pytest.raises(tw.CompileError, match=message):

        @T.prim_func
        def program(Y: T.Tensor((1,), "int32")):
            with T.ClusterKernel(*grid, cluster_dims=dims):
                Y[0] = 1


@pytest.mark.parametrize("target", ["cpu", SIM, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_grid_of_run_time_size_is_checked(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(Y: T.Tensor((2, n), "int32")):
        with T.ClusterKernel(n, 2, cluster_dims=2) as (bx, by):
            Y[by, bx] = 1

    for length in (1, 3):
        with pytest.raises(tw.KernelFault, match="axis 0, n, is not a multiple of the cluster's"):
            tw.compile(program, target=target)(np.zeros((2, length), "int32"))
    y = np.zeros((2, 4), "int32")
    tw.compile(program, target=target)(y)
    assert y.all()


def _lay_out_late(X, s):
    T.copy_cluster(s, s, dst_block=1)
    T.annotate_layout({s: make_swizzled_layout(s)})


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda X, s: T.copy_cluster(s, s, dst_block=2), "cluster of 2 has no block of rank 2"),
        (lambda X, s: T.copy_cluster(X[0, 0], s, dst_block=1), "goes between shared tiles"),
        (lambda X, s: T.copy_cluster(s, X[0, 0], cluster_mask=3), "goes from a tensor to a"),
        (lambda X, s: T.copy_cluster(X[0, 0], s, cluster_mask=4), "the mask 4 must name some"),
        (lambda X, s: T.copy_cluster(s, s, dst_block=1, cluster_mask=3), "not both"),
        (lambda X, s: T.copy_cluster(s, s, remote_barrier=s), "needs dst_block="),
        (lambda X, s: T.copy_cluster(X[0, 1], s, cluster_mask=3), "multicast needs TMA.*column"),
        (
            lambda X, s: T.copy_cluster(X[0:8, :], T.view(s, (8, 128)), cluster_mask=3),
            "TMA cannot multicast 'X'",
        ),
        (_lay_out_late, "the layout of 's' must be given before"),
    ],
)
def test_what_cannot_be_copied_is_refused(wrong, message):
    with pytest.raises(tw.CompileError, match=message):

        @T.prim_func
        def program(X: T.Tensor((16, 128), "float16")):
            with T.ClusterKernel(2, cluster_dims=2):
                s = T.alloc_shared((16, 64), "float16")
                T.clear(s)
                wrong(X, s)

        tw.compile(program, target=SIM)._lowered()
