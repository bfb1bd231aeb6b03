"""The primitives on torch's CUDA tensors: graphs, streams, scratch memory, bits, long arrays."""

import pytest

from tilewright import primitives as P

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

ROWS, LENGTH = 30, 10_001


def items():
    return torch.randint(0, 9, (ROWS * LENGTH,), dtype=torch.int32, device="cuda")


def row_starts():
    return P.counting(0, LENGTH, length=ROWS + 1)


def rows(x):
    return x.view(ROWS, LENGTH)


def counted(primitive, *dtypes):
    """The form that does not wait: its results, which end in zeros, and their count."""

    def call(x, **keywords):
        out = tuple(torch.zeros_like(x, dtype=dtype) for dtype in dtypes)
        count = torch.full((), -1, device="cuda")
        primitive(x, out=out if len(out) > 1 else out[0], count=count, **keywords)
        return (*out, count)

    return call


def padded(x, *results):
    whole = (torch.cat([part, part.new_zeros(len(x) - len(part))]) for part in results)
    return (*whole, torch.tensor(len(results[0]), device="cuda"))


# Each is a call, and what torch makes of the same items.
CALLS = {
    "reduce": (P.reduce, lambda x: x.sum()),
    "argmax": (P.argmax, torch.argmax),
    "scan": (P.inclusive_scan, lambda x: x.cumsum(0).int()),
    "segmented scan": (
        lambda x, **k: P.exclusive_scan(x, offsets=row_starts(), **k),
        lambda x: rows(x).cumsum(1).int().ravel() - x,
    ),
    "segmented_reduce": (
        lambda x, **k: P.segmented_reduce(x, row_starts(), **k),
        lambda x: rows(x).sum(1).int(),
    ),
    "radix sort": (
        lambda x, **k: P.sort_pairs(x, P.counting(), **k),
        lambda x: tuple(x.sort(stable=True)),
    ),
    "merge sort": (
        lambda x, **k: P.argsort(x, less=lambda a, b: a % 5 < b % 5, **k),
        lambda x: (x % 5).sort(stable=True).indices,
    ),
    "top_k": (
        lambda x, **k: P.top_k(rows(x), 50, **k),
        lambda x: tuple(part[:, :50] for part in rows(x).sort(stable=True, descending=True)),
    ),
    "partition": (
        lambda x, **k: P.partition(x, lambda v: v > 5, **k),
        lambda x: (torch.cat([x[x > 5], x[x <= 5]]), (x > 5).sum()),
    ),
    "select": (
        counted(lambda x, **k: P.select(x, lambda v: v > 5, **k), torch.int32),
        lambda x: padded(x, x[x > 5]),
    ),
    "unique": (counted(P.unique, torch.int32), lambda x: padded(x, x.unique_consecutive())),
    "run_length_encode": (
        counted(P.run_length_encode, torch.int32, torch.int64),
        lambda x: padded(x, *x.unique_consecutive(return_counts=True)),
    ),
    "bincount": (lambda x, **k: P.bincount(x, 9, **k), torch.bincount),
    "lower_bound": (
        lambda x, **k: P.lower_bound(P.counting(0, 2, length=9), x, **k),
        lambda x: (x.long() + 1) // 2,
    ),
}
each_call = pytest.mark.parametrize(("call", "reference"), CALLS.values(), ids=list(CALLS))


def assert_same(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def dirty(size):
    return torch.randint(0, 256, (size,), dtype=torch.uint8, device="cuda")


@each_call
@pytest.mark.parametrize("own_scratch", [False, True])
def test_a_captured_call_is_replayed(call, reference, own_scratch):
    x = items()
    scratch = dirty(P.scratch_bytes(call, x)) if own_scratch else None
    assert_same(call(x, scratch=scratch), reference(x))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call(x, scratch=scratch)
    for _ in range(3):
        x.copy_(items())
        graph.replay()
        assert_same(result, reference(x))


@each_call
def test_a_call_waits_its_turn_on_the_current_stream(call, reference):
    x, later = items(), items()
    call(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        x.copy_(later)
        result = call(x)
    torch.cuda.synchronize()
    assert_same(result, reference(later))


@each_call
def test_calls_on_several_streams_at_once(call, reference):
    inputs = [items() for _ in range(4)]
    call(inputs[0])
    torch.cuda._sleep(20_000_000)
    results = []
    for x in inputs:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            results.append([call(x) for _ in range(5)])
    torch.cuda.synchronize()
    assert_same(results, [[reference(x)] * 5 for x in inputs])


def test_a_result_is_cut_once_its_stream_has_the_count():
    x = items()
    P.select(x, lambda v: v > 5)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        x.add_(2)
        assert_same(P.select(x, lambda v: v > 5), x[x > 5])


@each_call
def test_scratch_memory_from_a_function_is_not_overrun(call, reference):
    x, sizes = items(), []
    needed = P.scratch_bytes(call, x)
    memory = dirty(needed + 4096)
    margin = memory[needed:].clone()

    def allocate(size):
        sizes.append(size)
        return memory[:size]

    assert_same(call(x, scratch=allocate), reference(x))
    assert sizes == [needed] * (needed > 0)
    assert_same(memory[needed:], margin)


def test_arrays_on_the_host_are_named():
    x = items()
    with pytest.raises(ValueError, match="'scratch' is on"):
        P.sort(x, scratch=torch.empty(P.scratch_bytes(P.sort, x), dtype=torch.uint8))
    with pytest.raises(ValueError, match="'out'"):
        P.sort(x, out=x.cpu())


@pytest.mark.parametrize(
    ("primitive", "reference"), [(P.reduce, torch.sum), (P.inclusive_scan, torch.cumsum)]
)
def test_a_hundred_runs_give_the_same_bits(primitive, reference):
    x = torch.rand(2**25 + 77, device="cuda")
    first = primitive(x)
    torch.testing.assert_close(first, reference(x.double(), 0).float(), rtol=1e-5, atol=0)
    rival, busy = torch.cuda.Stream(), torch.zeros_like(x)
    for turn in range(100):
        with torch.cuda.stream(rival):
            busy[: turn << 18].add_(1)
        assert torch.equal(primitive(x), first)
    torch.cuda.synchronize()
    assert torch.equal(primitive(torch.cat([x[:1], x])[1:]), first)


def test_a_scan_under_one_key_gives_the_same_bits():
    x = torch.full((250_000,), 0.1, dtype=torch.float64, device="cuda")
    keys = torch.zeros_like(x, dtype=torch.int32)
    first = P.inclusive_scan(x, keys=keys)
    torch.testing.assert_close(first, x.cumsum(0), rtol=1e-12, atol=0)
    assert all(torch.equal(P.inclusive_scan(x, keys=keys), first) for _ in range(100))


PERIOD = 251
PERIODS = 2**32 // PERIOD + 1000


@pytest.fixture
def ramps():
    """More than 2**32 bytes, which count up to `PERIOD` again and again."""
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("the GPU has too little memory")
    return torch.arange(PERIOD, dtype=torch.uint8, device="cuda").repeat(PERIODS)


def test_totals_of_more_than_two_to_the_32_items(ramps):
    assert P.reduce(ramps, dtype="int64").item() == sum(range(PERIOD)) * PERIODS
    assert P.bincount(ramps, PERIOD).tolist() == [PERIODS] * PERIOD
    assert P.bincount(P.mapped(ramps, lambda v: 1), 2).tolist() == [0, len(ramps)]


def test_a_scan_of_more_than_two_to_the_32_items(ramps):
    within = (ramps[:PERIOD].cumsum(0) % 256).byte()
    before = (torch.arange(PERIODS, device="cuda") * sum(range(PERIOD)) % 256).byte()
    totals = P.inclusive_scan(ramps, dtype="uint8")
    assert torch.equal(totals.view(PERIODS, PERIOD), before[:, None] + within)


def test_selections_of_more_than_two_to_the_32_items(ramps):
    assert torch.equal(P.select(ramps, P.mapped(P.counting(), lambda i: i >= 7)), ramps[7:])
    starts = torch.arange(PERIODS, device="cuda") * PERIOD
    is_start = P.mapped(ramps, lambda v: v == 0)
    found = P.select(P.counting(length=len(ramps)), is_start, out=torch.full_like(starts, -1))
    assert torch.equal(found, starts)


def test_extremes_of_more_than_two_to_the_32_items(ramps):
    ramps[2**32 + 5] = ramps[2**32 + 900] = 255
    assert P.argmax(ramps).item() == 2**32 + 5
    values, indices = P.top_k(ramps, 3)
    assert values.tolist() == [255, 255, PERIOD - 1]
    assert indices.tolist() == [2**32 + 5, 2**32 + 900, PERIOD - 1]


def test_a_sort_of_more_than_two_to_the_32_items(ramps):
    assert (P.sort(ramps).view(PERIOD, PERIODS) == ramps[:PERIOD, None]).all()
