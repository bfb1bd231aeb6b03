"""Kernels with one bug each, which must be reported at the right line, and run clean once mended.

Each body has its bug if `bug` is true. A report must be laid at a line marked `# !`, and one from
the simulator must mention all such lines.
"""

import inspect
import re
import types
import warnings

import numpy as np
import pytest
from gemms import small_integers

import tilewright as tw
import tilewright.language as T

CASES = []


def planted(message, *, threads=128, blocks=1, by_hand=False, arch="sm_90a"):
    """Adds a case. `message` is a pattern for what the simulator says, or else the compiler."""

    def add(body):
        case = types.SimpleNamespace(
            body=body, message=message, threads=threads, blocks=blocks, by_hand=by_hand, arch=arch
        )
        CASES.append(pytest.param(case, id=body.__name__))
        return body

    return add


def compiled(case, bug):
    body = T.macro(case.body)

    @T.prim_func
    def program(
        X: T.Tensor((128, 64), T.float32),
        H: T.Tensor((128, 64), T.float16),
        count: T.Tensor((128,), T.int32),
        flags: T.Tensor((8,), T.int32),
        Y: T.Tensor((128, 64), T.float32),
    ):
        scratch = T.alloc_global((128, 64), T.float32)
        with T.Kernel(case.blocks, threads=case.threads):
            body(types.SimpleNamespace(X=X, H=H, count=count, flags=flags, Y=Y, S=scratch), bug)

    configs = {tw.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: case.by_hand}
    return tw.compile(program, target=f"sim -arch={case.arch}", pass_configs=configs, out_idx=-1)


def call(kernel):
    """`count[i]` is i, which the compiler cannot know."""
    x = np.arange(128 * 64, dtype=np.float32).reshape(128, 64)
    count = np.arange(128, dtype=np.int32)
    kernel(x, small_integers((128, 64), "float16"), count, np.zeros(8, np.int32))


def first_report(action):
    """The line and text of the error that `action` ends in, or else of its first warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", tw.PerformanceWarning)
        try:
            action()
        except (tw.CompileError, tw.KernelFault) as error:
            return error.filename, error.lineno, str(error)
    for w in caught:
        return w.filename, w.lineno, f"{w.filename}:{w.lineno}: {w.message}"
    return None


# Races among the iterations of a Parallel loop.


@planted("race")
def a_sum_into_one_element(g, bug):
    for i in T.Parallel(128):
        if bug:
            g.flags[0] += g.count[i]  # !
        else:
            T.atomic_add(g.flags[0], g.count[i])


@planted(r"race on Y\[\d+, 0\]")
def two_iterations_write_one_element(g, bug):
    for i in T.Parallel(128):
        g.Y[i // 2 if bug else i, 0] = g.X[i, 0]  # !


@planted(r"race on tile\[\d+\]")
def a_shift_in_place(g, bug):
    tile = T.alloc_shared((129,), T.float32)
    T.clear(tile)
    for i in T.Parallel(128):
        tile[i] = tile[i + 1 if bug else i] + 1  # !
    T.copy(tile[:64], g.Y[0, :])


@planted(r"race on tile\[\d+, \d+\]")
def a_transposition_in_place(g, bug):
    tile, other = T.alloc_shared((32, 32), T.float32), T.alloc_shared((32, 32), T.float32)
    T.copy(g.X[0, 0], tile)
    result = tile if bug else other
    for i, j in T.Parallel(32, 32):
        result[i, j] = tile[j, i]  # !
    T.copy(result, g.Y[0, 0])


@planted(r"race on bins\[\d\]")
def a_histogram_without_atomics(g, bug):
    bins = T.alloc_shared((8,), T.int32)
    T.clear(bins)
    for i in T.Parallel(128):
        if bug:
            bins[g.count[i] % 8] += 1  # !
        else:
            T.atomic_add(bins[g.count[i] % 8], 1)
    T.copy(bins, g.flags)


# Races among threads, where the program has taken over the barriers.


@planted(r"race on tile\[\d+\].*no barrier orders them, so put one", by_hand=True)
def a_read_of_another_warps_write(g, bug):
    tile, t = T.alloc_shared((128,), T.float32), T.get_thread_binding()
    tile[t] = g.X[t, 0]  # !
    if not bug:
        T.sync_threads()
    g.Y[t, 0] = tile[127 - t]  # !


@planted(r"race on tile\[\d+\]", by_hand=True)
def a_write_over_what_is_still_read(g, bug):
    tile, t = T.alloc_shared((128,), T.float32), T.get_thread_binding()
    for k in range(2):
        tile[t] = g.X[t, k]  # !
        T.sync_threads()
        g.Y[t, k] = tile[127 - t]  # !
        if not bug:
            T.sync_threads()


@planted(r"race on tile\[\d+\]", threads=32, by_hand=True)
def lanes_trusted_to_move_in_step(g, bug):
    tile, t = T.alloc_shared((32,), T.float32), T.get_thread_binding()
    tile[t] = g.X[t, 0]  # !
    if not bug:
        T.sync_warp()
    g.Y[t, 0] = tile[t ^ 1]  # !


@planted(r"race on tile\[\d+\]", by_hand=True)
def a_warps_barrier_for_the_blocks(g, bug):
    tile, t = T.alloc_shared((128,), T.float32), T.get_thread_binding()
    tile[t] = g.X[t, 0]  # !
    (T.sync_warp if bug else T.sync_threads)()
    g.Y[t, 0] = tile[t ^ 32]  # !


@planted(r"race on total\[0\].*atomic update", by_hand=True)
def a_total_read_too_soon(g, bug):
    total, t = T.alloc_shared((1,), T.int32), T.get_thread_binding()
    if t == 0:
        total[0] = 0
    T.sync_threads()
    T.atomic_add(total[0], t)  # !
    if not bug:
        T.sync_threads()
    g.Y[t, 0] = total[0]  # !


@planted(r"race on found\[0\]", by_hand=True)
def a_flag_set_before_it_is_cleared(g, bug):
    found, t = T.alloc_shared((1,), T.int32), T.get_thread_binding()
    if t == 0:
        found[0] = 0  # !
    if not bug:
        T.sync_threads()
    if g.count[t] % 32 == 0:
        found[0] = 1  # !
    T.sync_threads()
    g.Y[t, 0] = found[0]


# Races between teams.


@planted(r"race on mail\[\d+\]", threads=256)
def a_team_that_signals_before_it_writes(g, bug):
    mail, ready = T.alloc_shared((64,), T.float32), T.alloc_barrier(128)
    with T.ws(0):
        if bug:
            T.barrier_arrive(ready)
        T.copy(g.X[0, :], mail)  # !
        if not bug:
            T.barrier_arrive(ready)
    with T.ws(1):
        T.barrier_wait(ready, 0)
        T.copy(mail, g.Y[0, :])  # !


@planted(r"race on mail\[\d+\]", threads=256)
def a_team_that_releases_before_it_reads(g, bug):
    mail = T.alloc_shared((64,), T.float32)
    full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
    for k in range(2):
        with T.ws(0):
            T.barrier_wait(empty, k + 1)
            T.copy(g.X[k, :], mail)  # !
            T.barrier_arrive(full)
        with T.ws(1):
            T.barrier_wait(full, k)
            if bug:
                T.barrier_arrive(empty)
            T.copy(mail, g.Y[k, :])  # !
            if not bug:
                T.barrier_arrive(empty)


@planted(r"race on mail\[0, \d+\]", threads=256)
def a_team_that_takes_the_wrong_slot(g, bug):
    mail, full = T.alloc_shared((2, 64), T.float32), T.alloc_barrier([128, 128])
    with T.ws(0):
        T.copy(g.X[1, :], mail[1, :])
        T.barrier_arrive(full[1])
        T.copy(g.X[0, :], mail[0, :])  # !
    with T.ws(1):
        T.barrier_wait(full[1], 0)
        T.copy(mail[0 if bug else 1, :], g.Y[0, :])  # !


# Races between blocks.


@planted(r"race on Y\[0, \d+\].*nothing orders different blocks", blocks=2)
def a_forgotten_block_index(g, bug):
    b = T.get_block_binding()
    T.copy(g.X[b, :], g.Y[0 if bug else b, :])  # !


@planted(r"race on Y\[16, \d+\]", blocks=2)
def tiles_that_overlap_by_a_row(g, bug):
    b = T.get_block_binding()
    for i, j in T.Parallel(17 if bug else 16, 64):
        g.Y[b * 16 + i, j] = g.X[i, j]  # !


@planted(r"race on scratch\[\d, \d+\].*T.sync_grid", blocks=3)
def a_neighbours_result_without_a_grid_barrier(g, bug):
    b = T.get_block_binding()
    T.copy(g.X[b, :], g.S[b, :])  # !
    if not bug:
        T.sync_grid()
    T.copy(g.S[(b + 1) % 3, :], g.Y[b, :])  # !


@planted(r"race on scratch\[0, 0\]", threads=1, blocks=2)
def a_flag_raised_without_release(g, bug):
    if T.get_block_binding() == 0:
        T.atomic_store(g.flags[1], 1, "release")
        g.S[0, 0] = g.X[0, 1]  # !
        T.atomic_store(g.flags[0], 1, "relaxed" if bug else "release")
    else:
        while T.atomic_load(g.flags[0], "acquire") == 0:
            pass
        g.Y[0, 0] = g.S[0, 0]  # !


@planted(r"race on scratch\[\d, \d+\]", blocks=6)
def a_last_block_that_does_not_acquire(g, bug):
    b, t = T.get_block_binding(), T.get_thread_binding()
    ticket = T.alloc_shared((1,), T.int32)
    T.copy(g.X[b, :], g.S[b, :])  # !
    T.sync_threads()
    if t == 0:
        ticket[0] = T.atomic_add(g.flags[0], 1, "release" if bug else "acq_rel", return_prev=True)
    T.sync_threads()
    if ticket[0] == 5:
        T.copy(g.S[:6, :], g.Y[:6, :])  # !


# Missing waits.


@planted(r"race on tile\[\d+, \d+\].*T.ptx_wait_group", arch="sm_80")
def no_wait_for_an_async_copy(g, bug):
    tile = T.alloc_shared((32, 64), T.float32)
    T.async_copy(g.X[0, 0], tile)  # !
    if not bug:
        T.ptx_wait_group(0)
    T.copy(tile, g.Y[0, 0])  # !


@planted(r"race on second\[\d+, \d+\].*no wait", arch="sm_80")
def a_wait_that_leaves_too_many_groups(g, bug):
    first, second = T.alloc_shared((32, 64), T.float32), T.alloc_shared((32, 64), T.float32)
    T.async_copy(g.X[0, 0], first)
    T.async_copy(g.X[32, 0], second)  # !
    T.ptx_wait_group(1 if bug else 0)
    for i, j in T.Parallel(32, 64):
        g.Y[i, j] = first[i, j] + second[i, j]  # !


@planted(r"race on tile\[\d+, \d\].*no wait", arch="sm_80")
def a_copy_that_is_never_committed(g, bug):
    tile, t = T.alloc_shared((128, 4), T.float32), T.get_thread_binding()
    T.ptx_cp_async(T.access_ptr(tile[t, 0], "w"), T.access_ptr(g.X[t, 0], "r"), 4)  # !
    if not bug:
        T.ptx_commit_group()
    T.ptx_wait_group(0)
    g.Y[t, 0] = tile[t, 1]  # !


@planted(r"race on tile\[\d+, \d\].*no wait", arch="sm_80")
def an_arrival_taken_for_a_wait(g, bug):
    tile, t = T.alloc_shared((128, 4), T.float32), T.get_thread_binding()
    landed = T.alloc_barrier(128)
    T.ptx_cp_async(T.access_ptr(tile[t, 0], "w"), T.access_ptr(g.X[t, 0], "r"), 4)  # !
    T.cp_async_barrier_noinc(landed)
    if not bug:
        T.barrier_wait(landed, 0)
    g.Y[t, 0] = tile[t, 1]  # !


@planted(r"race on tile\[\d+, \d+\].*TMA load.*T.barrier_wait")
def no_wait_for_a_tma_copy(g, bug):
    tile, full = T.alloc_shared((32, 64), T.float32), T.alloc_barrier(128)
    T.tma_copy(g.X[0, 0], tile, barrier=full)  # !
    T.barrier_arrive(full)
    if not bug:
        T.barrier_wait(full, 0)
    T.copy(tile, g.Y[0, 0])  # !


@planted(r"race on tile\[\d+, \d+\].*TMA load")
def a_tma_copy_on_the_wrong_barrier(g, bug):
    tile, full = T.alloc_shared((32, 64), T.float32), T.alloc_barrier([128, 128])
    T.tma_copy(g.X[0, 0], tile, barrier=full[1 if bug else 0])  # !
    T.barrier_arrive(full[0])
    T.barrier_wait(full[0], 0)
    T.copy(tile, g.Y[0, 0])  # !


@planted(r"race on c\[\d+, \d+\].*T.wait_wgmma")
def no_wait_for_a_gemm(g, bug):
    a, c = T.alloc_shared((64, 64), T.float16), T.alloc_fragment((64, 64), T.float32)
    T.copy(g.H[0, 0], a)
    T.wgmma_gemm(a, a, c, clear_accum=True)  # !
    if not bug:
        T.wait_wgmma(0)
    T.copy(c, g.Y[0, 0])  # !


@planted(r"race on a\[\d+, \d+\].*wgmma read")
def an_operand_replaced_under_a_gemm(g, bug):
    a, c = T.alloc_shared((64, 64), T.float16), T.alloc_fragment((64, 64), T.float32)
    T.copy(g.H[0, 0], a)
    T.wgmma_gemm(a, a, c, clear_accum=True)  # !
    T.wait_wgmma(1 if bug else 0)
    T.fill(a, 1)  # !
    T.wait_wgmma(0)
    T.copy(c, g.Y[0, 0])


# Counts and parities.


@planted(r"deadlock.*ready\[0\] lacks 128 of 256 arrivals", threads=256)
def a_count_that_is_too_high(g, bug):
    ready = T.alloc_barrier(256 if bug else 128)
    with T.ws(0):
        T.barrier_arrive(ready)  # !
    with T.ws(1):
        T.barrier_wait(ready, 0)  # !


@planted(r"race on mail\[\d+\]", threads=256)
def a_count_that_is_too_low(g, bug):
    mail, ready = T.alloc_shared((128,), T.float32), T.alloc_barrier(96 if bug else 128)
    with T.ws(0):
        T.copy(g.X[:, 0], mail)  # !
        T.barrier_arrive(ready)
    with T.ws(1):
        T.barrier_wait(ready, 0)
        T.copy(mail, g.Y[:, 0])  # !


@planted(r"deadlock.*nothing arrives at that mbarrier")
def a_forgotten_arrival(g, bug):
    tile, full = T.alloc_shared((32, 64), T.float32), T.alloc_barrier(128)
    T.tma_copy(g.X[0, 0], tile, barrier=full)
    if not bug:
        T.barrier_arrive(full)
    T.barrier_wait(full, 0)  # !
    T.copy(tile, g.Y[0, 0])


@planted(r"race on tile\[\d+, \d+\].*that phase")
def a_parity_that_never_flips(g, bug):
    tile, full = T.alloc_shared((32, 64), T.float32), T.alloc_barrier(128)
    for k in range(2):
        T.tma_copy(g.X[k * 32, 0], tile, barrier=full)  # !
        T.barrier_arrive(full)
        T.barrier_wait(full, 0 if bug else k)
        T.copy(tile, g.Y[k * 32, 0])  # !


@planted(r"deadlock.*empty\[0\].*check the wait's parity", threads=256)
def a_producer_that_starts_on_the_wrong_parity(g, bug):
    empty, full = T.alloc_barrier(128), T.alloc_barrier(128)
    for k in range(2):
        with T.ws(0):
            T.barrier_wait(empty, k if bug else k + 1)  # !
            T.barrier_arrive(full)
        with T.ws(1):
            T.barrier_wait(full, k)  # !
            T.barrier_arrive(empty)  # !


@planted(r"deadlock.*barrier \d+ has 64 of 96 threads")
def a_numbered_barrier_that_counts_too_many(g, bug):
    if T.get_thread_binding() < 64:
        T.sync_threads(1, 96 if bug else 64)  # !


# Barriers that not all reach, and other hangs.


@planted("all threads must get here together")
def a_barrier_for_some_lanes(g, bug):
    if T.get_thread_binding() % 2 == 0 if bug else T.get_block_binding() == 0:
        T.sync_threads()  # !


@planted(r"deadlock.*every thread that a barrier counts must reach it")
def a_barrier_in_a_loop_of_uneven_length(g, bug):
    for _ in range(g.count[T.get_thread_binding() if bug else 2]):
        T.sync_threads()  # !


@planted(r"deadlock.*needs the whole warp")
def a_shuffle_by_half_a_warp(g, bug):
    t = T.get_thread_binding()
    if g.count[t] % 32 < 16:
        g.Y[t, 0] = T.shfl_xor(g.X[t, 0], 1, mask=0x00FFFFFF if bug else 0xFFFF)  # !
    T.sync_threads()


@planted(r"deadlock.*the grid's barrier has 2 of 3 blocks", blocks=3)
def a_grid_barrier_that_a_block_skips(g, bug):
    if g.count[T.get_block_binding()] < (2 if bug else 3):
        T.sync_grid()  # !


@planted(r"deadlock.*the loop changes nothing", blocks=2)
def a_spin_on_the_wrong_flag(g, bug):
    if T.get_thread_binding() == 0:
        T.atomic_add(g.flags[0], 1)
        while T.atomic_load(g.flags[1 if bug else 0]) < 2:  # !
            pass


@planted(r"deadlock.*2 cannot start until others end", blocks=6)
def a_spin_on_a_block_that_has_not_started(g, bug):
    b = T.get_block_binding()
    if T.get_thread_binding() == 0:
        while T.atomic_load(g.flags[0]) != (5 - b if bug else b):  # !
            pass
        T.atomic_add(g.flags[0], 1)


# Overruns.


@planted(r"out of bounds: tile\[128\], but tile has the shape \[128\]")
def one_past_a_shared_tile(g, bug):
    tile, after = T.alloc_shared((128,), T.float32), T.alloc_shared((128,), T.float32)
    T.clear(tile)
    T.clear(after)
    for i in T.Parallel(128):
        g.Y[i, 0] = tile[g.count[i] + (1 if bug else 0)] + after[i]  # !


@planted(r"out of bounds: tile\[-1, 3\], but tile has the shape \[128, 8\]")
def one_row_before_a_shared_tile(g, bug):
    tile = T.alloc_shared((128, 8), T.float32)
    T.clear(tile)
    for i in T.Parallel(128):
        tile[g.count[i] - (1 if bug else 0), 3] = 1  # !
    T.copy(tile, g.Y[0, 0])


@planted(r"out of bounds: mine\[4\]")
def one_past_a_local_array(g, bug):
    mine, t = T.alloc_local((4,), T.float32), T.get_thread_binding()
    for k in range(g.count[5 if bug else 4]):
        mine[k] = g.X[t, k]  # !
    g.Y[t, 0] = mine[3]


@planted(r"out of bounds.*ring\[2, 0, 0\], but ring has the shape \[2, 16, 64\]")
def a_tma_copy_past_the_last_stage(g, bug):
    ring, after = T.alloc_shared((2, 16, 64), T.float32), T.alloc_shared((16, 64), T.float32)
    full = T.alloc_barrier(128)
    T.clear(after)
    T.tma_copy(g.X[0, 0], ring[g.count[2 if bug else 1], :, :], barrier=full)  # !
    T.barrier_arrive(full)
    T.barrier_wait(full, 0)
    for i, j in T.Parallel(16, 64):
        g.Y[i, j] = ring[1, i, j] + after[i, j]


@planted(r"out of bounds.*ring\[2, \d+, \d+\]")
def a_gemm_past_the_last_stage(g, bug):
    ring, b = T.alloc_shared((2, 64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
    c = T.alloc_fragment((64, 64), T.float32)
    T.clear(ring)
    T.clear(b)
    T.gemm(ring[g.count[2 if bug else 1], :, :], b, c, clear_accum=True)  # !
    T.copy(c, g.Y[0, 0])


@planted(r"out of bounds: full\[2\]")
def one_past_an_array_of_barriers(g, bug):
    full, empty = T.alloc_barrier([128, 128]), T.alloc_barrier([128, 128])
    T.barrier_arrive(empty[0])
    T.barrier_arrive(full[g.count[2 if bug else 1]])  # !


@planted("tile")
def a_constant_overrun(g, bug):
    tile = T.alloc_shared((16,), T.float32)
    T.clear(tile)
    g.Y[0, 0] = tile[16 if bug else 15]  # !


# Uninitialised reads.


def an_accumulator_that_is_not_cleared(g, bug):
    a, c = T.alloc_shared((64, 64), T.float16), T.alloc_fragment((64, 64), T.float32)
    T.copy(g.H[0, 0], a)
    if not bug:
        T.clear(c)
    T.gemm(a, a, c)  # !
    T.copy(c, g.Y[0, 0])


for arch in ("sm_80", "sm_90a"):
    planted(r"uninitialised read: c\[(\d+, \d+)\].*reaches Y\[\1\]", arch=arch)(
        an_accumulator_that_is_not_cleared
    )


@planted(r"uninitialised read: b\[\d+, 63\].*reaches Y\[\d+, 63\]")
def an_operand_that_lacks_a_column(g, bug):
    a, b = T.alloc_shared((64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
    c = T.alloc_fragment((64, 64), T.float32)
    T.copy(g.H[0, 0], a)
    for i, j in T.Parallel(64, g.count[63 if bug else 64]):
        b[i, j] = g.H[i, j]
    T.gemm(a, b, c, clear_accum=True)  # !
    T.copy(c, g.Y[0, 0])


@planted(r"uninitialised read: top\[\d+\]")
def a_running_maximum_with_no_start(g, bug):
    tile, top = T.alloc_fragment((32, 64), T.float32), T.alloc_fragment((32,), T.float32)
    T.copy(g.X[0, 0], tile)
    T.reduce_max(tile, top, clear=not bug)  # !
    T.copy(top, g.Y[0, :32])


@planted(r"uninitialised read: second\[\d+, \d+\]")
def a_tile_in_the_place_of_an_earlier_one(g, bug):
    first, second = T.alloc_shared((32, 64), T.float32), T.alloc_shared((32, 64), T.float32)
    T.copy(g.X[0, 0], first)
    T.copy(first, g.Y[0, 0])
    if not bug:
        T.clear(second)
    T.copy(second, g.Y[32, 0])  # !


@planted(r"uninitialised read: mine\[3\].*decides a branch")
def a_local_that_decides_a_branch(g, bug):
    mine, t = T.alloc_local((4,), T.float32), T.get_thread_binding()
    for k in range(g.count[3 if bug else 4]):
        mine[k] = g.X[t, k]
    if mine[3] > 0:  # !
        g.Y[t, 0] = 1


@planted(r"uninitialised read: order\[127\].*decides an address")
def an_index_that_was_never_stored(g, bug):
    order, table = T.alloc_shared((128,), T.int32), T.alloc_shared((64,), T.float32)
    T.copy(g.X[0, :], table)
    for i in T.Parallel(g.count[127] + (0 if bug else 1)):
        order[i] = i
    for i in T.Parallel(128):
        g.Y[i, 0] = table[order[i] & 63]  # !


@planted(r"uninitialised read: scratch\[1, \d+\].*reaches Y\[0, \d+\]")
def a_row_of_scratch_that_was_never_written(g, bug):
    T.copy(g.X[0, :], g.S[0, :])
    T.copy(g.S[1 if bug else 0, :], g.Y[0, :])  # !


@planted(r"uninitialised read: Y\[0, \d+\]")
def atomics_on_an_output_that_is_not_cleared(g, bug):
    if not bug:
        T.clear(g.Y[0, :])
    for i, j in T.Parallel(4, 64):
        T.atomic_add(g.Y[0, j], g.X[i, j])  # !


# Misalignment, overflow and size.


@planted(r"misaligned access: 16 bytes at tile\[\d+, 1\]", arch="sm_80")
def a_copy_to_an_odd_column(g, bug):
    tile, t = T.alloc_shared((128, 8), T.float32), T.get_thread_binding()
    to = T.access_ptr(tile[t, g.count[1 if bug else 4]], "w")
    T.ptx_cp_async(to, T.access_ptr(g.X[t, 0], "r"), 4)  # !
    T.ptx_commit_group()
    T.ptx_wait_group(0)


@planted(r"misaligned access: 16 bytes at X\[\d+, 2\]", arch="sm_80")
def a_copy_from_an_odd_column(g, bug):
    tile, t = T.alloc_shared((128, 4), T.float32), T.get_thread_binding()
    source = T.access_ptr(g.X[t, g.count[2 if bug else 4]], "r")
    T.ptx_cp_async(T.access_ptr(tile[t, 0], "w"), source, 4)  # !
    T.ptx_commit_group()
    T.ptx_wait_group(0)


@planted(r"int32 overflow: .* would be \d{10}")
def an_offset_that_overflows(g, bug):
    for i in T.Parallel(128):
        row = g.count[i] if bug else T.int64(g.count[i])
        g.Y[i, 0] = g.X[row * 40_000_000 + i, 0]  # !


@planted(r"int32 overflow: .*decides a branch")
def a_bound_that_overflows(g, bug):
    t = T.get_thread_binding()
    size = g.count[t] << 12 if bug else T.int64(g.count[t] << 12)
    if t < size * size:  # !
        g.Y[t, 0] = 1


def test_a_tile_too_large_for_shared_memory():
    """No one tile is to blame, so the report is laid at the kernel."""

    @T.prim_func
    def program(X: T.Tensor((1024, 64)), Y: T.Tensor((1024, 64))):
        with T.Kernel(1):
            tile = T.alloc_shared((1024, 64), T.float32)
            T.copy(X, tile)
            T.copy(tile, Y)

    with pytest.raises(tw.CompileError, match=r"(?s)262144 bytes.*'tile'.*\| with T.Kernel"):
        tw.compile(program, target="sim")


def marked_lines(body):
    lines, first = inspect.getsourcelines(body)
    return {first + i for i, line in enumerate(lines) if line.rstrip().endswith("# !")}


@pytest.mark.parametrize("case", CASES)
def test_the_bug_is_reported(case):
    marked, kernels = marked_lines(case.body), []
    static = first_report(lambda: kernels.append(compiled(case, bug=True)))
    if static:
        assert static[0] == __file__
        assert static[1] in marked, static[2]
    if not kernels:
        return
    report = first_report(lambda: call(kernels[0]))
    assert report, "the bug went unnoticed"
    file, line, text = report
    assert (file, line in marked) == (__file__, True), text
    assert re.search(case.message, text, re.DOTALL), text
    assert marked <= {int(n) for n in re.findall(r"test_planted_bugs.py:(\d+)", text)}, text


@pytest.mark.parametrize("case", CASES)
def test_the_mended_kernel_is_clean(case):
    assert first_report(lambda: call(compiled(case, bug=False))) is None
