"""What each rank does in the tests of communication, in the simulator or under a launcher.

    mpirun -n 2 python comm_cases.py cpu collectives products

Every rank makes every rank's data from the same seeds, and so knows what it must get.
"""

import functools
import sys

import ml_dtypes
import numpy as np

import tilewright as tw
import tilewright.language as T
from tilewright import comm

RANK, SIZE = T.comm.rank(), T.comm.size()
NEXT, LAST = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def is_simulated():
    return comm.team()._place.is_simulated


def everyones(seed, shape, dtype, most=4):
    """Small integers, whose sums are exact."""
    dtype = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    return (
        np.random.default_rng(seed).integers(-most, most + 1, (comm.size(), *shape)).astype(dtype)
    )


def placed(array):
    if comm.team().device == "cpu":
        return np.array(array)
    import torch

    raw = torch.from_numpy(np.array(array).reshape(-1).view("uint8")).cuda()
    kind = getattr(torch, str(array.dtype))
    return (
        raw.view(kind).reshape(array.shape)
        if array.size
        else raw.new_empty(array.shape, dtype=kind)
    )


def fetched(tensor):
    return tensor if isinstance(tensor, np.ndarray) else tensor.cpu().double().numpy()


def poison(like):
    return placed(np.full(like.shape, 77, like.dtype))


def expect(tensor, right):
    np.testing.assert_array_equal(
        fetched(tensor).astype("float64"), np.asarray(right, "float64"), strict=True
    )


def symmetric(array):
    tensor = comm.zeros(array.shape, array.dtype)
    tensor[...] = placed(array)
    comm.barrier()
    return tensor


def collectives():
    rank, size = comm.rank(), comm.size()
    long = 300 if is_simulated() else 1_100_001 if comm.team().device == "cpu" else 600_000
    for seed, (n, dtype) in enumerate(
        [(3, "int32"), (long, "float32"), (0, "float32"), (64, "bfloat16")]
    ):
        xs = everyones(seed, (n,), dtype)
        ys = everyones(seed, (size * 2, n // 2), dtype)
        x, y, share = placed(xs[rank]), placed(ys[rank]), slice(2 * rank, 2 * rank + 2)
        for algorithm in "one_shot", "ring":
            expect(comm.all_reduce(x, algorithm=algorithm, out=poison(xs[0])), xs.sum(0))
        expect(comm.all_gather(x, out=poison(xs.ravel())), xs.ravel())
        expect(comm.broadcast(x, size - 1, out=poison(xs[0])), xs[-1])
        expect(comm.reduce_scatter(y, out=poison(ys[0, share])), ys.sum(0)[share])
        expect(comm.all_to_all(y, out=poison(ys[0])), np.concatenate(ys[:, share]))


def collectives_in_place():
    xs = everyones(0, (comm.size() * 3, 50), "float32")
    for collective, right in [
        (functools.partial(comm.all_reduce, op="max", algorithm="ring"), xs.max(0)),
        (functools.partial(comm.all_reduce, op="min", algorithm="one_shot"), xs.min(0)),
        (comm.broadcast, xs[0]),
        (comm.all_to_all, np.concatenate(xs[:, 3 * comm.rank() : 3 * comm.rank() + 3])),
    ]:
        x = placed(xs[comm.rank()])
        assert collective(x, out=x) is x
        expect(x, right)


def products():
    rank, size = comm.rank(), comm.size()
    rows, columns, depth = (70, 40, 48) if is_simulated() else (300, 520, 200)
    gather = comm.GatherMatmul(rows, depth, "float16")
    scatter = comm.MatmulScatter(rows, columns, "float16")
    for seed, m in enumerate([rows, 9]):
        ws = everyones(seed, (columns, depth), "float16", 1)
        xs = everyones(seed + 10, (m, depth), "float16", 1)
        right = (np.concatenate(xs).astype("float32") @ ws[rank].T).astype("float16")
        expect(gather(placed(xs[rank]), placed(ws[rank]), out=poison(right)), right)

        xs = everyones(seed + 20, (size * m, depth), "float16", 1)
        mine = xs[:, rank * m : (rank + 1) * m].astype("float32")
        right = (mine @ ws.swapaxes(1, 2)).sum(0).astype("float16")
        expect(scatter(placed(xs[rank]), placed(ws[rank]), out=poison(right)), right)


def experts():
    rank, size, own, width = comm.rank(), comm.size(), 2, 24
    capacity = 5 if is_simulated() else 150
    mixture = comm.Experts(own * size, capacity, width, "float32")
    for seed in range(2):
        rng = np.random.default_rng(seed)
        tokens = [capacity, *rng.integers(0, capacity, size - 1)]
        xs = [rng.integers(-4, 5, (n, width)).astype("float32") for n in tokens]
        orders = [np.argsort(rng.random((n, own * size + 1))) for n in tokens]
        choices = [(order[:, :2] - 1).astype("int32") for order in orders]
        received, counts = mixture.dispatch(placed(xs[rank]), placed(choices[rank]))

        y = np.full(received.shape, np.nan, "float32")
        for expert, source in np.ndindex(own, size):
            sent = xs[source][(choices[source] == rank * own + expert).any(1)]
            assert counts[expert, source] == len(sent)
            expect(received[expert, source, : len(sent)], sent)
            y[expert, source, : len(sent)] = sent * (rank * own + expert + 1)
        weights = rng.integers(1, 4, choices[rank].shape).astype("float32")
        right = xs[rank] * (weights * (choices[rank] + 1)).sum(1, keepdims=True, dtype="float32")
        expect(mixture.combine(placed(y), placed(weights), out=poison(right)), right)


@tw.jit
def _tiles(X, Inbox, Flags, Y, blocking):
    X: T.Tensor((3, 21, 40), T.float32)
    Inbox: T.Tensor((5, 21, 40), T.float32)
    Flags: T.Tensor((2, 2), T.int64)
    Y: T.Tensor((3, 21, 40), T.float16)
    with T.Kernel(2, threads=64) as b:
        shared, held = T.alloc_shared((16, 48), T.float16), T.alloc_fragment((16, 48), T.float32)
        rows, some = slice(16 * b, 16 * b + 16), slice(8 * b, 8 * b + 8 + 5 * b)
        T.comm.get(X[0, 16 * b, 0], shared, NEXT)
        T.comm.get(X[1, 16 * b, 0], held, LAST)
        T.comm.put(shared, Inbox[0, 16 * b, 0], NEXT)
        T.comm.fence()
        T.comm.put_signal(held, Inbox[1, 16 * b, 0], Flags[b, 0], 5, NEXT)
        T.comm.put_signal(
            X[1:3, some, 0:40],
            Inbox[2:4, some, 0:40],
            Flags[b, 1],
            1,
            NEXT,
            op="add",
            blocking=blocking,
        )
        T.comm.get(X[2, some, 0:40], Inbox[4, some, 0:40], NEXT, blocking=blocking)
        T.comm.quiet()
        T.comm.wait(Flags[b, 0], 5, cmp="==")
        T.comm.wait(Flags[b, 1], 0, cmp="!=")
        T.copy(Inbox[0:2, rows, 0:40], Y[0:2, rows, 0:40])
        T.comm.get(X[0, rows, 7], Y[2, rows, 0], RANK)


def tiles():
    """Ragged tiles of each scope, casts, run-time extents, three axes, and a column."""
    rank, size = comm.rank(), comm.size()
    xs = everyones(0, (3, 21, 40), "float32")
    x = symmetric(xs[rank])
    for blocking in True, False:
        inbox, flags = symmetric(np.full((5, 21, 40), 77, "float32")), comm.zeros((2, 2), "int64")
        y = poison(xs[0].astype("float16"))
        _tiles(x, inbox, flags, y, blocking)
        right = [xs[rank, 0], xs[(rank - 2) % size, 1], *xs[rank - 1, 1:], xs[(rank + 1) % size, 2]]
        expect(inbox, right)
        expect(y[:2], right[:2])
        expect(y[2], np.column_stack([xs[rank, 0, :, 7], np.full((21, 39), 77)]))


@tw.jit
def _scalars(Small, Counts, Reals, Y):
    Small: T.Tensor((2, SIZE), T.int8)
    Counts: T.Tensor((8,), T.int32)
    Reals: T.Tensor((3,), T.float64)
    Y: T.Tensor((4, SIZE), T.int32)
    with T.Kernel(1, threads=64):
        for peer in T.Parallel(SIZE):
            T.comm.store(Small[0, RANK], -RANK - 1, peer)
            T.comm.atomic_add(Counts[0], RANK + 1, peer)
            T.comm.atomic_or(Counts[1], 1 << RANK, peer)
            T.comm.atomic_max(Counts[2], RANK - 1, peer)
            T.comm.atomic_add(Reals[0], 0.5, peer)
        T.comm.store(Small[1, 0], 10 + RANK, NEXT)
        T.comm.store(Small[2, 0], 1, NEXT)
        T.comm.atomic_min(Reals[1], -1.5 * RANK, 0)
        T.comm.atomic_xor(Counts[3], 3, NEXT)
        Y[0, 0] = T.comm.atomic_add(Counts[4], 1, 0, return_prev=True)
        Y[1, 0] = T.comm.atomic_cas(Counts[5], 0, RANK + 1, 0)
        Y[2, 0] = T.comm.atomic_exchange(Counts[6], 9, NEXT) + T.comm.load(Counts[8], NEXT)
        T.comm.barrier()
        for peer in T.Parallel(SIZE):
            Y[3, peer] = T.comm.load(Small[1, 0], peer)


def scalars():
    rank, size = comm.rank(), comm.size()
    small, counts = comm.zeros((2, size), "int8"), comm.zeros(8, "int32")
    reals, y = comm.zeros(3, "float64"), placed(np.full((4, size), 77, "int32"))
    _scalars(small, counts, reals, y)
    expect(small[0], -1 - np.arange(size))
    expect(counts[:4], [size * (size + 1) // 2, 2**size - 1, max(size - 2, 0), 3])
    expect(reals[:2], [size / 2, -1.5 * (size - 1) * (rank == 0)])
    expect(y[3], 10 + (np.arange(size) - 1) % size)
    tickets, swaps, exchanged = fetched(comm.all_gather(y[None, :3, 0])).T
    assert sorted(tickets) == list(range(size)) and not exchanged.any()
    assert sorted(swaps) == [0] + [list(swaps).index(0) + 1] * (size - 1)
    assert counts[6] == 9


def teams():
    """Odd and even ranks, in reverse, whose teams may differ in size."""
    rank, size = comm.rank(), comm.size()
    members = list(range(rank % 2, size, 2))[::-1]
    half = comm.team().split(rank % 2, -rank)
    assert (half.rank, half.size) == (members.index(rank), len(members))
    own = placed(np.array([rank], "int32"))
    with half:
        for _ in range(1 + rank % 2):
            expect(comm.all_gather(own), members)
    expect(comm.all_gather(own), range(size))


@functools.cache
def heat_kernel(target):
    n, steps = T.dynamic("n"), 3

    @T.prim_func
    def heat(A: T.Tensor((n, 12), T.float32), B: T.Tensor((n, 12), T.float32)):
        for _t in T.serial(steps):
            for i in T.serial(1, n - 1):
                for j in T.serial(1, 11):
                    B[i, j] = (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1]) * 0.25
            for i in T.serial(2, n - 1):
                for j in T.serial(1, 11):
                    A[i, j] = (B[i - 2, j] + B[i + 1, j]) * 0.5

    alone = tw.loops.Schedule(heat)
    return alone.copy().distribute("i", over="ranks").compile(target), alone.compile("cpu")


def heat():
    """With 5 rows, some ranks have none, and a halo comes from more than one other."""
    shared, alone = heat_kernel("sim" if is_simulated() else comm.team().device.partition(":")[0])
    for n in 37, 5:
        a, b = np.random.default_rng(n).random((2, n, 12), "float32")
        tensors = symmetric(a), symmetric(b)
        shared(*tensors)
        alone(a, b)
        for tensor, right in zip(tensors, (a, b), strict=True):
            expect(tensor, right)


CASES = {
    case.__name__: case
    for case in (collectives, collectives_in_place, products, experts, tiles, scalars, teams, heat)
}

if __name__ == "__main__":
    world = comm.init(sys.argv[1])
    for name in sys.argv[2:] or CASES:
        CASES[name]()
        comm.barrier()
        if world.rank == 0:
            print(
                f"{name}: right on {world.size}, {'mapped' if world.is_mapped else 'by library'}",
                flush=True,
            )
