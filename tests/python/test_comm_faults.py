"""What the simulator reports of ranks that keep too little order, and what is refused outright."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from tilewright import comm

RANK, SIZE = T.comm.rank(), T.comm.size()
NEXT = (RANK + 1) % SIZE
SEEDS = range(6)


@tw.jit
def chunks(X, Inbox, Flags, Y, style):
    """Each rank adds its neighbour's two chunks to its own."""
    X: T.Tensor((2, 64), T.float32)
    Inbox: T.Tensor((2, 64), T.float32)
    Flags: T.Tensor((2,), T.int64)
    Y: T.Tensor((2, 64), T.float32)
    with T.Kernel(1, threads=32):
        for c in T.serial(2):
            if style == "one counter":
                T.comm.put_signal(X[c, :], Inbox[c, :], Flags[0], 1, NEXT, op="add", blocking=False)
            elif style == "own signals":
                T.comm.put_signal(X[c, :], Inbox[c, :], Flags[c], 1, NEXT, blocking=False)
            else:
                T.comm.put(X[c, :], Inbox[c, :], NEXT)
                if style == "fence":
                    T.comm.fence()
                if style == "quiet":
                    T.comm.quiet()
                T.comm.signal(Flags[c], 1, NEXT)
        if style == "barrier":
            T.comm.barrier()
        for c in T.serial(2):
            if style == "one counter":
                T.comm.wait(Flags[0], c + 1)
            elif style not in ("barrier", "no barrier"):
                T.comm.wait(Flags[c], 1)
            for i in T.Parallel(64):
                Y[c, i] = X[c, i] + Inbox[c, i]


def add_chunks(style):
    xs = np.random.default_rng(0).random((comm.size(), 2, 64), "float32")
    x, inbox, flags = comm.zeros((2, 64)), comm.zeros((2, 64)), comm.zeros(2, "int64")
    x[:], y = xs[comm.rank()], np.full((2, 64), np.nan, "float32")
    chunks(x, inbox, flags, y, style)
    np.testing.assert_array_equal(y, x + xs[comm.rank() - 1])


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("style", ["own signals", "fence", "quiet", "barrier"])
def test_each_way_to_order_a_put_is_enough(style, mapped):
    for seed in SEEDS:
        comm.simulate(lambda: add_chunks(style), 3, seed=seed, mapped=mapped)


def test_a_counter_that_chunks_share_is_a_race():
    with pytest.raises(tw.KernelFault, match=r"(?s)race on .*Inbox.*give each put its own signal"):
        comm.simulate(lambda: add_chunks("one counter"), 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_missing_fence_is_a_race(seed):
    with pytest.raises(tw.KernelFault, match=r"(?s)race on .*Inbox.*rank \d.*add a fence"):
        comm.simulate(lambda: add_chunks("no fence"), 2, seed=seed)


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_missing_barrier_is_a_race(seed, mapped):
    """Where the reader comes first, it is the put that is reported."""

    def work():
        x, inbox, flags = comm.zeros((2, 64)), comm.zeros((2, 64)), comm.zeros(2, "int64")
        chunks(x, inbox, flags, np.empty((2, 64), "float32"), "no barrier")

    with pytest.raises(tw.KernelFault, match=r"(?s)race on .*Inbox.*T.comm.barrier"):
        comm.simulate(work, 2, seed=seed, mapped=mapped)


@tw.jit
def fetch(X, Y, blocking=True, quiet=False):
    X: T.Tensor((8,), T.int32)
    Y: T.Tensor((8,), T.int32)
    with T.Kernel(1, threads=32):
        T.comm.get(X, Y, NEXT, blocking=blocking)
        if quiet:
            T.comm.quiet()
        for i in T.Parallel(8):
            Y[i] += 1


def fetch_neighbour(**how):
    x, y = comm.zeros(8, "int32"), comm.zeros(8, "int32")
    x[:] = comm.rank()
    comm.barrier()
    fetch(x, y, **how)
    return y.tolist()


def test_a_get_that_does_not_block_needs_quiet():
    assert comm.simulate(lambda: fetch_neighbour(blocking=False, quiet=True), 2) == [
        [2] * 8,
        [1] * 8,
    ]
    with pytest.raises(tw.KernelFault, match=r"(?s)race on .*Y.*T.comm.quiet"):
        comm.simulate(lambda: fetch_neighbour(blocking=False), 2)


def test_a_lone_get_needs_no_declaration_and_without_a_team_is_an_error():
    assert comm.simulate(fetch_neighbour, 2) == [[2] * 8, [1] * 8]
    y = np.full(8, 77, "int32")
    with pytest.raises(RuntimeError, match=r"fetch needs other ranks.*tw.comm.init"):
        fetch(np.zeros(8, "int32"), y)
    assert (y == 77).all()


def test_the_remote_side_must_be_symmetric():
    with pytest.raises(ValueError, match="'X' must be symmetric"):
        comm.simulate(lambda: fetch(np.zeros(8, "int32"), comm.zeros(8, "int32")), 2)


def test_ranks_that_wait_for_each_other_are_a_deadlock():
    @tw.jit
    def after_you(Flag):
        Flag: T.Tensor((1,), T.int64)
        with T.Kernel(1, threads=32):
            T.comm.wait(Flag[0], 1)
            T.comm.signal(Flag[0], 1, NEXT)

    with pytest.raises(tw.KernelFault, match=r"(?s)deadlock between ranks.*rank 0.*Flag.*rank 2"):
        comm.simulate(lambda: after_you(comm.zeros(1, "int64")), 3)


def test_a_rank_that_skips_a_collective_is_a_deadlock():
    with pytest.raises(tw.KernelFault, match=r"(?s)deadlock between ranks.*rank 0 has returned"):
        comm.simulate(lambda: comm.rank() and comm.all_reduce(np.ones(4, "float32")), 2)


def test_ranks_that_disagree_on_a_collective_are_stopped():
    with pytest.raises(tw.KernelFault, match="the ranks disagree on a collective"):
        comm.simulate(lambda: comm.all_reduce(np.ones(4 + comm.rank(), "float32")), 2)


def test_ranks_that_disagree_on_an_allocation_are_stopped():
    with pytest.raises(RuntimeError, match=r"rank 0 is in .*\(4,\), but rank 1 is in .*\(5,\)"):
        comm.simulate(lambda: comm.zeros(4 + comm.rank()), 2)


def test_a_peer_must_be_in_the_team():
    @tw.jit
    def beyond(X):
        X: T.Tensor((1,), T.int32)
        with T.Kernel(1, threads=32):
            T.comm.store(X[0], 1, RANK + 1)

    with pytest.raises(tw.KernelFault, match="the team has no such rank"):
        comm.simulate(lambda: beyond(comm.zeros(1, "int32")), 2)


def test_blocks_that_wait_must_be_resident():
    @tw.jit
    def crowd(Flag):
        Flag: T.Tensor((1,), T.int64)
        with T.Kernel(100_000, threads=32):
            T.comm.wait(Flag[0], 0)

    with pytest.raises((ValueError, tw.KernelFault), match="100000 blocks"):
        comm.simulate(lambda: crowd(comm.zeros(1, "int64")), 1)


@T.macro
def _by_some_threads(X, F, tile):
    if T.get_thread_binding() < 3:
        T.comm.put(tile, X, 0)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda X, F, tile: T.comm.put(X, tile, 0), "must be in a symmetric tensor"),
        (lambda X, F, tile: T.comm.put(tile, X, -1), "there is no rank -1"),
        (lambda X, F, tile: T.comm.put(tile, X, 0.5), "a rank"),
        (lambda X, F, tile: T.comm.put(tile, X, T.get_thread_binding()), "from thread to thread"),
        (lambda X, F, tile: T.comm.signal(X[0], 1, 0), "int64 or a uint64, but 'X' holds float16"),
        (lambda X, F, tile: T.comm.signal(F[0], 1, 0, op="or"), "'set' or 'add', not 'or'"),
        (lambda X, F, tile: T.comm.wait(F[0], 1, cmp="="), "cmp is one of"),
        (lambda X, F, tile: T.comm.wait(F, 1), "one element"),
        (lambda X, F, tile: T.comm.atomic_add(X[0], 1, 0), "32 bits or more"),
        (
            lambda X, F, tile: T.fill(X[T.get_thread_binding() : T.get_thread_binding() + 2], 1),
            "from thread to thread",
        ),
        (_by_some_threads, "only some threads may get here"),
    ],
)
def test_refusals(body, cause):
    with pytest.raises(tw.CompileError, match=cause):

        @T.prim_func
        def kernel(X: T.Tensor((64,), T.float16), F: T.Tensor((2,), T.int64)):
            with T.Kernel(1, threads=32):
                tile = T.alloc_shared((64,), T.float16)
                T.clear(tile)
                body(X, F, tile)

        tw.compile(kernel, target="sim")


ONES = np.ones((3, 4), "float32")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: comm.all_reduce(ONES, "mean"), "op is one of"),
        (lambda: comm.all_reduce(ONES, algorithm="tree"), "algorithm is"),
        (lambda: comm.all_reduce(ONES > 0), "bool"),
        (lambda: comm.all_gather(ONES, out=ONES.copy()), "shape"),
        (lambda: comm.reduce_scatter(ONES), "2 ranks must divide its first axis"),
        (lambda: comm.broadcast(ONES, 2), "root is 2, but the team has 2 ranks"),
        (lambda: comm.zeros(-1), "negative size"),
        (lambda: comm.zeros(2, "int4"), "cannot have the dtype"),
        (lambda: comm.Experts(3, 4, 8, "float32"), "2 ranks must divide the 3 experts"),
        (lambda: comm.GatherMatmul(2, 4, "float32")(ONES, ONES), "there is room for 2"),
        (lambda: comm.MatmulScatter(8, 3, "float32")(ONES, ONES), "2 ranks must divide"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        comm.simulate(call, 2)


def test_too_many_tokens_for_an_expert_are_an_error():
    def work():
        comm.Experts(2, 2, 4, "float32").dispatch(ONES, np.zeros((3, 1), "int32"))

    with pytest.raises(tw.KernelFault, match="more of this rank's tokens than room"):
        comm.simulate(work, 2)


@pytest.mark.parametrize("kind", [comm.GatherMatmul, comm.MatmulScatter])
def test_ranks_that_disagree_on_a_gemms_rows_are_stopped(kind):
    def work():
        x, weight = (np.ones((rows, 16), "float16") for rows in (4 + 4 * comm.rank(), 16))
        kind(8, 16, "float16")(x, weight)

    with pytest.raises(tw.KernelFault, match="the ranks disagree on the number of rows"):
        comm.simulate(work, 2)


def test_an_empty_collective_is_not_paired_with_a_later_one():
    def work():
        for n in (0, 4)[comm.rank() :]:
            comm.all_reduce(np.ones(n, "float32"))

    with pytest.raises(tw.KernelFault, match=r"_programs.py:\d+: .*the ranks disagree"):
        comm.simulate(work, 2)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_signal_may_be_read_and_cleared_after_its_wait(mapped):
    @tw.jit
    def take(Flag, Y):
        Flag: T.Tensor((1,), T.int64)
        Y: T.Tensor((1,), T.int64)
        with T.Kernel(1, threads=32):
            T.comm.signal(Flag[0], 5 + RANK, NEXT)
            T.comm.wait(Flag[0], 1)
            Y[0] = Flag[0]
            Flag[0] = 0

    def work():
        flag, y = comm.zeros(1, "int64"), np.full(1, 77)
        take(flag, y)
        return flag[0], y[0]

    assert comm.simulate(work, 2, mapped=mapped) == [(0, 6), (0, 5)]


def test_a_race_is_still_found_after_a_long_history():
    def work():
        x, inbox, flags = comm.zeros((2, 64)), comm.zeros((2, 64)), comm.zeros(2, "int64")
        for _ in range(100):
            comm.all_reduce(ONES)
        chunks(x, inbox, flags, np.empty((2, 64), "float32"), "no barrier")

    with pytest.raises(tw.KernelFault, match=r"race on .*Inbox"):
        comm.simulate(work, 3)
