"""Each command makes the loops that it promises, and they compute what NumPy does."""

import pytest
from small_nests import (
    blur,
    centre,
    cpu_and_simulator,
    matmul,
    mirror,
    outline,
    statistics,
    sweep,
    transpose,
    triangle,
)

import tilewright as tw

CASES = [
    (transpose, "split('i', 4).split('j', 3, 'a', 'b')", "i_outer(i_inner(a(b(S0))))"),
    (transpose, "tile('j', 'i', 4, 5)", "j_outer(i_outer(i_inner(j_inner(S0))))"),
    (matmul, "interchange('j', 'k')", "i(j(S0) k(j(S1)))"),
    (matmul, "reorder('k', 'i', 'j')", "i(j(S0)) k(i(j(S1)))"),
    (transpose, "shift('i', -3).reverse('j').skew('i', 'j', 2).reorder('j', 'i')", "j(i(S0))"),
    (statistics, "order('S2', 'S0').order('S5', 'S4', 'S3')", "i(S2 S0 S1 j(S5 S4 S3))"),
    (blur, "shift('i', 2).fuse('x', 'j')", "y(x(S0 S1))"),
    (matmul, "distribute('j').distribute('i')", "i(j(S0)) i(j(k(S1)))"),
    (matmul, "arrange({'S0': 'j, i', 'S1': '1, d = i + k, j, k'})", "j(i(S0)) d(j(k(S1)))"),
    (transpose, "arrange({'S0': 'a = i % 3, j, b = i // 3'})", "a(j(b(S0)))"),
    (centre, "parallelize('i').vectorize('j')", "parallel i(S0 k(S1) vector j(S2))"),
    (centre, "distribute('i')", "i(S0) i(k(S1)) i(j(S2))"),
    (
        transpose,
        "unroll('i', 2).vectorize('j', 4)",
        "i_outer(unrolled i_inner(j_outer(vector j_inner(S0))))",
    ),
    (
        matmul,
        "gpu_blocks('i').gpu_threads('j').unroll('k')",
        "blocks i(threads j(S0 unrolled k(S1)))",
    ),
    (statistics, "reduction().gpu_threads('j')", "i(S0 S1 S2 threads j(S3 S4 S5))"),
    (statistics, "reduction().parallelize('j')", "i(S0 S1 S2 parallel j(S3 S4 S5))"),
    (centre, "reduction('S1').reverse('k').vectorize('k')", "i(S0 vector k(S1) j(S2))"),
    (
        matmul,
        "reduction().tensorize('i', 'j', 'k')",
        "i(j(S0)) tensorized i(tensorized j(tensorized k(S1)))",
    ),
    (
        triangle,
        "reduction().tile('i', 'j', 8, 8).tensorize('i_inner', 'j_inner', 'k')",
        "y(x(S0)) i_outer(j_outer(tensorized i_inner(tensorized j_inner(tensorized k(S1)))))",
    ),
    (
        triangle,
        "reorder('j', 'i').parallelize('j', 'i')",
        "y(x(S0)) parallel j(parallel i(k(S1)))",
    ),
    (
        blur,
        "split('i', 4).compute_at('rows', 'i_outer').parallelize('i_outer')",
        "parallel i_outer(y(x(S0)) i_inner(j(S1)))",
    ),
    (blur, "inline('rows').parallelize('i', 'j')", "parallel i(parallel j(S1))"),
    (blur, "store('rows', 'a, b -> b, -a // 2, a % 2')", "y(x(S0)) i(j(S1))"),
    (blur, "shift('i', 2).fuse('y', 'i').fold('rows', 0, 3)", "y(x(S0) j(S1))"),
    (
        matmul,
        "gpu_blocks('i').gpu_threads('j').cache('A', 'i').cache('C', 'j', 'registers')",
        "blocks i(threads axis0(threads axis1(load_A)) "
        "threads j(S0 k(S1) threads axis0(threads axis1(store_C))))",
    ),
    (
        sweep,
        "cache('A', 'i')",
        "i(threads axis0(threads axis1(load_A)) j(S0) threads axis0(threads axis1(store_A)))",
    ),
    (
        sweep,
        "skew_to_tile('i', 'j').tile('i', 'j', 4, 4)",
        "i_outer(j_outer(i_inner(j_inner(S0))))",
    ),
    (sweep, "skew_to_parallelize('i', 'j').parallelize('j')", "i(parallel j(S0))"),
    (blur, "shift_to_fuse('x', 'j').fuse('x', 'j')", "y(x(S0 S1))"),
    (mirror, "reverse('j').shift_to_fuse('i', 'j')", "i(S0) j(S1)"),
]


@cpu_and_simulator
@pytest.mark.parametrize(("nest", "commands", "loops"), CASES, ids=[case[1] for case in CASES])
def test_commands_make_their_loops_and_keep_the_result(nest, commands, loops, target):
    s = nest.schedule(commands)
    assert outline(s) == loops
    nest.check(s.compile(target))


@pytest.mark.parametrize(
    ("nest", "commands", "line"),
    [
        (transpose, "shift('i', 3)", "for i in [3, 16)"),
        (transpose, "reverse('j')", "for j in [-9, 1)"),
        (transpose, "skew('i', 'j', 2).interchange('i', 'j')", "for j in [0, 34)"),
        (blur, "store('rows', 'a, b -> b, a')", "S0: rows[x, y] ="),
        (blur, "shift('i', 2).fuse('y', 'i').fold('rows', 0, 3)", "S0: rows[(y % 3), x] ="),
        (matmul, "cache('A', 'i')", "A_cache[i, k] * B[k, j]"),
    ],
)
def test_commands_renumber_iterations_and_cells(nest, commands, line):
    assert line in str(nest.schedule(commands))


@pytest.mark.parametrize(
    ("nest", "solver", "found"),
    [
        (sweep, "skew_to_tile('i', 'j')", ['skew("S0.i", "S0.j", 1)']),
        (transpose, "skew_to_tile('i', 'j')", []),
        (
            sweep,
            "skew_to_parallelize('i', 'j')",
            ['skew("S0.i", "S0.j", 1)', 'skew("S0.j", "S0.i", 1)'],
        ),
        (blur, "shift_to_fuse('x', 'j')", ['shift("S1.i", 2)']),
    ],
)
def test_solvers_list_the_least_skew_or_shift(nest, solver, found):
    assert nest.schedule(solver).commands == found


@pytest.mark.parametrize(("nest", "commands"), [case[:2] for case in CASES])
def test_the_listed_commands_give_the_same_schedule(nest, commands):
    s = nest.schedule(commands)
    assert str(nest.schedule(".".join(s.commands))) == str(s) != str(nest.schedule())


def test_a_copy_goes_on_by_itself():
    s = transpose.schedule("split('i', 4)")
    other = s.copy().parallelize("i_outer")
    s.vectorize("j")
    assert outline(s) == "i_outer(i_inner(vector j(S0)))"
    assert outline(other) == "parallel i_outer(i_inner(j(S0)))"


@cpu_and_simulator
def test_loops_run_as_they_stand(target):
    with pytest.warns(tw.PerformanceWarning, match="one thread runs it"):
        sweep.check(tw.compile(sweep.program, target=target))
