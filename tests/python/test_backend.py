"""What torch.compile's back end fuses, updates in place and refuses."""

import re

import pytest

from tilewright import KernelFault

torch = pytest.importorskip("torch")
pytest.importorskip("tilewright.backend")
F = torch.nn.functional
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint


@pytest.fixture(params=["cpu", "sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, settings):
    settings(TARGET=request.param)
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.device("cuda" if request.param == "cuda" else "cpu"):
        yield


def compiled(function, **options):
    reports = []
    made = torch.compile(
        function,
        backend="tilewright",
        fullgraph=True,
        options={"report": reports.append},
        **options,
    )
    return made, reports


def wide(x):
    return x.double() if torch.is_tensor(x) and x.is_floating_point() else x.clone()


def agree(function, *arguments, tolerance=2e-5, **options):
    """Compares with float64, also what becomes of the arguments, and gives the report."""
    made, reports = compiled(function, **options)
    exact = [wide(x) for x in arguments]
    want = function(*exact)
    got = made(*arguments)
    torch.testing.assert_close(
        (got, list(arguments)),
        (want, exact),
        atol=tolerance,
        rtol=tolerance,
        check_dtype=False,
        equal_nan=True,
    )
    return reports[0]


def rotary(x, cos, sin):
    x = x.view(2, 5, 3, 16).transpose(1, 2)
    return x * cos + torch.cat([-x[..., 8:], x[..., :8]], -1) * sin


def gated(x, gate, up, down):
    return x + F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def block(x, weight, mean, variance):
    y = F.batch_norm(F.conv2d(x, weight, padding=1), mean, variance.abs() + 1)
    return (y + x).relu()


def rms_norm(x, residual, weight):
    x = x + residual
    return x, x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


FUSED = {
    "chain": (lambda a, b: (a * b + 1).tanh().t() * 2, [(37, 50), (50,)], 1),
    "transposes": (lambda a, b: a + b.t(), [(70, 45), (45, 70)], 1),
    "softmax": (lambda a, b: (a * 0.3 + b).softmax(-1), [(3, 9, 77), (9, 77)], 1),
    "softmax of columns": (lambda a: a.softmax(0), [(40, 33)], 1),
    "layer norm": (
        lambda a, w, b: F.gelu(F.layer_norm(a, [300], w, b)),
        [(2, 7, 300), (300,), (300,)],
        1,
    ),
    "rms norm": (rms_norm, [(9, 96), (9, 96), (96,)], 1),
    "norm of heads": (
        lambda a: F.normalize(a.view(6, 4, 32), dim=-1).view(6, 128) + 1,
        [(6, 128)],
        1,
    ),
    "two sums": (lambda a, b: ((a * b).sum(0), a.sum(0)), [(50, 40), (50, 40)], 1),
    "long sum": (lambda a: a.mean(), [(70001,)], 2),
    "long columns": (lambda a: a.amax(0), [(9001, 24)], 2),
    "rotary": (rotary, [(2, 5, 48), (5, 16), (5, 16)], 1),
    "linear": (lambda x, w, b: F.gelu(F.linear(x, w / 1, b)), [(2, 9, 24), (40, 24), (40,)], 2),
    "gated": (gated, [(5, 16), (24, 16), (24, 16), (16, 24)], 3),
    "positions": (lambda x, w, p: x @ w + p, [(3, 7, 16), (16, 24), (7, 24)], 1),
    "pooled product": (lambda x, w: F.max_pool2d((x @ w).relu(), 3, 2, 1), [(2, 9, 5), (5, 12)], 2),
    "halves": (lambda a, b: torch.cat([a.exp() * b, (a + b).tanh()], 1), [(90, 8), (90, 8)], 1),
    "windows": (lambda x: (x * 2).t().as_strided((9, 4), (3, 2)).sum(1), [(5, 7)], 1),
    "pool": (lambda x: F.max_pool2d(x, 3, 2, 1) + 1, [(2, 3, 9, 11)], 1),
}


@pytest.mark.parametrize("name", FUSED)
def test_fusion(device, name):
    function, shapes, kernels = FUSED[name]
    report = agree(function, *map(torch.randn, shapes), tolerance=1e-4)
    assert (len(report.kernels), report.foreign) == (kernels, {}), str(report)


def test_a_convolution_takes_in_its_norm_and_residual(device):
    x, weight = (
        torch.randn(shape).to(memory_format=torch.channels_last)
        for shape in [(2, 8, 6, 5), (8, 8, 3, 3)]
    )
    report = agree(block, x, weight, torch.randn(8), torch.randn(8))
    assert len(report.kernels) == 1, str(report)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_reads_and_writes_the_heads_where_they_lie(device, causal):
    def attend(x, weight):
        q, k, v = x.view(2, 9, 3, 2, 16).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k[:, :, :7], v[:, :, :7], is_causal=causal)
        return y.transpose(1, 2).reshape(2, 9, 32) @ weight

    report = agree(attend, torch.randn(2, 9, 96), torch.randn(32, 8), tolerance=1e-4)
    assert [kernel.name for kernel in report.kernels] == ["attention", "matmul"]


@pytest.mark.parametrize("block", [None, 32, 128])
def test_flex_attention_becomes_ours(device, block):
    flex = pytest.importorskip("torch.nn.attention.flex_attention")
    q, k, v = (torch.randn(2, heads, 200, 16) for heads in (4, 2, 2))
    slope, document = torch.randn(4) / 9, torch.arange(200) // 70

    def shown(b, h, i, j):
        return (document[i] == document[j]) & (j <= i)

    blocks = block and flex.create_block_mask(shown, None, None, 200, 200, q.device, block)
    made, reports = compiled(flex.flex_attention)
    got, lse = made(
        q,
        k,
        v,
        lambda s, b, h, i, j: s + slope[h] * (j - i),
        blocks,
        enable_gqa=True,
        return_lse=True,
    )

    i, j = torch.arange(200)[:, None], torch.arange(200)
    k, v = (x.double().repeat_interleave(2, 1) for x in (k, v))
    scores = q.double() @ k.mT / 4 + slope[:, None, None] * (j - i)
    scores = scores.masked_fill(~shown(0, 0, i, j), -torch.inf) if block else scores
    want = scores.softmax(-1) @ v, scores.logsumexp(-1)
    torch.testing.assert_close((got, lse), want, atol=1e-4, rtol=1e-4, check_dtype=False)
    assert not any("flex" in name for name in reports[0].foreign)


def test_torchs_own_layer_gets_our_attention_also_where_it_is_recomputed(device):
    layer = torch.nn.TransformerEncoderLayer(32, 2, 48, dropout=0.0, batch_first=True)
    x, grad = torch.randn(2, 9, 32, requires_grad=True), torch.randn(2, 9, 32)
    made, reports = compiled(lambda x: checkpoint(layer, x, use_reentrant=False))
    got, want = (torch.autograd.grad(f(x), [x, *layer.parameters()], grad) for f in (made, layer))
    torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)
    assert [report.foreign for report in reports] == [{}, {}]


@pytest.mark.parametrize("pads", [False, True])
def test_a_mask_that_a_model_spells_out_is_computed_in_attention(device, pads):
    def attend(q, k, present):
        places = torch.arange(150)
        mask = (places <= places[:70, None] + 80).expand(2, 1, 70, 150)
        return F.scaled_dot_product_attention(
            q, k, k, mask & present.bool()[:, None, None] if pads else mask
        )

    q, k = torch.randn(2, 2, 70, 16), torch.randn(2, 2, 150, 16)
    report = agree(attend, q, k, torch.randint(3, (2, 150)), tolerance=1e-4)
    assert [kernel.name for kernel in report.kernels] == ["attention"]


def test_repeated_heads_are_not_copied(device):
    def attend(q, k, v):
        k, v = (x[:, :, None].expand(2, 2, 3, 9, 16).flatten(1, 2) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v)

    report = agree(attend, *(torch.randn(2, heads, 9, 16) for heads in (6, 2, 2)), tolerance=1e-4)
    assert len(report.kernels) == 1, str(report)


@pytest.mark.parametrize("dtype", ["int16", "bfloat16", "float32", "int64"])
def test_indices_may_repeat(device, dtype):
    x, places = torch.zeros(9, 40, dtype=getattr(torch, dtype)), torch.tensor([3, 0, 3, 3])
    agree(lambda x, places: x.index_fill(0, places, 1), x, places)


def test_an_index_that_is_always_right_costs_nothing(device):
    agree(lambda x: x[torch.arange(30) % 3] + 1, torch.randn(3))


def test_a_cache_is_updated_in_place(device):
    def append(cache, place, new):
        cache[:, place] = new * 2
        return cache.sum(-1)

    report = agree(append, torch.randn(3, 20, 16), torch.tensor([4, -1]), torch.randn(3, 2, 16))
    assert len(report.kernels) == 3, str(report)


def test_an_optimiser_works_in_place(device):
    def step(weight, momentum, gradient):
        momentum.mul_(0.9).add_(gradient)
        weight.sub_(momentum, alpha=0.1)

    assert len(agree(step, *(torch.randn(9, 21) for _ in range(3))).kernels) == 1


def test_torchs_optimisers_leave_nothing_to_it(device):
    ours = [torch.randn(shape, requires_grad=True) for shape in [(9, 21), (21,), (130, 70)]]
    theirs = [x.detach().clone().requires_grad_() for x in ours]
    optimiser, plain = (torch.optim.AdamW(each, foreach=True) for each in (ours, theirs))
    reports = []
    step = torch.compile(optimiser.step, backend="tilewright", options={"report": reports.append})
    for _ in range(3):
        for x, y in zip(ours, theirs, strict=True):
            x.grad = y.grad = torch.randn_like(x)
        step(), plain.step()
    torch.testing.assert_close(ours, theirs)
    assert reports and not any(report.foreign for report in reports)


def test_saved_images_stay_as_the_convolution_left_them(device):
    layers = torch.nn.Sequential(
        *(m for _ in range(2) for m in (torch.nn.Conv2d(8, 8, 1), torch.nn.Tanh()))
    )
    made, reports = compiled(lambda x: layers(x).mean((2, 3)))
    x = torch.randn(2, 8, 6, 5)
    got, want = (
        torch.autograd.grad(y.sum(), list(layers.parameters()))
        for y in (made(x), layers(x).mean((2, 3)))
    )
    torch.testing.assert_close(got, want)
    assert [kernel.name for kernel in reports[0].kernels].count("copy") == 1, str(reports[0])


def test_updates_that_read_other_places_wait_for_their_readers(device):
    def shuffle(a, b):
        old = a.clone()
        a.copy_(b.t() + a.flip(0))
        b.copy_(old)

    agree(shuffle, torch.randn(40, 40), torch.randn(40, 40))


def test_a_view_of_an_updated_input_lies_in_that_input(device):
    def function(x):
        view = x.view(x.shape[0], -1, 1)
        x[1:-1][:1:2].mul_(2)
        return view

    made = compiled(function, dynamic=True)[0]
    for rows in (5, 8):
        x = torch.randn(rows, 6)[:, 1:-2]
        want, got = function(x.clone()), made(x)
        assert torch.equal(got, want) and got.data_ptr() == x.data_ptr()


def test_an_index_from_the_end_may_reach_the_start(device):
    def function(x):
        x.mul_(2)
        return x[-3] + x[-4:].sum(0)

    made = compiled(function, dynamic=True)[0]
    for rows in (3, 4, 130):
        x = torch.randn(rows, 1)
        torch.testing.assert_close(made(x.clone()), function(x))


def test_one_program_serves_all_sizes(device):
    def function(x, past):
        whole = torch.cat([past, x], 1)
        return whole.softmax(1).flatten(0, 1)[1:] / whole.shape[1] ** 0.5

    made, reports = compiled(function, dynamic=True)
    for batch, length in [(3, 5), (2, 70), (4, 300)]:
        x, past = torch.randn(batch, 7, 6), torch.randn(batch, length, 6)
        torch.testing.assert_close(made(x, past), function(x, past))
    assert len(reports) == 1 and not reports[0].foreign


def test_what_we_lack_runs_as_torchs_own(device):
    report = agree(lambda x: (x + 1).sort().values.exp() * x.lgamma(), torch.rand(5, 9))
    assert report.foreign == {"sort.default": 1, "lgamma.default": 1}
    assert "sort.default" in str(report) and len(report.kernels) == 2


def test_sizes_may_depend_on_data(device):
    report = agree(lambda x: (x[x > 0] * 2).sum() + x, torch.randn(30))
    assert report.kernels


@pytest.mark.parametrize("index", [-7, 6, 2**40])
def test_a_bad_index_is_an_error_and_writes_nothing(settings, index):
    def put(x, places):
        x[places] = 1.0

    x = torch.zeros(6)
    with pytest.raises(KernelFault, match="index is out of bounds"):
        compiled(put)[0](x, torch.tensor([index]))
    assert not x.any()


def test_dropout_follows_the_seed_and_its_gradient_the_mask(device):
    made, reports = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)))
    x = torch.ones(100, 100, requires_grad=True)
    torch.manual_seed(1)
    first, second = made(x)
    (gradient,) = torch.autograd.grad(first.sum(), x)
    assert torch.equal(gradient, first) and not reports[0].foreign
    assert abs((first == 0).float().mean() - 0.25) < 0.02
    assert abs(((first == 0) & (second == 0)).float().mean() - 0.25**2) < 0.01
    assert not torch.equal(made(x)[0], first)
    torch.manual_seed(1)
    assert torch.equal(made(x)[0], first)


def test_normal_numbers_have_their_moments(device):
    x = compiled(lambda: torch.randn(200, 100))[0]()
    moments = torch.stack([x.pow(n).mean() for n in (1, 2, 3, 4)])
    assert (moments.cpu() - torch.tensor([0, 1, 0, 3], device="cpu")).abs().max() < 0.15


def test_a_narrow_maximum_equals_its_element(device):
    x = torch.randn(8, 50, dtype=torch.bfloat16, requires_grad=True)
    compiled(lambda x: (x * 1.37 + 0.11).amax(1))[0](x).sum().backward()
    torch.testing.assert_close(x.grad.sum(1), torch.full_like(x[:, 0], 1.37))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (rms_norm, [(101, 768), (101, 768), (768,)]),
        (lambda x, y: torch.cat([-x[:, 32:], x[:, :32]], 1) * y, [(1001, 64), (64,)]),
        (lambda x: F.pad(x, (16, 8)).transpose(0, 1).contiguous(), [(7, 50, 40)]),
    ],
)
def test_a_gpus_fused_accesses_are_vectors(settings, tmp_path, function, shapes):
    settings(TARGET="cuda", ARCH="sm_86", DRYRUN=1, KEEP_IR=tmp_path)
    torch._dynamo.reset()
    compiled(function)[0](*map(torch.randn, shapes))
    (source,) = tmp_path.glob("*/kernel.cu")
    accesses = re.findall(r"(&?)\bx(?:_\d+)?\[", source.read_text())
    assert accesses and all(accesses)


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="no option 'max_autotune'"):
        torch.compile(torch.neg, backend="tilewright", options={"max_autotune": True})(
            torch.ones(2)
        )
