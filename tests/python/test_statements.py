"""Python's statements and operators inside a kernel."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

VALUES = np.arange(-20, 44, dtype="int32")


def check(target, function, reference=None, values=VALUES, dtype="int32"):
    """Applies `function`, as a macro, to each value. Plain Python is the default reference."""
    body = T.macro(function)

    @T.prim_func
    def apply(A: T.Tensor(len(values), values.dtype), B: T.Tensor(len(values), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(len(values)):
                B[i] = body(A[i])

    expected = np.array([(reference or function)(x) for x in values.tolist()], dtype)
    np.testing.assert_array_equal(tw.compile(apply, -1, target=target)(values), expected)


def test_integer_operators_mean_what_they_do_in_python(target):
    def mix(x):
        a, b = x // 3, x % -5
        a, b = b, a
        a += abs(-x) << 2 ^ x >> 1 & ~x
        return a * 7 - b if -3 < x <= 9 or not (x != 30 and x < 40) else 100 - b

    check(target, mix)


def test_branches_and_variables(target):
    def classify(x):
        kind = T.alloc_var("int32")
        before = kind
        if x < 0:
            kind = 1
        elif x % 2:
            pass
        else:
            kind += x
        return kind + before

    check(target, classify, lambda x: 1 if x < 0 else 0 if x % 2 else x)


def test_loops_with_steps_and_jumps(target):
    def count(x):
        total = T.alloc_var("int32")
        for i in range(x, -4, -3):
            if i % 2 == 0:
                continue
            if i == 7:
                break
            total += i
        for i, j in T.grid(2, 3):
            total += i * j
        for i in T.serial(0, 9, x | 1):
            total += i
        return total

    def reference(x):
        odd = [i for i in range(x, -4, -3) if i % 2]
        return sum(odd[: odd.index(7)] if 7 in odd else odd) + 3 + sum(range(0, 9, x | 1))

    check(target, count, reference)


def test_while_tests_anew_and_references_store(target):
    @T.macro
    def halve(value: T.Ref):
        value //= 2
        return value

    def length(x):
        rest, turns = T.alloc_var("int32", abs(x)), T.alloc_var("int32", 1)
        while halve(rest) > 0:
            turns += 1
        rest, turns = turns, rest
        return rest

    check(target, length, lambda x: max(1, abs(x).bit_length()))


def test_composed_functions(target):
    def composed(x):
        special = T.isnan(x) * 100 + T.isinf(x) * 200
        rounded = T.round(T.clamp(x, -3, 3), "ties-away-from-zero")
        return T.if_then_else(T.isfinite(x), rounded + T.pow(x, 2), special)

    values = np.array([np.nan, -np.inf, 0.5, -1.5, 2.5, 0.25, 7], "float32")
    expected = iter([100, 200, 1.25, 0.25, 9.25, 0.0625, 52])
    check(target, composed, lambda _: next(expected), values, "float32")


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (T.float16(1), 0.5, "float32"),
        (T.float16(1), 2, "float16"),
        (T.bfloat16(1), T.float16(1), "float16"),
        (T.bfloat16(1), T.int64(1), "bfloat16"),
        (T.uint8(1), 1, "int32"),
        (T.int32(1), T.uint32(1), "uint32"),
        (T.int64(1), T.uint32(1), "int64"),
        (T.bool(1), T.int8(1), "int8"),
        (T.int32(1), 2**40, "int64"),
    ],
)
def test_promotion(a, b, result):
    assert (a * b).dtype == (b + a).dtype == result


def test_constants_on_the_host():
    assert [T.ceildiv(7, 2), T.ceildiv(-7, 2), T.ceildiv(7, -2), T.max(2, 3)] == [4, -3, -3, 3]
    assert [int(T.min_value("int8")), int(T.max_value("uint64"))] == [-128, 2**64 - 1]
    assert T.dtype(np.float16) == T.dtype(np.dtype("float16")) == "float16"


def test_slices_named_ragged_and_of_run_time_length(target):
    @T.prim_func
    def move(A: T.Tensor((2, 16, 3, 8), "int32"), n: T.int32, B: T.Tensor((3, 16, 8), "int32")):
        with T.Kernel(2) as b:
            tile = T.alloc_shared((8, 8), "int32")
            low = b * 8
            rows = A[-1, low : low + 8, 1, :]
            T.copy(rows, tile)
            T.copy(tile, B[0, low, 0])
            T.copy(tile, B[1, low : T.min(low + 8, n), :])
            T.fill(B[2, low : low + n - 8, 2:], 5)

    a = np.arange(768, dtype="int32").reshape(2, 16, 3, 8)
    result, expected = np.zeros((2, 3, 16, 8), "int32")
    tw.compile(move, target=target)(a, 11, result)
    expected[0], expected[1, :11] = a[1, :, 1], a[1, :11, 1]
    expected[2, :3, 2:] = expected[2, 8:11, 2:] = 5
    np.testing.assert_array_equal(result, expected)


def test_parallel_loops_merge_or_become_serial(target):
    @T.prim_func
    def nests(A: T.Tensor((2, 6, 6), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(6):
                for j in T.Parallel(6):
                    if j == 2:
                        continue
                    A[0, i, j] = i
            for i in T.Parallel(6):
                for j in T.Parallel(i):
                    A[1, i, j] = 1

    assert "parallel i, j in (6, 6)" in str(nests)
    a = np.zeros((2, 6, 6), "int32")
    tw.compile(nests, target=target)(a)
    np.testing.assert_array_equal(a[0], np.outer(range(6), [1, 1, 0, 1, 1, 1]))
    np.testing.assert_array_equal(a[1], np.tri(6, k=-1))


def test_a_variable_is_read_before_a_later_call_stores_to_it(target):
    @T.macro
    def halve(value: T.Ref):
        value //= 2
        return value

    def order(x):
        v = T.alloc_var("int32", x)
        total = v - halve(v)
        v += halve(v)
        return total * 100 + v

    check(target, order, lambda x: (x - x // 2) * 100 + x // 2 + x // 4)


def test_a_scalar_borrows_the_name_of_a_buffer_within_a_scope(target):
    @T.prim_func
    def program(x: T.Tensor((4,), "int32"), y: T.Tensor((5,), "int32")):
        with T.Kernel(1, threads=1):
            for i in range(4):
                x = x[i] * 2
                x += 1
                y[i] = x
            if y[0] > 0:
                x = 7
                y[1] += x
            y[4] = x[3]

    y = tw.compile(program, -1, target=target)(np.array([1, 2, 3, 4], "int32"))
    assert y.tolist() == [3, 12, 7, 9, 4]


def test_separate_arms_may_reuse_a_name_with_a_warning(target):
    def total(x):
        result, edge = T.alloc_var("int32"), x + 100
        for i in range(4):
            if i % 2:
                result += edge
            else:
                edge = x * i
                result += edge
        return result

    with pytest.warns(UserWarning, match="'edge' is rebound in a run-time loop"):
        check(target, total, lambda x: 2 * (x + 100) + 2 * x)
