"""Loops that are brought to one form and then scheduled: each keeps its result, and says why."""

import re

import numpy as np
import pytest
from decisions import SIM90, decisions
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

STEPS = 9
TESTS = {
    "below": lambda k, n: 3 * k < n,
    "at most": lambda k, n: 3 * k + 1 <= n,
    "above": lambda k, n: 2 * k > n - 7,
    "between": lambda k, n: (n - 5 * k <= 4) & (k < n),
    "odd and below": lambda k, n: (k % 2 == 1) & (k < n),
    "outside": lambda k, n: (k < 2) | (k > n),
    "wide": lambda k, n: T.int64(k) * 2**31 < T.int64(n) * 2**30,
}
LIMITS = [-(2**31) + 99, -3, 0, 1, 3, 4, 8, 13, 27, 2**31 - 1]


@pytest.mark.parametrize("form", ["guard", "continue", "break", "late break"])
@pytest.mark.parametrize("test", TESTS)
def test_exits_keep_the_iterations_that_run(target, form, test):
    runs = TESTS[test]

    @T.prim_func
    def program(Limits: T.Tensor((10,), T.int32), Seen: T.Tensor((10, STEPS), T.int32)):
        with T.Kernel(10, threads=32) as b:
            for k in T.Pipelined(STEPS, num_stages=2):
                n = Limits[b]
                if form == "continue" and not runs(k, n):
                    continue
                if form == "break" and not runs(k, n):
                    break
                if form != "guard" or runs(k, n):
                    Seen[b, k] += 1
                if form == "late break" and not runs(k, n):
                    break

    k, n = np.arange(STEPS), np.array(LIMITS)[:, None]
    wanted = k * 2 < n if test == "wide" else runs(k, n)
    if "break" in form:
        wanted = np.logical_and.accumulate(wanted, 1)
    if form == "late break":
        wanted = np.pad(wanted, ((0, 0), (1, 0)), constant_values=True)[:, :-1]
    seen = np.zeros((10, STEPS), "int32")
    tw.compile(program, target=target)(np.array(LIMITS, "int32"), seen)
    np.testing.assert_array_equal(seen, wanted)


def test_a_guard_that_the_loop_changes_stays_and_a_counter_outlives_its_loop(target):
    @T.prim_func
    def program(Counts: T.Tensor((3,), T.int32), Y: T.Tensor((3, 8), T.int32)):
        with T.Kernel(3, threads=32) as b:
            limit, place = T.alloc_var(T.int32, 5), T.alloc_var(T.int32, b)
            for k in T.Pipelined(6, num_stages=2):
                if k < limit:
                    limit -= 1
            for k in T.Pipelined(Counts[b], num_stages=2):
                Y[b, k] = place
                place += 10
                Y[b, k + 3] = place
            Y[b, 6], Y[b, 7] = place, limit

    y = np.zeros((3, 8), "int32")
    tw.compile(program, target=target)(np.array([-2, 1, 3], "int32"), y)
    expected = [
        [0, 0, 0, 0, 0, 0, 0, 2],
        [1, 0, 0, 11, 0, 0, 11, 2],
        [2, 12, 22, 12, 22, 32, 32, 2],
    ]
    np.testing.assert_array_equal(y, expected)


def summing(source):
    """Each block multiplies the tiles from the first to the last that `Spans` names for it."""

    @T.prim_func
    def program(
        A: T.Tensor((64, 320), T.float16),
        Spans: T.Tensor((4, 2), T.int32),
        C: T.Tensor((4, 64, 64), T.float32),
    ):
        with T.Kernel(4) as b:
            a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
            span = T.alloc_shared(2, T.int32) if source == "shared" else T.alloc_local(2, T.int32)
            T.clear(c)
            for _ in T.serial(2):
                if source == "shared":
                    T.copy(Spans[b, :], span)
                else:
                    for row in T.serial(4):
                        if row == b:
                            span[0], span[1] = Spans[row, 0], Spans[row, 1]
                for k in T.Pipelined(span[1] - span[0], num_stages=3):
                    T.copy(A[0, (span[0] + k) * 32], a)
                    T.gemm(a, a, c, transpose_B=True)
                    if source == "changing":
                        span[0] += T.int32(C[0, 0, 0] == 0.5)
            T.copy(c, C[b, 0, 0])

    return program


@pytest.mark.parametrize(
    ("source", "decided"),
    [
        ("variable", ["TMA: 'a' has 3 stages"]),
        ("shared", [r"no TMA: line \d+ depends on 'span'", "cp.async: 'a' has 3 stages"]),
        (
            "changing",
            [r"no TMA: line \d+ depends on 'C'", "no cp.async: its place depends on 'span'"],
        ),
    ],
)
def test_a_loop_is_pipelined_wherever_its_extent_comes_from(target, source, decided):
    a, spans = (
        small_integers((64, 320), "float16"),
        np.array([[0, 10], [3, 4], [5, 2], [2, 9]], "int32"),
    )
    c = np.full((4, 64, 64), -77, "float32")
    if source != "changing":  # That one reads what another block writes.
        tw.compile(summing(source), target=target)(a, spans, c)
        parts = [a[:, 32 * first : 32 * end].astype(float) for first, end in spans]
        np.testing.assert_array_equal(c, [2 * part @ part.T for part in parts])
    notes = decisions(summing(source))
    assert [wanted for wanted in decided if not any(re.match(wanted, note) for note in notes)] == []


def split(epilogue, carries=False):
    @T.prim_func
    def program(
        A: T.Tensor((64, 2048), T.float16),
        Bias: T.Tensor((64, 64), T.float32),
        C: T.Tensor((2, 64, 64), T.float32),
    ):
        with T.Kernel(3) as b:
            if b < 2:
                a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
                T.fill(c, 1)
                for k in T.Pipelined(64, num_stages=3):
                    T.copy(A[0, k * 32], a)
                    T.sync_threads()
                    for half in T.serial(2):
                        part = a[:, half * 16 : half * 16 + 16]
                        T.gemm(part, part, c, transpose_B=True)
                    if carries:
                        for i, j in T.Parallel(64, 64):
                            c[i, j] = T.max(c[i, j], 0)
                if epilogue == "columns":
                    top = T.alloc_fragment(64, T.float32)
                    T.reduce_max(c, top, dim=0)
                    for i, j in T.Parallel(64, 64):
                        c[i, j] -= top[j]
                if epilogue == "tile":
                    bias = T.alloc_shared((64, 64), T.float32)
                    for _ in T.Pipelined(3, num_stages=2):
                        T.copy(Bias, bias)
                        for i, j in T.Parallel(64, 64):
                            c[i, j] += bias[j, i]
                if epilogue == "twice":
                    T.copy(c, C[b, 0, 0])
                    for i, j in T.Parallel(64, 64):
                        c[i, j] += C[b, 63 - i, j]
                for i, j in T.Parallel(64, 64):
                    c[i, j] *= 2
                T.copy(c, C[b, 0, 0])

    return program


@pytest.mark.parametrize("epilogue", ["plain", "columns", "tile", "twice"])
def test_split_k_takes_any_epilogue(target, epilogue):
    a, bias = small_integers((64, 2048), "float16"), small_integers((64, 64), "float32")
    c, sums = poisoned((2, 64, 64), "float32"), a.astype(float) @ a.T.astype(float) + 1
    tw.compile(split(epilogue), target=target)(a, bias, c)
    more = {"plain": 0, "columns": -sums.max(0), "tile": 3 * bias.T, "twice": sums[::-1]}[epilogue]
    np.testing.assert_array_equal(c, [2 * (sums + more)] * 2)
    assert "split-K: 4 blocks share the iterations" in decisions(split(epilogue))


def test_what_stands_in_the_way_of_split_k_is_named():
    (note,) = (note for note in decisions(split("plain", carries=True)) if "split-K" in note)
    assert re.fullmatch(
        r"no split-K: the loop carries 'c', and line \d+ does more than add to it", note
    )


@pytest.mark.parametrize("lacking", [0, 1, 9])
def test_only_a_guard_that_restates_the_bounds_is_dropped(target, lacking):
    M = T.dynamic("M")

    @T.prim_func
    def program(A: T.Tensor((M, 64), T.float16), C: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                for i, j in T.Parallel(64, 32):
                    a[i, j] = 0 if i >= M - lacking else A[i, k * 32 + j]
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    a, c = small_integers((50, 64), "float16"), poisoned((64, 64), "float32")
    tw.compile(program, target=target)(a, c)
    seen = np.pad(a[: 50 - lacking].astype(float), ((0, 14 + lacking), (0, 0)))
    np.testing.assert_array_equal(c, seen @ seen.T)
    assert ("TMA: 'a' has 2 stages" in decisions(program)) == (lacking == 0)


@pytest.mark.parametrize(("rows", "way"), [(16, "TMA"), (4, "gather by the producer")])
def test_pages_that_are_copied_in_turn_are_gathered(target, rows, way):
    count = 64 // rows

    @T.prim_func
    def program(
        Pages: T.Tensor((9, rows, 32), T.float16),
        Table: T.Tensor((3 * count,), T.int32),
        C: T.Tensor((64, 64), T.float32),
    ):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                for part in T.serial(count):
                    page = Table[k * count + part]
                    T.copy(Pages[page, :, :], a[part * rows : (part + 1) * rows, :])
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    pages, table = (
        small_integers((9, rows, 32), "float16"),
        np.arange(3 * count, dtype="int32") * 5 % 10,
    )
    c, tiles = poisoned((64, 64), "float32"), np.r_[pages, pages[:1] * 0][table].reshape(3, 64, 32)
    tw.compile(program, target=target)(pages, table, c)
    np.testing.assert_array_equal(c, sum(tile.astype(float) @ tile.T for tile in tiles))
    assert f"{way}: 'a' has 2 stages" in decisions(program, SIM90)
    assert "cp.async: 'a' has 2 stages" in decisions(program, "sim -arch=sm_80")


PLACES = {
    "own run": (lambda t, k: t * 4 + k, False),
    "own column": (lambda t, k: k * 64 + t, False),
    "own piece of a row": (lambda t, k: t // 8 * 32 + t % 8 * 4 + k, False),
    "overlapping runs": (lambda t, k: t * 2 + k, True),
    "shifting column": (lambda t, k: k * 63 + t, True),
    "neighbour's": (lambda t, k: (t + k) % 64, True),
}


@pytest.mark.parametrize("scope", ["tensor", "tile", "parallel"])
@pytest.mark.parametrize("name", PLACES)
def test_threads_that_keep_to_their_own_elements_need_no_barrier(target, scope, name):
    place, needs_barrier = PLACES[name]

    @T.prim_func
    def program(Y: T.Tensor((2, 256), T.int32)):
        with T.Kernel(2, threads=64) as b:
            t, tile = T.get_thread_binding(), T.alloc_shared(256, T.int32)
            T.clear(tile)
            for k in T.serial(4):
                if scope == "tensor":
                    Y[b, place(t, k)] = Y[b, place(t, k)] * 3 + t + k
                elif scope == "tile":
                    tile[place(t, k)] = tile[place(t, k)] * 3 + t + k
                else:
                    for i in T.Parallel(64):
                        Y[b, place(i, k)] = Y[b, place(i, k)] * 3 + i + k
            if scope == "tile":
                T.copy(tile, Y[b, :])

    y, expected, t = np.zeros((2, 256), "int32"), np.zeros(256, "int32"), np.arange(64)
    for k in range(4):
        expected[place(t, k)] = expected[place(t, k)] * 3 + t + k
    kernel = tw.compile(program, target=target)
    kernel(y)
    np.testing.assert_array_equal(y, [expected] * 2)
    if target != "cpu":
        loop = re.search(r"^( *)\w* ?for k.*\n(\1 .*\n)*", kernel._lowered(), re.MULTILINE)[0]
        assert ("barrier_sync" in loop) == needs_barrier


def test_a_break_under_a_guard_and_a_limit_of_int64(target):
    @T.prim_func
    def program(N: T.Tensor((2,), T.int64), Seen: T.Tensor((2, 6), T.int32)):
        with T.Kernel(1, threads=32):
            for k in T.Pipelined(6, num_stages=2):
                if k < 3:
                    continue
                Seen[0, k] = 1
                if k >= T.int32(N[0]):
                    break
            for k in T.Pipelined(6, num_stages=2):
                if k > N[1]:
                    break
                Seen[1, k] = 1

    seen = np.zeros((2, 6), "int32")
    tw.compile(program, target=target)(np.array([1, 2**63 - 1]), seen)
    np.testing.assert_array_equal(seen, [[0, 0, 0, 1, 0, 0], [1] * 6])


def test_a_counter_wraps(target):
    @T.prim_func
    def program(Y: T.Tensor((2, 6), T.int32)):
        with T.Kernel(1, threads=32):
            x = T.alloc_var(T.int32)
            for k in T.Pipelined(6, num_stages=2):
                x += 0x61C88647
                Y[0, k], Y[1, k] = x >> 8, x % 7

    x = (np.arange(1, 7) * 0x61C88647).astype("int32")
    tw.compile(program, target=target)(y := poisoned((2, 6), "int32"))
    np.testing.assert_array_equal(y, [x >> 8, x % 7])


def test_an_extent_that_its_loop_changes_and_a_column_in_a_variable(target):
    @T.prim_func
    def program(
        A: T.Tensor((64, 320), T.float16), N: T.Tensor((4,), T.int32), C: T.Tensor((64, 64))
    ):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
            left, first = T.alloc_var(T.int32), T.alloc_var(T.int32)
            T.clear(c)
            for part in T.serial(4):
                left = N[part]
                for k in T.Pipelined(T.ceildiv(left, 32), num_stages=2):
                    T.copy(A[0, first + k * 32], a)
                    T.gemm(a, a, c, transpose_B=True)
                    left -= T.min(left, 32)
                first += N[part] // 32 * 8
            T.copy(c, C)

    a, counts = small_integers((64, 320), "float16"), np.array([100, 64, 200, 33], "int32")
    parts = [
        a[:, first : first + n].astype(float)
        for first, n in ((0, 128), (24, 64), (40, 224), (88, 64))
    ]
    c = tw.compile(program, target=target, out_idx=-1)(a, counts)
    np.testing.assert_array_equal(c, sum(part @ part.T for part in parts))
    assert "TMA: 'a' has 2 stages" in decisions(program)


def test_a_late_gemm_gets_the_tile_of_its_own_iteration(target):
    @T.prim_func
    def program(
        K: T.Tensor((5, 64, 64), T.float16), Next: T.Tensor((5,), T.int32), C: T.Tensor((64, 64))
    ):
        with T.Kernel(1):
            k, v = T.alloc_shared((64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
            s, c = T.alloc_fragment((64, 64), T.float32), T.alloc_fragment((64, 64), T.float32)
            p, page = T.alloc_fragment((64, 64), T.float16), T.alloc_var(T.int32)
            T.clear(c)
            for _ in T.Pipelined(4, num_stages=2):
                page = Next[page]
                T.copy(K[page, :, :], k)
                T.gemm(k, k, s, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    s[i, j] = T.floor(T.exp2(T.fmod(T.abs(s[i, j]), 3)) + 0.5)
                T.copy(s, p)
                for i, j in T.Parallel(64, 64):
                    v[i, j] = K[page, 63 - i, j]
                T.gemm(p, v, c)
            T.copy(c, C)

    k, links = small_integers((5, 64, 64), "float16"), np.array([3, 4, 1, 2, 0], "int32")
    expected = sum(2 ** (abs(x @ x.T) % 3) @ x[::-1] for x in k[[3, 2, 1, 4]].astype(float))
    np.testing.assert_array_equal(
        tw.compile(program, target=target, out_idx=-1)(k, links), expected
    )


@pytest.mark.parametrize(("column", "barriers"), [(64, 1), (63, 2)])
def test_parts_of_a_tile_that_are_apart_need_no_barrier(target, column, barriers):
    @T.prim_func
    def program(A: T.Tensor((2, 64, 64), T.float32), B: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1):
            tile = T.alloc_shared((64, 128), T.float32)
            for i, j in T.Parallel(64, 64):
                tile[j, i] = A[0, i, j]
            for i, j in T.Parallel(64, 64):
                tile[i, column + j] = A[1, i, j]
            for i, j in T.Parallel(64, 64):
                B[i, j] = tile[63 - i, j] + tile[63 - i, column + j]

    a, b, tile = (
        small_integers((2, 64, 64), "float32"),
        poisoned((64, 64), "float32"),
        np.zeros((64, 128)),
    )
    tile[:, :64], tile[:, column : column + 64] = a[0].T, a[1]
    tw.compile(program, target=target)(a, b)
    np.testing.assert_array_equal(b, tile[::-1, :64] + tile[::-1, column : column + 64])
    assert (
        tw.compile(program, target=SIM90).get_kernel_source().count("  ptx::barrier_sync(")
        == barriers
    )
