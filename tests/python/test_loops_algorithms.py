"""Algorithms, and domains that are triangular, parametric or decided by data."""

import numpy as np
import pytest
from small_nests import check, cpu_and_simulator, integers, outline

import tilewright as tw
import tilewright.language as T
from tilewright.loops import Algorithm, IllegalSchedule, Schedule

N, M = T.dynamic("N"), T.dynamic("M")


def solver():
    a = Algorithm("solve")
    L, b, x = a.input("L", (N, N)), a.input("b", (N,)), a.output("x", (N,))
    i = a.iterator("i", N)
    j = a.iterator("j", 0, i)
    rest = a.computation("rest", [i], b[i])
    a.update("subtract", [i, j], rest[i], rest[i] - L[i, j] * x[j], shares=i)
    a.update("divide", [i], x[i], rest[i] / L[i, i], shares=i)
    return Schedule(a)


@cpu_and_simulator
@pytest.mark.parametrize(
    "commands",
    [
        lambda s: s,
        lambda s: s.reduction().gpu_threads("j"),
        lambda s: s.split("i", 4).split("j", 3).unroll("j_inner"),
        lambda s: s.auto(verbose=False),
    ],
)
def test_a_triangular_solver_serves_all_sizes(commands, target):
    assert outline(solver()) == "i(rest j(subtract) divide)"
    kernel = commands(solver()).compile(target)
    for n in 0, 1, 4, 11:
        lower, x = np.tril(integers(n, n), -1) + 2 * np.eye(n, dtype="float32"), integers(n)
        check(kernel, [lower, lower @ x], x)


@cpu_and_simulator
def test_scalars_temporaries_and_narrowed_domains(target):
    a = Algorithm("band")
    A, width, scale = a.input("A", (N, M)), a.scalar("width", "int32"), a.scalar("scale")
    B, kept = a.output("B", (N, M)), a.temporary("kept", (M, N))
    i, j = a.iterator("i", N), a.iterator("j", M)
    a.update("clear", [j, i], kept[j, i], 0)
    a.update("scale", [i, j], kept[j, i], scale * A[i, j], where=(j <= i) & (i < j + width))
    a.update("back", [i, j], B[i, j], kept[j, i], shares=j)
    s = Schedule(a).tile("i", "j", 4, 3).parallelize("i_outer")
    kernel = s.compile(target)
    for n, m, w in (9, 7, 3), (2, 11, 1), (5, 5, -1):
        x = integers(n, m)
        check(kernel, [x, w, 0.5], 0.5 * np.triu(np.tril(x), 1 - w))
    np.testing.assert_array_equal(s.compile(target, out_idx=-1)(x, 9, 1), np.tril(x))


@cpu_and_simulator
def test_a_read_outside_is_zero_and_a_store_there_is_dropped(target):
    @T.prim_func
    def spill(A: T.Tensor((N,)), B: T.Tensor((N,))):
        for i in T.serial(N + 4, -4, -1):
            B[i] = A[i - 2] - A[i + 1]

    a, memory = integers(9), np.full(19, np.nan, "float32")
    Schedule(spill).vectorize("i", 4).compile(target)(a, memory[5:14])
    expected = np.pad(a, 2)[:9] - np.pad(a, 2)[3:12]
    np.testing.assert_array_equal(memory, np.pad(expected, 5, constant_values=np.nan))


@T.prim_func
def sparse_product(
    rows: T.Tensor((N + 1,), "int32"),
    columns: T.Tensor((M,), "int32"),
    values: T.Tensor((M,)),
    B: T.Tensor((6, 10)),
    C: T.Tensor((N, 10)),
):
    for i, j in T.grid(N, 10):
        C[i, j] = 0
        for k in T.serial(rows[i], rows[i + 1]):
            C[i, j] += values[k] * B[columns[k], j]


@cpu_and_simulator
@pytest.mark.parametrize(
    "commands",
    [
        lambda s: s.interchange("j", "k").parallelize("i").vectorize("j"),
        lambda s: s.reduction().gpu_blocks("i", "j").gpu_threads("k"),
        lambda s: s.tile("i", "j", 2, 4).cache("C", "j_inner", "registers"),
        lambda s: s.auto(verbose=False),
    ],
)
def test_loops_move_across_a_sparse_row(commands, target):
    a, b = np.maximum(integers(9, 6), 0), integers(6, 10)
    a[3] = 0
    rows = np.cumsum([0, *np.count_nonzero(a, axis=1)]).astype("int32")
    arguments = rows, a.nonzero()[1].astype("int32"), a[a != 0], b
    check(commands(Schedule(sparse_product)).compile(target), arguments, a @ b)


def test_a_sparse_row_stays_whole_and_inside_its_loop():
    with pytest.raises(ValueError, match="the bound of 'k' is not affine, so it must stay whole"):
        Schedule(sparse_product).split("k", 4)
    with pytest.raises(ValueError, match="must stay inside 'i'"):
        Schedule(sparse_product).interchange("i", "k")


@cpu_and_simulator
def test_an_index_from_data_may_be_anything(target):
    @T.prim_func
    def histogram(keys: T.Tensor((N,), "int32"), counts: T.Tensor((4,), "int32")):
        for i in T.serial(N):
            counts[keys[i]] += 1

    s, keys = Schedule(histogram), integers(300, dtype="int32")
    with pytest.raises(IllegalSchedule, match=r"counts\[\?\], which S0\(i=1\) perhaps") as caught:
        s.parallelize("i")
    assert caught.value.cell == (None,)
    expected = np.bincount(keys[keys >= 0])[:4].astype("int32")
    check(s.reduction().parallelize("i").compile(target), [keys], expected, start=0)


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("a.input('A', (3,))", "'A' is declared already"),
        ("a.input('a b', (3,))", "a name has letters, digits and underscores"),
        ("a.temporary('t', ())", "'t' needs at least one axis"),
        ("a.temporary('t', (i,))", "i cannot be a size of 't'"),
        ("a.update('s', [i], A[i], 0)", "'A' is an input, and cannot be written"),
        ("a.update('s', [i], i, 0)", "an update needs an element of a buffer"),
        ("a.update('first', [i], B[i], 0)", "a computation is named 'first' already"),
        ("a.update('s', [i], B[i], A[j])", "'j' must be among the iterators"),
        ("a.update('s', [j, i], B[i], 0)", "'i' must be among the iterators, before any"),
        ("a.update('s', [i, i], B[i], 0)", "two iterators are named 'i'"),
        ("a.update('s', [i + 1], B[i], 0)", "is no iterator"),
        ("a.update('s', [i, j], B[i], 0, shares=j)", "must have the same iterators down to it"),
        ("a.update('s', [i], B[i], Algorithm('b').input('C', (3,))[i])", "another algorithm"),
        ("a.update('s', [i], B[i], M)", "'M' is no parameter, and no size of a tensor so far"),
        ("a.computation('t', [a.iterator('k', -1, 3)], 0)", "'k' may be negative"),
    ],
)
def test_a_bad_declaration_says_why_and_leaves_no_trace(declaration, words):
    a = Algorithm("a")
    A, B = a.input("A", (N,)), a.output("B", (N,))
    i = a.iterator("i", N)
    a.update("first", [i], B[i], A[i])
    with pytest.raises(tw.CompileError, match=words) as caught:
        eval(declaration, globals(), {"a": a, "A": A, "B": B, "i": i, "j": a.iterator("j", i)})
    assert (caught.value.filename, caught.value.lineno) == ("<string>", 1)
    assert outline(Schedule(a)) == "i(first)"
