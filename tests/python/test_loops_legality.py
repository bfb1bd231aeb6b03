"""Commands that are refused: their words, their witnesses, and what they would have done."""

import re

import numpy as np
import pytest
from small_nests import (
    N,
    blur,
    centre,
    integers,
    matmul,
    mirror,
    nest,
    statistics,
    sweep,
    transpose,
)

import tilewright as tw
import tilewright.language as T
from tilewright.loops import IllegalSchedule, Schedule

ACROSS = "S0(i=1, j=2) writes A[1, 2], which S0(i=2, j=1) then reads"
ALONG = "S0(i=1, j=1) writes A[1, 1], which S0(i=1, j=2) then reads"
ROWS = "S0(y=2, x=0) writes rows[2, 0], which S1(i=0, j=0) then reads"
TERMS = "S1(i=0, j=0, k=0) writes C[0, 0], which S1(i=0, j=0, k=1) then writes"

BREAKING = [
    (sweep, "", 'interchange("i", "j")', ACROSS),
    (sweep, "", 'reorder("j", "i")', ACROSS),
    (
        sweep,
        "",
        'tile("i", "j", 4, 2)',
        "S0(i=4, j=2) writes A[4, 2], which S0(i=5, j=1) then reads",
    ),
    (sweep, "", 'reverse("j")', ALONG),
    (sweep, "", 'skew("j", "i", -1)', ALONG),
    (sweep, "", 'arrange({"S0": "j, i"})', ACROSS),
    (sweep, "", 'parallelize("i")', ACROSS),
    (sweep, "", 'gpu_blocks("i")', ACROSS),
    (sweep, "", 'gpu_threads("j")', ALONG),
    (sweep, "", 'vectorize("j")', ALONG),
    (matmul, "", 'parallelize("k")', TERMS),
    (blur, "", 'fuse("y", "i")', ROWS),
    (
        blur,
        "",
        'order("S1", "S0")',
        "S0(y=0, x=0) writes rows[0, 0], which S1(i=0, j=0) then reads",
    ),
    (
        blur,
        "shift('i', 2).fuse('y', 'i')",
        'fold("rows", 0, 2)',
        "S0(y=2, x=0) overwrites rows[0, 0], which S1(i=0, j=0) then reads",
    ),
    (
        blur,
        "",
        'store("rows", "a, b -> a + b")',
        "S0(y=1, x=0) overwrites rows[0, 1], which S1(i=0, j=1) then reads",
    ),
    (mirror, "", 'inline("kept")', "S0(i=0) reads A[0], which S1(j=0) then writes"),
    (mirror, "", 'compute_at("kept", "j")', "S0(i=0) reads A[0], which S1(j=0) then writes"),
]


def refusal(s, command, kind):
    """The error of a command, which must leave the schedule as it was."""
    before = str(s), s.commands
    with pytest.raises(kind) as caught:
        eval(f"s.{command}")
    assert (str(s), s.commands) == before
    return caught.value


@pytest.mark.parametrize(("nest", "first", "command", "witness"), BREAKING)
def test_a_refusal_names_a_dependence_and_changes_nothing(nest, first, command, witness):
    s = nest.schedule(first)
    assert f"{command} would break a dependence: {witness}\n" in str(
        refusal(s, command, IllegalSchedule)
    )
    nest.check(s.compile("sim"))


@pytest.mark.filterwarnings("ignore:uninitialised read")
@pytest.mark.parametrize(("nest", "first", "command"), [c[:3] for c in BREAKING if c[3] != TERMS])
def test_a_refused_command_would_have_gone_wrong(nest, first, command):
    s = nest.schedule(first)
    s._schedule.stop_checking()
    eval(f"s.{command}")
    with pytest.raises((AssertionError, tw.CompileError, tw.KernelFault), match=r"not equal|race"):
        nest.check(s.compile("sim"))


def test_a_witness_has_its_instances_sizes_and_lines():
    size = T.dynamic("size")

    @T.prim_func
    def relay(A: T.Tensor((size,)), B: T.Tensor((size,))):
        for i in T.serial(size):
            A[i] = B[i - 3]
            B[i] = 2 * A[i]

    error = refusal(Schedule(relay), "distribute('i')", IllegalSchedule)
    assert isinstance(error, tw.CompileError)
    assert (error.source[:3], error.sink[:3]) == (("S1", {"i": 0}, True), ("S0", {"i": 3}, False))
    assert (error.buffer, error.cell, error.sizes) == ("B", (0,), {"size": 4})
    assert (error.filename, error.lineno) == (__file__, error.source.lineno - 1)
    assert re.search(r"with size = 4, .*\n.*A\[i\] = B\[i - 3\]\n.*B\[i\] = 2", str(error), re.S)


def test_a_witness_is_only_as_sure_as_the_analysis():
    @T.prim_func
    def squares(A: T.Tensor((N,))):
        for i in T.serial(N):
            A[i] = 1
            A[i * i] = 2

    error = refusal(Schedule(squares), "distribute('i')", IllegalSchedule)
    assert "S1(i=0) writes A[1], which S0(i=1) perhaps then writes" in str(error)


def test_tensorize_asks_for_the_mark_of_a_sum():
    error = refusal(matmul.schedule(), "tensorize('i', 'j', 'k')", IllegalSchedule)
    assert f'without reduction("S1") would break a dependence: {TERMS}' in str(error)


def test_only_the_marked_sums_are_exempt():
    s = statistics.schedule("reduction('S3', 'S5')")
    assert refusal(s, "reverse('j')", IllegalSchedule).source.statement == "S4"


def test_a_solver_without_a_way_tells_what_it_tried():
    size = T.dynamic("size")

    @T.prim_func
    def flip(A: T.Tensor((size, size))):
        for i, j in T.grid(size, size):
            A[i, j] = A[i - 1, size - 1 - j] + 1

    error = refusal(Schedule(flip), "skew_to_parallelize('i', 'j')", IllegalSchedule)
    assert 'skew_to_parallelize("i", "j") finds no way: after skew("S0.j", "S0.i", 1), ' not in str(
        error
    )
    print(error)


@pytest.mark.parametrize(
    ("nest", "first", "command", "words"),
    [
        (matmul, "", "split('x', 2)", "no loop is named 'x'; there are i, j, k"),
        (matmul, "", "split('S0.k', 2)", "no loop around S0 is named 'k'; there are i, j"),
        (matmul, "", "split('S7.i', 2)", "no statement is named 'S7'; there are S0, S1"),
        (matmul, "", "split('i', 0)", "0 is not between 1 and"),
        (matmul, "", "split('i', 2**31)", "does not fit an int32"),
        (matmul, "", "split('i', 2, 'j', 'x')", "S0 would be in two loops named 'j'"),
        (matmul, "", "split('i', 2, 'a b', 'x')", "'a b' cannot be the name of a loop"),
        (matmul, "", "vectorize('j', 0)", "a size must be positive"),
        (matmul, "", "tile('i', 'j', 4)", "each loop needs one size"),
        (matmul, "", "interchange('i', 'i')", "'i' is named twice"),
        (matmul, "", "parallelize()", "name at least one loop"),
        (blur, "", "interchange('x', 'i')", "no statement is in all of these loops"),
        (blur, "", "fuse('y', 'j')", "these loops are at the depths 1 and 2"),
        (matmul, "", "fuse('i', 'j')", "loops that stand one after the other"),
        (matmul, "distribute('j')", "fuse('j', 'k')", "say which loop is meant: S0.j or S1.j"),
        (matmul, "", "order('S0')", "name at least two statements"),
        (statistics, "", "order('S3', 'S0', 'S4')", "would cut a loop in two"),
        (matmul, "", "arrange({'S0': 'i, j'})", "S1 needs one time"),
        (transpose, "", "arrange({'S0': 'i'})", "several iterations of S0 would have one time"),
        (transpose, "", "arrange({'S0': 'a = i * j, j'})", "'i * j' is not affine"),
        (transpose, "", "arrange({'S0': 'i, z'})", "may use only i, j, and not 'z'"),
        (transpose, "", "arrange({'S0': 'a = (i, j'})", "needs ')' at its end"),
        (matmul, "", "reduction('S0')", "S0 is not of the form x += e"),
        (matmul, "skew('i', 'j')", "tensorize('i', 'j', 'k')", "S1 is not a matrix product"),
        (matmul, "split('k', 2)", "tensorize('i', 'j', 'k_outer')", "three innermost"),
        (matmul, "", "tensorize('i', 'j')", "name three loops"),
        (matmul, "reduction().split('k', 2)", "tensorize('i', 'j', 'k_outer')", "three innermost"),
        (matmul, "reduction().tensorize('i', 'j', 'k')", "split('k', 2)", "'k' is tensorized"),
        (matmul, "", "inline('C')", "'C' is a parameter"),
        (blur, "", "inline('row')", "no buffer is named 'row'; there are A, B, rows"),
        (centre, "", "inline('total')", "written by more than one statement"),
        (blur, "", "compute_at('rows', 'x')", "no loop is named 'x'"),
        (centre, "", "compute_at('total', 'i')", "S0 is in that loop already"),
        (blur, "", "store('rows', 'a -> a')", "a name for each of the 2 axes"),
        (blur, "", "store('rows', 'a, b -> a // 0, b')", "may divide by positive numbers only"),
        (blur, "", "fold('rows', 2, 3)", "'rows' has 2 axes"),
        (blur, "", "fold('rows', 0, 0)", "the size must be a positive int32"),
        (blur, "", "cache('A', 'i')", "'A' is not used in 'i'"),
        (blur, "", "cache('A', 'y', 'disk')", "the memory is 'shared' or 'registers'"),
        (sweep, "", "skew_to_parallelize('i')", "name an outer loop, and those inside it"),
        (sweep, "", "auto(beam=0)", "beam must be at least 1"),
    ],
)
def test_a_command_without_sense_says_why_and_changes_nothing(nest, first, command, words):
    assert words in str(refusal(nest.schedule(first), command, ValueError))


def test_arguments_of_the_wrong_type_are_named():
    assert "named by strings, not by 0" in str(refusal(blur.schedule(), "reverse(0)", TypeError))
    with pytest.raises(TypeError, match=r"T\.prim_func or an Algorithm, not function"):
        Schedule(nest)


def test_only_plain_loops_have_a_schedule():
    @T.prim_func
    def blocks(A: T.Tensor((N,))):
        with T.Kernel(N) as i:
            A[i] = 0

    @T.prim_func
    def waits(A: T.Tensor((N,))):
        with T.Kernel(1):
            while A[0] > 0:
                A[0] -= 1

    with pytest.raises(tw.CompileError, match=r"write this T\.Kernel as loops"):
        Schedule(blocks)
    with pytest.raises(tw.CompileError, match=r"(?s)is for plain loops.*while A\[0\]"):
        Schedule(waits)


def test_a_call_whose_result_overlaps_an_input_is_refused():
    memory = integers(200)
    before = memory.copy()
    with pytest.raises(ValueError, match="overlap"):
        transpose.schedule().compile("sim")(
            memory[:130].reshape(13, 10), memory[70:].reshape(10, 13)
        )
    np.testing.assert_array_equal(memory, before)
