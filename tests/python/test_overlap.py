"""What lets products and other work run side by side: each pass must act, and change no result."""

import numpy as np
import pytest
from decisions import decisions
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

SIM90 = "sim -arch=sm_90a"


def chain(threads=256, columns=64, leak=False):
    """Out = sum over j of (Q K_j^T mod 3) V_j, where each block has a count of its own."""
    blocks = T.dynamic("blocks")

    @T.prim_func
    def program(
        Q: T.Tensor((blocks, 128, 32), T.float16),
        K: T.Tensor((5 * columns, 32), T.float16),
        V: T.Tensor((5 * columns, 32), T.float16),
        Counts: T.Tensor((blocks,), T.int32),
        Out: T.Tensor((blocks, 128, 32), T.float32),
    ):
        with T.Kernel(blocks, threads=threads) as b:
            q = T.alloc_shared((128, 32), T.float16)
            k, v = (T.alloc_shared((columns, 32), T.float16) for _ in "kv")
            s = T.alloc_fragment((128, columns), T.float32)
            p = T.alloc_fragment((128, columns), T.float16)
            out = T.alloc_fragment((128, 32), T.float32)
            T.copy(Q[b, 0, 0], q)
            T.clear(out)
            for step in T.Pipelined(Counts[b], num_stages=2):
                T.copy(K[step * columns, 0], k)
                if leak:
                    for i, j in T.Parallel(128, columns):
                        s[i, j] = p[i, j] if step > 0 else 0
                T.gemm(q, k, s, transpose_B=True, clear_accum=not leak)
                for i, j in T.Parallel(128, columns):
                    s[i, j] = T.int32(s[i, j]) % 3
                T.copy(s, p)
                T.copy(V[step * columns, 0], v)
                T.gemm(p, v, out)
            T.copy(out, Out[b, 0, 0])

    return program


@pytest.mark.parametrize("leak", [False, True])
@pytest.mark.parametrize("threads", [128, 256])
def test_chained_products_for_any_count(target, threads, leak):
    counts = np.array([0, 1, 5, 2, -1, 3, 0, 4, 1], np.int32)
    q = small_integers((9, 128, 32), "float16")
    k, v = small_integers((2, 320, 32), "float16")
    expected = np.zeros(q.shape)
    for b, count in enumerate(counts):
        p = 0
        for keys, values in zip(np.split(k, 5)[: max(count, 0)], np.split(v, 5), strict=False):
            p = (q[b].astype(float) @ keys.T + leak * p) % 3
            expected[b] += p @ values
    kernel = tw.compile(chain(threads, leak=leak), target=target)
    for seed in (0, 2, 1):  # The counter must be back at zero; one of the simulator's has none.
        kernel._configure_simulator(seed=seed)
        out = poisoned(q.shape, "float32")
        kernel(q, k, v, counts, out)
        np.testing.assert_array_equal(out, expected)


def test_a_chain_gets_a_software_pipeline_a_dynamic_scheduler_and_ping_pong():
    lowered = tw.compile(chain(), target=SIM90)._lowered()
    assert lowered.count("wgmma_commit") == 4
    assert "wgmma_wait.1" in lowered
    assert "barrier_arrive(((" in lowered
    assert "tiles_taken" in lowered


def test_overlap_and_early_launch_can_be_turned_off():
    off = {"tw.disable_overlap": True, "tw.disable_early_launch": True}
    lowered = tw.compile(chain(), target=SIM90, pass_configs=off)._lowered()
    assert lowered.count("wgmma_commit") == 2
    assert "wgmma_wait.1" not in lowered
    assert "await_earlier_kernels" not in lowered


def test_a_loop_is_not_pipelined_beyond_its_registers():
    assert any(
        note.startswith("no software pipelining: the loop's fragments would take")
        for note in decisions(chain(128, 144))
    )
    assert tw.compile(chain(128, 144), target=SIM90)._lowered().count("wgmma_commit") == 2


@pytest.mark.parametrize("rises", [False, True])
def test_the_longest_tiles_go_first(rises):
    @T.prim_func
    def program(Clock: T.Tensor((1,), T.int32), Times: T.Tensor((3, 7), T.int32)):
        with T.Kernel(7, 3, threads=1) as (x, y):
            Times[y, x] = T.atomic_add(Clock[0], 1, return_prev=True)
            for _ in T.Pipelined(x + 1 if rises else 9 - x, num_stages=2):
                T.atomic_add(Clock[0], 0)

    kernel = tw.compile(program, target=SIM90)
    kernel._configure_simulator(resident_blocks=1)
    times = np.full((3, 7), -1, np.int32)
    kernel(np.zeros(1, np.int32), times)
    np.testing.assert_array_equal(times[:, ::-1] if rises else times, np.arange(21).reshape(7, 3).T)


MASKS = {
    "causal": lambda i, j: i + 70 >= j,
    "window": lambda i, j: (i + 200 > j) & (j >= i - 10),
    "either end": lambda i, j: (j < 64 + i) | (2 * i + 190 < j),
}


@pytest.mark.parametrize("mask", MASKS)
def test_masks_are_applied_only_where_they_cut(target, mask):
    @T.prim_func
    def program(
        Q: T.Tensor((64, 32), T.float16),
        K: T.Tensor((384, 32), T.float16),
        Out: T.Tensor((64, 384), T.float32),
    ):
        with T.Kernel(1):
            q, k = T.alloc_shared((64, 32), T.float16), T.alloc_shared((64, 32), T.float16)
            s = T.alloc_fragment((64, 64), T.float32)
            T.copy(Q, q)
            for step in T.Pipelined(6, num_stages=2):
                T.copy(K[step * 64, 0], k)
                for i, j in T.Parallel(64, 64):
                    s[i, j] = T.if_then_else(MASKS[mask](i, step * 64 + j), 0, -T.infinity(s.dtype))
                T.gemm(q, k, s, transpose_B=True)
                T.copy(s, Out[0, step * 64])

    q, k = small_integers((64, 32), "float16"), small_integers((384, 32), "float16")
    out, kernel = poisoned((64, 384), "float32"), tw.compile(program, target=target)
    kernel(q, k, out)
    seen = MASKS[mask](*np.indices(out.shape))
    np.testing.assert_array_equal(out, np.where(seen, q.astype(float) @ k.T, -np.inf))
    assert target == "cpu" or "within_mask" in kernel._lowered()


@pytest.mark.parametrize(("use", "defers"), [("none", True), ("scale", True), ("read", False)])
def test_lanes_combine_a_running_sum_once(target, use, defers):
    @T.prim_func
    def program(X: T.Tensor((16, 160), T.float32), Out: T.Tensor((16,), T.float32)):
        with T.Kernel(1):
            x, total = T.alloc_fragment((16, 32), T.float32), T.alloc_fragment((16,), T.float32)
            T.fill(total, 1)
            for step in T.serial(5):
                T.copy(X[0, step * 32], x)
                for i in T.Parallel(16):
                    if use == "scale":
                        total[i] *= T.float32(i % 3)
                    if use == "read":
                        total[i] = T.abs(total[i])
                T.reduce_sum(x, total, clear=False)
            T.copy(total, Out)

    x, out, total = small_integers((16, 160), "float32"), poisoned((16,), "float32"), 1
    for part in np.split(x, 5, 1):
        total = {"none": total, "scale": total * (np.arange(16) % 3), "read": abs(total)}[use]
        total = total + part.sum(1)
    kernel = tw.compile(program, target=target, pass_configs={"tl.enable_fast_math": True})
    kernel(x, out)
    np.testing.assert_array_equal(out, total)
    if target != "cpu":
        lines = kernel._lowered().splitlines()
        start = next(n for n, line in enumerate(lines) if "for step" in line)
        depth = lines[start].index("for step") + 1
        end = next(
            n for n in range(start + 1, len(lines) + 1) if not [*lines, "."][n][:depth].isspace()
        )
        assert any("shuffle" in line for line in lines[start:end]) != defers


def test_turns_do_not_starve_a_ring_of_one_slot(target):
    @T.prim_func
    def program(
        A: T.Tensor((128, 32), T.float16),
        B: T.Tensor((192, 32), T.float16),
        C: T.Tensor((128, 32), T.float32),
    ):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((128, 32), T.float16), T.alloc_shared((32, 32), T.float16)
            x, y, c = (T.alloc_fragment((128, 32), T.float32) for _ in "xyc")
            T.copy(A, a)
            T.clear(c)
            for step in T.Pipelined(3, num_stages=1):
                T.copy(B[step * 64, 0], b)
                T.gemm(a, b, x, transpose_B=True, clear_accum=True)
                T.copy(B[step * 64 + 32, 0], b)
                T.gemm(a, b, y, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(128, 32):
                    c[i, j] += x[i, j]
                for i, j in T.Parallel(128, 32):
                    c[i, j] += y[i, j]
            T.copy(c, C)

    a, b = small_integers((128, 32), "float16"), small_integers((192, 32), "float16")
    c = poisoned((128, 32), "float32")
    tw.compile(program, target=target)(a, b, c)
    np.testing.assert_array_equal(c, a.astype(float) @ b.reshape(6, 32, 32).sum(0).T)


@pytest.mark.parametrize(
    ("adds", "dtype"), [(False, "float32"), (True, "float32"), (True, "float16")]
)
def test_a_guarded_store_is_bulk_where_its_box_is_whole(target, adds, dtype):
    @T.prim_func
    def program(
        A: T.Tensor((64, 32), T.float16),
        Spans: T.Tensor((4, 2), T.int32),
        C: T.Tensor((300, 64), dtype),
    ):
        with T.Kernel(4) as block:
            a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
            first, end = Spans[block, 0], Spans[block, 1]
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                if first + i < end:
                    if adds:
                        T.atomic_add(C[first + i, j], c[i, j])
                    else:
                        C[first + i, j] = c[i, j]

    a, c = small_integers((64, 32), "float16"), np.ones((300, 64), dtype)
    spans, expected = np.array([[-9, 55], [55, 60], [70, 200], [270, 999]], np.int32), c.copy()
    for first, end in spans:
        for row in range(max(first, 0), min(first + 64, end, 300)):
            expected[row] = a.astype(float) @ a[row - first] + adds
    kernel = tw.compile(program, target=target)
    kernel(a, spans, c)
    np.testing.assert_array_equal(c, expected)
    assert target != SIM90 or ("tma_add" if adds else "tma_store") in kernel._lowered()


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize(
    ("spare_rows", "spare_columns", "divides", "is_all_bulk"),
    [
        (0, 0, False, True),
        (-3, 0, False, True),
        (1, 0, False, False),
        (0, 1, False, False),
        (0, 0, True, False),
    ],
)
def test_a_test_that_only_restates_the_bounds_keeps_ragged_tiles_bulk(
    target, spare_rows, spare_columns, divides, is_all_bulk, adds
):
    """A tighter one must stay, as must one that keeps a division from the zeros outside."""
    M = T.dynamic("M")

    @T.prim_func
    def program(
        A: T.Tensor((M, 32), T.float16),
        D: T.Tensor((M,), T.int32),
        C: T.Tensor((M, 104), T.float32),
    ):
        with T.Kernel(2, T.ceildiv(M, 64)) as (x, y):
            a, b = (T.alloc_shared((64, 32), T.float16) for _ in "ab")
            c = T.alloc_fragment((64, 64), T.float32)
            T.copy(A[y * 64, 0], a)
            T.copy(A[x * 64, 0], b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                row, column = y * 64 + i, x * 64 + j
                if row < M - spare_rows and column <= 103 - spare_columns:
                    value = c[i, j] + (60 // D[row] if divides else D[row])
                    if adds:
                        T.atomic_add(C[row, column], value)
                    else:
                        C[row, column] = value

    a, d = small_integers((150, 32), "float16"), np.arange(150, dtype=np.int32) % 7 + 1
    memory = np.ones((200, 104), np.float32)
    expected, kept = memory.copy(), np.s_[: min(150 - spare_rows, 150), : 104 - spare_columns]
    expected[kept] = (a.astype(float) @ a.T + (60 // d if divides else d)[:, None] + adds)[kept]
    kernel = tw.compile(program, target=target)
    kernel(a, d, memory[:150])
    np.testing.assert_array_equal(memory, expected)
    if target == SIM90:
        assert ("C[" not in kernel.get_kernel_source()) == is_all_bulk


def test_a_jump_does_not_leave_a_turn_untaken(target):
    @T.prim_func
    def program(A: T.Tensor((128, 96), T.float16), C: T.Tensor((128, 128), T.float32)):
        with T.Kernel(1, threads=256):
            a = T.alloc_shared((128, 32), T.float16)
            x, c = (T.alloc_fragment((128, 128), T.float32) for _ in "xc")
            T.clear(c)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[0, step * 32], a)
                for turn in T.serial(2):
                    T.gemm(a, a, c, transpose_B=True)
                    T.gemm(a, a, x, transpose_B=True, clear_accum=True)
                    if turn == 0:
                        continue
                    T.gemm(a, a, x, transpose_B=True)
                    for i, j in T.Parallel(128, 128):
                        c[i, j] *= -1
                    for i, j in T.Parallel(128, 128):
                        c[i, j] -= x[i, j]
            T.copy(c, C)

    a, c, expected = small_integers((128, 96), "float16"), poisoned((128, 128), "float32"), 0
    tw.compile(program, target=target)(a, c)
    for part in np.split(a.astype(float), 3, 1):
        expected = -(expected + 2 * part @ part.T) - 2 * part @ part.T
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(("second", "is_bulk"), [(64, True), (32, False)])
def test_two_stores_to_a_tensor_are_bulk_only_if_they_are_apart(target, second, is_bulk):
    @T.prim_func
    def program(A: T.Tensor((64, 32), T.float16), C: T.Tensor((64, 128), T.float32)):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, C[0, 0])
            for i, j in T.Parallel(64, 64):
                C[i, second + j] = -c[i, j]

    a, c = small_integers((64, 32), "float16"), poisoned((64, 128), "float32")
    expected = c.copy()
    expected[:, :64] = a.astype(float) @ a.T
    expected[:, second : second + 64] = -(a.astype(float) @ a.T)
    kernel = tw.compile(program, target=target)
    kernel(a, c)
    np.testing.assert_array_equal(c, expected)
    assert target != SIM90 or kernel._lowered().count("tma_store") == 2 * is_bulk


@pytest.mark.parametrize(("tile", "starts_early"), [(512, True), (8192, False)])
def test_only_a_kernel_that_starts_on_time_has_read_only_loads(tile, starts_early):
    @T.prim_func
    def double(X: T.Tensor((2**16,), T.float32), Y: T.Tensor((2**16,), T.float32)):
        with T.Kernel(2**16 // tile, threads=128) as b:
            for i in T.Parallel(tile):
                Y[b * tile + i] = 2 * X[b * tile + i]

    source = tw.compile(double, target=SIM90).get_kernel_source()
    assert ("griddepcontrol.wait" in source) == starts_early
    assert ("__restrict__" in source) != starts_early
