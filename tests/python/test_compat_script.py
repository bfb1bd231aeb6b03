"""TileLang's and TVMScript's other ways to write a kernel."""

import itertools

import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


@pytest.fixture
def T(tilelang):
    return tilelang.language


def test_expressions_by_the_names_of_their_nodes(T, target):
    reference = {
        "Add": lambda a, b: a + b,
        "Sub": lambda a, b: a - b,
        "Mul": lambda a, b: a * b,
        "Div": lambda a, b: int(a / b),
        "Mod": lambda a, b: a - int(a / b) * b,
        "FloorDiv": lambda a, b: a // b,
        "FloorMod": lambda a, b: a % b,
        "Min": min,
        "Max": max,
        "EQ": lambda a, b: a == b,
        "NE": lambda a, b: a != b,
        "LT": lambda a, b: a < b,
        "LE": lambda a, b: a <= b,
        "GT": lambda a, b: a > b,
        "GE": lambda a, b: a >= b,
    }

    @T.prim_func()
    def program(X: T.Buffer((5,), "int32", None, (1,), align=64), Y: T.Tensor((5, 17), "int32")):
        with T.Kernel(1), T.sblock("root"):
            for i in T.Unroll(5):
                x = T.bind(T.BufferLoad(X, [i]))
                for k, name in enumerate(reference):
                    T.buffer_store(Y, getattr(T, name)(x, T.IntImm("int32", 3)), [i, k])
                Y[i, 15], Y[i, 16] = (
                    T.Not(T.likely(x > 0)),
                    T.Div(x * 4, T.FloatImm("float32", 0.5)),
                )

    x = [-7, -3, 0, 3, 8]
    expected = [[*(f(a, 3) for f in reference.values()), a <= 0, a * 8] for a in x]
    assert tw.compile(program, -1, target=target)(np.array(x, "int32")).tolist() == expected


def test_what_a_macro_can_ask_of_its_arguments(tilelang, T):
    tirx, utils, answers = tilelang.tvm.tirx, tilelang.utils, []

    @T.prim_func
    def program(X: T.Tensor((5,), "int32")):
        with T.Kernel(2) as b:
            tile, x = T.decl_buffer((2, 3), "int32", scope="shared"), 1
            x = X[b]
            kinds = tirx.IntImm, tirx.FloatImm, tirx.Var, tirx.BufferLoad, tirx.Buffer
            for value in T.int32(1), T.float32(1), b, T.get_let_value(x), tile:
                answers.append([isinstance(value, kind) for kind in kinds])
            assert T.has_let_value(x) and not T.has_let_value(b)
            assert utils.is_shared(tile) and utils.is_global(X[:2]) and not utils.is_fragment(X)

    assert answers == np.eye(5, dtype=bool).tolist()


def test_a_handle_is_matched_to_a_tensor(T, target):
    @T.prim_func
    def program(a: T.handle, gain: T.int32, b: T.Ptr("int32"), C):
        n = T.var("int32")
        A = T.match_buffer(a, (n, 2), "int32")
        B = T.Tensor.from_ptr(b, (n,), "int32")
        C: T.Tensor((1,), "int32")
        with T.Kernel(n, threads=1) as i:
            pair = T.decl_buffer((2,), "int32", scope="local")
            T.copy(A[i, :], pair)
            B[i] = gain * T.decl_buffer((1, 2), "int32", pair.data)[0, 1] + C[0]

    kernel = tw.compile(program, 2, target=target)
    a, c = np.arange(6, dtype="int32").reshape(3, 2), np.ones(1, "int32")
    assert kernel(a, 10, c).tolist() == [11, 31, 51]
    with pytest.raises(ValueError, match="argument 'a'"):
        kernel(a.T.copy(), 10, c)


def test_control_flow_by_calls(T, target):
    def sum_of_odd(limit, out):
        n = T.alloc_var("int32")
        is_even = T.meta_var(n % 2 == 0)
        with T.While(n < 100):
            n[0] += 1
            with T.If(is_even), T.Then():
                T.continue_loop()
            with T.If(n > limit), T.Then():
                T.break_loop()
            out[0] += n

    @T.prim_func
    def program(limit: T.int32, Y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1), T.WarpSpecialize(-1):
            T.Assert(limit >= 0, "the limit is negative")
            twice = T.meta_var(Y[0] * 2)
            Y[0] = 0
            sum_of_odd(limit, Y)
            Y[0] = twice

    kernel = tw.compile(program, -1, target=target)
    assert [kernel(limit)[0] for limit in (0, 6, 500)] == [0, 18, 5000]
    if target != "cuda":
        with pytest.raises(tw.KernelFault, match="assertion failed: the limit is negative"):
            kernel(-1)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda T, X: T.While(T.atomic_load(X[0]) < 3).__enter__(), "cannot have effects"),
        (lambda T, X: T.decl_buffer(2, "int32", X.data, elem_offset=2), "the elem_offset 2"),
        (lambda T, X: T.match_buffer(X[:2], (2,), "int32"), "takes a T.handle and a shape"),
        (lambda T, X: T.get_thread_extent(3), "the axes 0, 1 and 2, not 3"),
        (lambda T, X: T.Assert(1 > 2, "no"), "assertion failed: no"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(T, wrong, message):
    with pytest.raises(tw.CompileError, match=message):

        @T.prim_func
        def program(X: T.Tensor((4,), "int32")):
            with T.Kernel(1):
                wrong(T, X)


def test_a_kernel_knows_its_launch(T, target):
    n = T.dynamic("n")

    @T.prim_func
    def program(Y: T.Tensor((n, 3, 2, 4, 2), "int32")):
        assert T.KernelLaunchFrame.Current() is None
        with T.Kernel(3, n, threads=(4, 2), cluster_dims=1, name="launch"):
            (bx, by), (tx, ty, tz) = T.get_block_bindings(), T.get_thread_bindings()
            assert T.get_thread_extents() == [4, 2, 1] and T.get_block_extent(2) == 1
            number = (by * T.get_block_extent() + bx) * T.KernelLaunchFrame.Current().num_threads
            number += ty * T.get_thread_extent(0) + tx + tz
            Y[(*T.index_to_coordinates(number, Y.shape[:4]), 0)] = number
            Y[by, bx, ty, tx, 1] = T.get_block_extents()[1]

    y = np.zeros((5, 3, 2, 4, 2), "int32")
    tw.compile(program, target=target)(y)
    assert y.reshape(-1, 2).tolist() == [[number, 5] for number in range(120)]


@pytest.mark.parametrize("column_major", [True, False])
def test_a_scheduler_goes_through_panels(T, target, column_major):
    @T.prim_func
    def program(Y: T.Tensor((3, 5, 2), "int32")):
        with T.Kernel(4, threads=1) as b:
            tiles = T.PersistentTileScheduler(6, 5, 4, 2, column_major, cluster_size=2)
            tiles.init(b)
            while tiles.valid():
                Y[tiles.m_idx, tiles.n_idx, 0] = tiles.linear_idx
                Y[tiles.m_idx, tiles.n_idx, 1] = tiles.current_iter
                tiles.next_tile()

    def order(tile):
        along, across = tile if column_major else tile[::-1]
        return across // 2, along, across

    y = tw.compile(program, -1, target=target)()
    tiles = sorted(itertools.product(range(3), range(5)), key=order)
    assert [y[tile].tolist() for tile in tiles] == [[k, k // 4] for k in range(15)]


def test_methods_are_traced(T, target):
    @T.meta_class
    class Triangle(T.BaseTileScheduler):
        def __init__(self, rows):
            super().__init__()
            self._total_tiles = rows * (rows + 1) // 2

        def update_current_idx(self, linear_idx):
            self._m_idx[0], self._n_idx[0] = 0, linear_idx
            while self._n_idx[0] > self._m_idx[0]:
                self._m_idx[0] += 1
                self._n_idx[0] -= self._m_idx[0]

        @T.inline
        def mark(self, out, count: T.Var):
            if self.valid():
                count += 1
                T.buffer_store(out, count, [self.m_idx, self.n_idx])

    @T.prim_func
    def program(Y: T.Tensor((3, 3), "int32")):
        with T.Kernel(1, threads=1):
            tiles, count = Triangle(3), T.alloc_var("int32")
            tiles.init(0)
            for _ in range(9):
                tiles.mark(Y, count)
                tiles.next_tile(1)

    y = np.zeros((3, 3), "int32")
    tw.compile(program, target=target)(y)
    assert y.tolist() == [[1, 0, 0], [2, 3, 0], [4, 5, 6]]


def test_a_function_may_carry_its_options(tilelang, T):
    key = tilelang.PassConfigKey

    def halve(x, annotate):
        annotate()
        x: T.Tensor((1,), "float32")
        with T.Kernel(1):
            x[0] = T.exp(x[0])

    def options(annotate, **given):
        return tilelang.jit(halve, target="sim", **given).compile(annotate=annotate)._options

    def configs():
        T.annotate_pass_configs({key.TL_ENABLE_FAST_MATH: True, key.TL_DISABLE_WGMMA: True})

    assert not options(lambda: None, pass_configs={key.ARITH_Z3_RLIMIT: 1}).fast_math
    assert options(configs).fast_math
    overridden = options(configs, pass_configs={"tl.enable_fast_math": False})
    assert not overridden.fast_math and not overridden.wgmma
    flagged = options(
        lambda: T.annotate_compile_flags("-DA --use_fast_math"), compile_flags=["-DB"]
    )
    assert flagged.fast_math and flagged.foreign_flags == ["--define-macro=A", "--define-macro=B"]


def test_hints_leave_the_program_alone(T):
    def program(has_hints):
        @T.prim_func
        def main(X: T.Tensor((64,), "float32")):
            with T.Kernel(1):
                total = T.alloc_reducer((1,), "float32")
                if has_hints:
                    T.func_attr({"tir.noalias": True})
                    T.annotate_l2_hit_ratio({X: 0.9})
                    T.annotate_restrict_buffers(X)
                    T.annotate_layout(
                        {total: T.PartialFragment((1,), lambda i, r: (r, 0), None, 128)}
                    )
                    steps = [T.WSSync.producer_acquire("p"), "op", T.WSSync.consumer_wait("p", 1)]
                    roles = [T.WSRole("all", warps_lo=0, warps_hi=4)]
                    scopes = [T.WSScope(T.WSScope.ROOT, {"all": steps})]
                    T.annotate_ws_schedule(
                        T.WSSchedule(4, roles, [T.WSPipeline("p", [], 2)], scopes)
                    )
                with T.ws_op("op"):
                    T.clear(total)

        return main

    assert str(program(True)) == str(program(False))
    assert program(True).attrs == {"global_symbol": "main", "tir.noalias": True}
