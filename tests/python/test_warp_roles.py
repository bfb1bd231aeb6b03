"""Parts of a block that work by themselves, and programs that schedule themselves."""

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

M, N, K = 100, 72, 200


def check_product(program, target, misaligned=False):
    a, b = small_integers((M, K), "float16"), small_integers((K, N), "float16")
    if misaligned:
        a = np.concatenate([np.zeros(1, a.dtype), a.ravel()])[1:].reshape(a.shape)
    c = poisoned((M, N), "float32")
    kernel = tw.compile(program, target=target)
    kernel(a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b)
    return kernel


def ring_product(stages, producer, asynchronous):
    @T.prim_func
    def program(
        A: T.Tensor((M, K), T.float16), B: T.Tensor((K, N), T.float16), C: T.Tensor((M, N))
    ):
        with T.Kernel(2, 2, threads=256) as (bx, by):
            a = T.alloc_shared((stages, 64, 32), T.float16)
            b = T.alloc_shared((stages, 32, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            full = T.alloc_barrier([128] * stages)
            empty = T.alloc_barrier([128] * stages)
            T.clear(c)
            for k in range(T.ceildiv(K, 32)):
                slot, phase = k % stages, k // stages % 2
                with T.ws(producer):
                    T.barrier_wait(empty[slot], phase ^ 1)
                    T.tma_copy(A[by * 64, k * 32], a[slot, :, :], barrier=full[slot])
                    T.tma_copy(B[k * 32, bx * 64], b[slot, :, :], barrier=full[slot])
                    T.barrier_arrive(full[slot])
                with T.ws(1 - producer):
                    T.barrier_wait(full[slot], phase)
                    if asynchronous:
                        T.wgmma_gemm(a[slot, :, :], b[slot, :, :], c)
                        T.wait_wgmma(0)
                    else:
                        T.gemm(a[slot, :, :], b[slot, :, :], c)
                    T.barrier_arrive(empty[slot])
            with T.ws(1 - producer):
                T.copy(c, C[by * 64, bx * 64])

    return program


@pytest.mark.parametrize(
    ("stages", "producer", "asynchronous", "misaligned"),
    [(1, 0, False, False), (2, 1, True, False), (3, 0, True, True)],
)
def test_a_ring_of_mbarriers(target, stages, producer, asynchronous, misaligned):
    check_product(ring_product(stages, producer, asynchronous), target, misaligned)


def test_a_ring_needs_no_other_barrier_and_uses_the_engines():
    lowered = tw.compile(ring_product(2, 1, True), target="sim -arch=sm_90a")._lowered()
    assert lowered.count("barrier_sync") == 1
    assert "tma_load" in lowered
    assert "wgmma." in lowered


def test_the_cpu_says_when_it_runs_thread_by_thread():
    with pytest.warns(tw.PerformanceWarning, match="wait for each other.*thread by thread"):
        tw.compile(ring_product(2, 1, True), target="cpu")


def gathering_product():
    @T.prim_func
    def program(
        A: T.Tensor((M, K), T.float16), B: T.Tensor((K, N), T.float16), C: T.Tensor((M, N))
    ):
        with T.Kernel(1, threads=384):
            a = T.alloc_shared((2, 128, 32), T.float16)
            b = T.alloc_shared((2, 32, 80), T.float16)
            c = T.alloc_fragment((64, 80), T.float32)
            full, empty = T.alloc_barrier([128, 128]), T.alloc_barrier([256, 256])
            t = T.get_thread_binding()
            group = t // 128
            if t >= 256:
                T.dec_max_nreg(40)
                for k in range(7):
                    T.barrier_wait(empty[k % 2], k // 2 + 1)
                    for j in T.unroll(0, 32, 8):
                        T.ptx_cp_async(
                            T.access_ptr(a[k % 2, t - 256, j], "w"),
                            T.access_ptr(A[t - 256, k * 32], "r", offset=j),
                            8,
                            k * 32 + j < K,
                        )
                    T.copy(B[k * 32, 0], b[k % 2, :, :])
                    T.cp_async_barrier_noinc(full[k % 2])
            elif group == 0:
                consume(a, b, c, full, empty, C, group)
            else:
                consume(a, b, c, full, empty, C, group)

    return program


@T.macro
def consume(a, b, c, full, empty, C, group):
    T.inc_max_nreg(232)
    for k in range(7):
        T.barrier_wait(full[k % 2], k // 2)
        T.wgmma_gemm(
            a[k % 2, group * 64 : group * 64 + 64, :], b[k % 2, :, :], c, clear_accum=k == 0
        )
        T.wait_wgmma(1)
        if k > 0:
            T.barrier_arrive(empty[(k - 1) % 2])
    T.wait_wgmma(0)
    T.copy(c, C[group * 64, 0])


@pytest.mark.parametrize("misaligned", [False, True])
def test_two_consumers_fed_by_threads(target, misaligned):
    kernel = check_product(gathering_product(), target, misaligned)
    if "90" in target:
        assert "acquire_registers.232" in kernel._lowered()


@pytest.mark.parametrize("misaligned", [False, True])
def test_groups_of_copies(target, misaligned):
    @T.prim_func
    def program(
        A: T.Tensor((M, K), T.float16), B: T.Tensor((K, N), T.float16), C: T.Tensor((M, N))
    ):
        with T.Kernel(2, threads=128) as row:
            a = T.alloc_shared((2, 64, 32), T.float16)
            b = T.alloc_shared((2, 32, 72), T.float16)
            c = T.alloc_fragment((64, 72), T.float32)
            T.clear(c)
            for k in range(-1, 7):
                with T.attr("default", "async_scope", 1):
                    T.async_copy(A[row * 64, k * 32 + 32], a[(k + 1) % 2, :, :])
                    T.async_copy(B[k * 32 + 32, 0], b[(k + 1) % 2, :, :])
                T.ptx_wait_group(2)
                if k >= 0:
                    T.gemm(a[k % 2, :, :], b[k % 2, :, :], c)
            T.ptx_wait_group(0)
            T.copy(c, C[row * 64, 0])

    check_product(program, target, misaligned)


def test_teams_without_barriers_keep_the_order_of_the_text(target):
    @T.prim_func
    def program(X: T.Tensor((4, 48, 20)), Y: T.Tensor((4, 48)), Z: T.Tensor((4, 20))):
        with T.Kernel(4, threads=160) as b:
            tile = T.alloc_shared((48, 20), T.float32)
            doubled = T.alloc_fragment((48, 20), T.float32)
            t = T.get_thread_binding()
            if t == 159:
                T.copy(X[b, :, :], tile)
            for i, j in T.Parallel(48, 20):
                doubled[i, j] = tile[i, j] * 2
            if t < 32 and b > 0:
                rows = T.alloc_fragment((48,), T.float32)
                T.reduce_sum(doubled, rows, dim=1)
                T.copy(rows, Y[b, :])
            elif T.get_warp_idx() >= 2:
                columns = T.alloc_fragment((20,), T.float32)
                T.reduce_max(tile, columns, dim=0)
                T.copy(columns, Z[b, :])

    x = small_integers((4, 48, 20), "float32")
    y, z = np.zeros((4, 48), np.float32), poisoned((4, 20), "float32")
    tw.compile(program, target=target)(x, y, z)
    np.testing.assert_array_equal(y, 2 * x.sum(2) * (np.arange(4) > 0)[:, None])
    np.testing.assert_array_equal(z, x.max(1))


def test_numbered_barriers(target):
    @T.prim_func
    def program(X: T.Tensor((3, 64), T.int32), Y: T.Tensor((3, 64), T.int32)):
        with T.Kernel(1, threads=192):
            mail = T.alloc_shared((64,), T.int32)
            t = T.get_thread_binding()
            for turn in range(3):
                if t < 64:
                    T.sync_threads(15, 128)
                    Y[turn, t] = mail[63 - t]
                    if turn < 2:
                        T.named_barrier_arrive(0, 128)
                elif t >= 128:
                    if turn > 0:
                        T.sync_threads(0, 128)
                    T.copy(X[turn, :], mail)
                    T.named_barrier_arrive(15, 128)

    x, y = small_integers((3, 64), "int32"), poisoned((3, 64), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x[:, ::-1])


def test_a_barrier_in_both_arms_is_the_blocks(target):
    @T.prim_func
    def program(X: T.Tensor((32,), T.int32), Y: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=64):
            mail = T.alloc_shared((32,), T.int32)
            if T.get_warp_idx() == 0:
                T.sync_threads()
                T.copy(mail, Y)
            else:
                T.copy(X, mail)
                T.sync_threads()

    x, y = small_integers((32,), "int32"), poisoned((32,), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x)


def test_a_scan_by_half_the_block_stays_native_on_the_cpu(target, recwarn):
    @T.prim_func
    def program(X: T.Tensor((64,), T.int32), Y: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=128):
            sums, mine = T.alloc_shared((64,), T.int32), T.alloc_var(T.int32)
            t = T.get_thread_binding()
            T.copy(X, sums)
            T.sync_threads()
            if t < 64:
                for level in range(6):
                    mine = sums[t] + T.if_then_else(t >= 1 << level, sums[t - (1 << level)], 0)
                    T.sync_threads(3, 64)
                    sums[t] = mine
                    T.sync_threads(3, 64)
            T.sync_threads()
            T.copy(sums, Y)

    x, y = small_integers((64,), "int32"), poisoned((64,), "int32")
    manual = {tw.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
    tw.compile(program, target=target, pass_configs=manual)(x, y)
    np.testing.assert_array_equal(y, x.cumsum())
    assert not recwarn


def test_without_automatic_barriers_a_missing_one_is_a_race():
    @T.prim_func
    def program(X: T.Tensor((64,), T.int32), Y: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=64):
            tile, t = T.alloc_shared((64,), T.int32), T.get_thread_binding()
            tile[t] = X[t]
            Y[t] = tile[63 - t]

    manual = {tw.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
    kernel = tw.compile(program, target="sim", pass_configs=manual, out_idx=1)
    with pytest.raises(tw.KernelFault, match=r"race on .*no barrier"):
        kernel(np.zeros(64, np.int32))


def test_blocks_wait_for_each_other(target):
    @T.prim_func
    def program(X: T.Tensor((6, 40), T.int32), Y: T.Tensor((6, 40), T.int32)):
        with T.Kernel(6, threads=64) as b:
            for _ in range(3):
                for i in T.Parallel(40):
                    Y[b, i] = X[(b + 1) % 6, 39 - i] + 1
                T.sync_grid()
                T.copy(Y[b, :], X[b, :])
                T.sync_grid()

    x, y = small_integers((6, 40), "int32"), poisoned((6, 40), "int32")
    expected = np.roll(x, -3, 0)[:, ::-1] + 3
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.gpu
def test_too_many_blocks_to_wait_for_each_other():
    @T.prim_func
    def program(X: T.Tensor((1,), T.int32)):
        with T.Kernel(100_000):
            T.sync_grid()

    with pytest.raises(ValueError, match="wait for each other, but this GPU holds only"):
        tw.compile(program, target="cuda")(np.zeros(1, np.int32))


@pytest.mark.parametrize("with_tiles", [False, True])
def test_a_barrier_in_each_of_two_neighbouring_teams_is_the_block_s(target, with_tiles):
    @T.prim_func
    def program(X: T.Tensor((256,)), Y: T.Tensor((256,)), Z: T.Tensor((256,))):
        with T.Kernel(1, threads=256):
            t = T.get_thread_binding()
            s = T.alloc_shared((256,), T.float32)
            with T.ws(0):
                s[t] = X[t]
                T.sync_threads()
                Y[t] = s[255 - t]
                if with_tiles:
                    T.copy(X[:128], Z[:128])
            with T.ws(1):
                s[t] = X[t]
                T.sync_threads()
                Y[t] = s[255 - t]
                if with_tiles:
                    T.copy(X[128:], Z[128:])

    x, y = small_integers((256,), "float32"), poisoned((256,), "float32")
    tw.compile(program, target=target)(x, y, np.empty_like(x))
    np.testing.assert_array_equal(y, x[::-1])


def test_a_bulk_copy_sees_what_the_block_has_stored(target):
    @T.prim_func
    def program(X: T.Tensor((64, 64)), Y: T.Tensor((64, 64)), Z: T.Tensor((64, 64))):
        with T.Kernel(1):
            s = T.alloc_shared((64, 64), T.float32)
            done = T.alloc_barrier(128)
            for i, j in T.Parallel(64, 64):
                Y[i, j] = X[j, i]
            T.tma_copy(Y, s, barrier=done)
            T.barrier_arrive(done)
            T.barrier_wait(done, 0)
            T.copy(s, Z)

    x = small_integers((64, 64), "float32")
    y, z = poisoned(x.shape, "float32"), poisoned(x.shape, "float32")
    tw.compile(program, target=target)(x, y, z)
    np.testing.assert_array_equal(z, x.T)


def test_teams_keep_their_order_beside_an_mbarrier_of_the_whole_block(target):
    @T.prim_func
    def program(X: T.Tensor((16, 16)), Y: T.Tensor((16, 16))):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((16, 16), T.float32)
            full = T.alloc_barrier(128)
            T.tma_copy(X, s, barrier=full)
            T.barrier_arrive(full)
            T.barrier_wait(full, 0)
            if T.get_thread_binding() < 96:
                T.copy(s, Y)
            if T.get_thread_binding() >= 96:
                T.clear(s)

    x, y = small_integers((16, 16), "float32"), poisoned((16, 16), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x)


def test_mbarriers_of_their_own_take_eight_bytes_each():
    count, n = 16, (227 * 1024 - 16 * 8) // 4

    def meet_at_each():
        for barrier in [T.alloc_barrier(256) for _ in range(count)]:
            T.barrier_arrive(barrier)
            T.barrier_wait(barrier, 0)

    @T.prim_func
    def program(X: T.Tensor((n,), T.int32), Y: T.Tensor((n,), T.int32)):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((n,), T.int32)
            T.copy(X, tile)
            meet_at_each()
            for i in T.Parallel(n):
                Y[n - 1 - i] = tile[i]

    x, y = small_integers((n,), "int32"), poisoned((n,), "int32")
    tw.compile(program, target="sim -arch=sm_90a")(x, y)
    np.testing.assert_array_equal(y, x[::-1])
