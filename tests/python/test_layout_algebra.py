"""tilewright.layout: the algebra, its pictures, and the layouts that the compiler chose."""

import itertools
import pickle
import xml.etree.ElementTree as xml
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from tilewright import layout as L

LINES = (Path(__file__).parents[1] / "data/layout_cases.txt").read_text().splitlines()
CASES = [line.split(" = ") for line in LINES if line and not line.startswith("#")]


def numbers(text):
    """A tree of the notation, as Python's."""
    return eval(text.replace(")", ",)").replace("_", "None"))


def answer(operation, first, *rest):
    if operation == "swizzle":
        return tuple(map(L.parse(f"{first} o 0 o 1").swizzle, numbers(rest[0])))
    if operation == "swizzle_layout":
        a = L.parse(" o ".join([first, *rest]))
        return tuple(map(a, range(a.layout.size)))
    a = L.Layout(first)
    if operation == "cosize":
        return a.cosize
    if operation == "eval":
        return a(numbers(rest[0]))
    if operation == "slice":
        return "{} {}".format(*a.slice(numbers(rest[0])))
    arguments = map(numbers, rest) if operation in ("coalesce", "complement") else rest
    return str(getattr(L, operation)(a, *arguments))


def test_all_known_answers():
    assert len(CASES) == 222
    for question, right in CASES:
        if right == "error":
            with pytest.raises(ValueError):
                answer(*question.split())
        else:
            found = answer(*question.split())
            assert found == (right if isinstance(found, str) else numbers(right)), question


@pytest.mark.parametrize(("a", "b"), [("(8,12):(12,1)", "6:6"), ("(4,4):(1,10)", "(4,2):(1,2)")])
def test_compositions_that_cute_gets_wrong_are_refused(a, b):
    with pytest.raises(ValueError, match="cannot compose"):
        L.composition(a, b)


def test_layouts_are_values():
    a = L.Layout([2, (3, np.int32(4))], (12, (4, 1)))
    assert (
        a == eval(repr(a), vars(L)) == pickle.loads(pickle.dumps(a))
        and len({a, L.parse(str(a))}) == 1
    )
    assert (a.shape, a.size, a.rank, a[1], a(1, (2, 3)), a(1, 11)) == (
        (2, (3, 4)),
        24,
        2,
        L.Layout("(3,4):(4,1)"),
        23,
        23,
    )
    assert L.zipped_divide(L.Layout((8, 6)), (2, "3:2")) == L.zipped_divide("(8,6)", "<2,3:2>")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: L.Layout((2, 3), 1), "differ in form"),
        (lambda: L.Layout("(2,3"), "at column 5"),
        (lambda: L.Layout((2, 1.5)), "must be an integer, not 1.5"),
        (lambda: L.Layout("Sw<1,0,1> o 0 o 4"), "use parse"),
        (lambda: L.parse("Sw<1,0,1> o (2,2)"), "the form is 'Sw<3,3,3> o 0 o"),
        (lambda: L.parse((2, 3)), "expected notation"),
        (lambda: L.offsets("4", corner=4), "corner is"),
        (lambda: L.owners("(4,2)", 8), "shape is"),
        (lambda: L.banks("8", "float16"), "in bytes must be an integer, not 'float16'"),
        (lambda: L.inferred(tw.jit(cells)), "what its compile"),
        (lambda: L.Layout(2**63), "does not fit int64"),
        (lambda: L.Swizzle(3, 0, 1), "overlap"),
        (lambda: L.coalesce("Sw<1,0,1> o 0 o 4"), "not defined for a swizzled layout"),
        (lambda: L.offsets((2, 3)), "expected a layout"),
        (lambda: L.offsets("4", corner=(0, 1)), "corner is"),
        (lambda: L.owners("8", (2, 4)), "no layout of"),
        (lambda: L.banks("8", 3), "1, 2, 4, 8 or 16 bytes"),
        (lambda: L.inferred(len), "expected a compiled kernel"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()


def test_the_modes_end():
    assert list(L.Layout((2, 3))) == [L.Layout(2), L.Layout(3, 2)]
    with pytest.raises(IndexError, match="has no mode 2"):
        L.Layout((2, 3))[2]


def cells(picture):
    return [line.split()[1:] for line in str(picture).splitlines()[2:] if line.split()[0].isdigit()]


def test_text_and_svg_show_the_same():
    picture = L.offsets("Sw<1,0,1> o 0 o (2,2):(2,1)")
    assert cells(picture) == [["0", "1"], ["3", "2"]]
    words = [node.text for node in xml.fromstring(picture.svg()) if node.text]
    assert words == ["Sw<1,0,1> o 0 o (2,2):(2,1)", "0", "1", *"001", *"132"]
    assert "first 32 x 32 of 1000 x 1000" in L.Layout((1000, 1000))._repr_svg_()


def test_owners_mark_replicas_and_gaps():
    assert cells(L.owners("((2,2),2):((2,0),1)", (2, 3))) == [
        ["T0V0+", "T1V0+", "-"],
        ["T0V1+", "T1V1+", "-"],
    ]


def test_owners_say_if_the_matrix_is_too_small():
    assert "outside" in str(L.owners("(4,4)", (2, 2)))
    assert "outside" not in str(L.owners("(4,4)", (2, 8)))


@pytest.mark.parametrize(
    ("lanes", "itemsize", "vector", "ways"),
    [
        ("32:1", 4, 1, 1),
        ("32:32", 4, 1, 32),
        ("32:33", 4, 1, 1),
        ("32:0", 4, 1, 1),
        ("32:1", 8, 1, 1),
        ("32:2", 4, 1, 2),
        ("32:64", 2, 8, 8),
        ("Sw<3,3,3> o 0 o 32:64", 2, 8, 1),
        ("Sw<2,3,3> o 0 o 32:64", 2, 8, 2),
    ],
)
def test_conflicts(lanes, itemsize, vector, ways):
    assert L.conflicts(lanes, itemsize, vector) == ways


@T.prim_func
def product(
    A: T.Tensor((64, 128), T.float16),
    C: T.Tensor((64, 64), T.float32),
    Who: T.Tensor((64, 64), T.int32),
):
    with T.Kernel(1, threads=128):
        a, c = T.alloc_shared((64, 128), T.float16), T.alloc_fragment((64, 64), T.float32)
        T.copy(A, a)
        T.gemm(a, a, c, transpose_B=True, clear_accum=True)
        for i, j in T.Parallel(64, 64):
            C[i, j] = c[i, j]
            Who[i, j] = T.get_thread_binding()


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_the_inferred_owners_are_those_that_run(arch):
    kernel, who = tw.compile(product, target=f"sim -arch={arch}"), np.full((64, 64), -1, "int32")
    kernel(np.zeros((64, 128), "float16"), np.zeros((64, 64), "float32"), who)
    tiles = {tile.name: tile for tile in L.inferred(kernel)}
    drawn = [
        [int(cell[1:].partition("V")[0]) for cell in row]
        for row in cells(tiles["c"].picture(corner=(64, 64)))
    ]
    np.testing.assert_array_equal(drawn, who)

    shared = tiles["a"]
    assert sorted(itertools.starmap(shared.layout, np.ndindex(64, 128))) == list(range(8192))
    assert "down a column, 16 bytes each: no conflict" in str(shared.picture())


def test_a_tiler_may_leave_a_mode_as_it_is():
    a = L.Layout((6, (2, 4)), (8, (4, 1)))
    assert str(L.logical_divide(a, (3, None))) == "((3,2),(2,4)):((8,24),(4,1))"
    assert str(L.composition(a, "<_,<_,_2>>")) == "(6,(2,2)):(8,(4,1))"
    assert str(L.logical_product("(2,3):(1,2)", (None, 2))) == "(2,(3,2)):(1,(2,1))"
    assert L.composition(a, None) == a
    with pytest.raises(ValueError, match=r"the mode \(2,4\):\(4,1\) is kept whole"):
        L.zipped_divide(a, (3, None))
