import contextlib
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from tilewright import _devices
from tilewright.autotuner import AutoTuner, set_autotune_inputs
from tilewright.autotuner._trials import Trials

BLOCKS = [{"block": block} for block in (32, 64, 16)]
QUICK = {"warmup": 0, "rep": 0}


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_AUTOTUNE_CANDIDATES", raising=False)
    return lambda: sorted(tmp_path.glob("tuning-v1/*.json"))


@pytest.fixture(autouse=True)
def timed(monkeypatch):
    """Runs the trials, but says that the second of each three is the fastest. Lists them."""
    programs = []
    really_time = Trials.time

    def time(trials, program, kernel, best):
        really_time(trials, program, kernel, best)
        if program is not kernel:
            return 9.0
        programs.append(program)
        return [2.0, 1.0, 3.0][(len(programs) - 1) % 3]

    monkeypatch.setattr(Trials, "time", time)
    return programs


def adding(n, amount=1, block=32):
    assert block > 0, "a block must not be empty"

    @T.prim_func
    def main(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, block)) as b:
            for i in T.Parallel(block):
                y[b * block + i] = x[b * block + i] + amount

    return main


def lazy(configs=BLOCKS, target="cpu", **options):
    function = tw.jit(adding, out_idx=-1, target=target)
    return tw.autotune(configs=configs, **QUICK, **options)(function)


def summing(target=None, **options):
    @tw.autotune(configs=BLOCKS, **QUICK, **options)
    @tw.jit(target=target)
    def accumulate(x, total, block, gain: T.float32 = 1.0):
        n = T.dynamic("n")
        x: T.Tensor((n,), T.float32)
        total: T.Tensor((1,), T.float32)
        with T.Kernel(T.ceildiv(n, block)) as b:
            for i in T.Parallel(block):
                T.atomic_add(total[0], x[b * block + i] * gain)

    return accumulate


def ones(n):
    return np.ones(n, "float32")


def test_the_fastest_kernel_is_returned_and_remembered(timed, capsys):
    tuned = lazy(ref_prog=lambda x: x + 1)
    kernel = tuned(100)
    assert (kernel.config, kernel.latency, kernel.ref_latency) == ({"block": 64}, 1.0, 9.0)
    assert str(kernel.prim_func) == str(adding(100, block=64))
    assert (kernel(ones(100)) == 2).all()
    assert tuned(n=100) is kernel and len(timed) == 3
    assert "Timing adding: 100%" in capsys.readouterr().err


def test_the_least_measured_time_wins(monkeypatch, tmp_path, records):
    monkeypatch.undo()
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    kernel = lazy(early_stop=True)(100)
    latencies = [trial["latency"] for trial in json.loads(records()[0].read_text())["trials"]]
    assert kernel.latency == min(latencies)
    assert kernel.config == BLOCKS[latencies.index(kernel.latency)]


def test_a_given_tunable_skips_tuning(timed):
    for kernel in (lazy()(100, block=8), lazy()(100, 1, 8)):
        assert str(kernel.prim_func) == str(adding(100, block=8))
    assert not timed


def test_unspecialised_arguments_share_a_choice_but_not_a_kernel(timed):
    tuned = lazy(do_not_specialize=["amount", "block"])
    first, second = tuned(100, 1, 8), tuned(100, 5, block=8)
    assert first.config == second.config == {"block": 64} and len(timed) == 3
    assert (first(ones(100)) == 2).all() and (second(ones(100)) == 6).all()


def test_configs_may_depend_on_the_call_and_hold_pass_configs():
    fast = {tw.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    kernel = lazy(lambda n: [{"block": n}, {"block": n // 2, "pass_configs": fast}])(48)
    assert kernel.config["block"] == 24 and kernel._options.fast_math


def test_candidates_are_compiled_at_the_same_time(monkeypatch):
    meeting = threading.Barrier(3)

    def precompile(kernel):
        if threading.current_thread() is not threading.main_thread():
            meeting.wait(60)

    monkeypatch.setattr(_devices, "usable_cpus", lambda: 3)
    monkeypatch.setattr(tw.JITKernel, "_precompile", precompile)
    assert lazy()(100).config == {"block": 64} and not meeting.broken


def test_trials_leave_the_callers_tensors_alone(target, timed):
    accumulate = summing(target)
    for _ in range(2):
        total = np.zeros(1, "float32")
        accumulate(ones(120), total, gain=0.5)
        assert total[0] == 60
    assert len(timed) == 3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_trials_leave_torch_tensors_alone(device):
    torch = pytest.importorskip("torch")
    total = torch.zeros(3, device=device)
    summing()(torch.ones(120, device=device, requires_grad=True), total[1:2])
    assert total.tolist() == [0, 120, 0]


@pytest.mark.parametrize("way", ["offered", "supplied"])
def test_trials_and_references_leave_given_inputs_alone(way):
    def reference(x, total, gain):
        total += x.sum() * gain
        x[:] = 0

    inputs = [ones(50), np.zeros(1, "float32"), 2.0]
    if way == "offered":
        with set_autotune_inputs(inputs):
            kernel = summing(ref_prog=reference).compile()
    else:
        kernel = summing(ref_prog=reference, supply_prog=lambda params: inputs).compile()
    assert kernel.config == {"block": 64}
    assert (inputs[0] == 1).all() and inputs[1][0] == 0


def test_a_choice_made_with_offered_inputs_outlasts_them(timed):
    accumulate = summing()
    with pytest.raises(ValueError, match="value for 'n', 'gain'; use set_autotune_inputs"):
        accumulate.compile()
    with set_autotune_inputs(ones(50), ones(1), 1.0):
        kernel = accumulate.compile()
    assert accumulate.compile() is kernel and len(timed) == 3


def test_a_stored_choice_is_used_again(timed, records):
    first, second = lazy()(100), lazy()(100)
    assert (second.config, second.latency) == (first.config, first.latency) and len(timed) == 3
    record = json.loads(records()[0].read_text())
    assert (record["format"], record["winner"]) == (1, 1)
    assert record["trials"][1] == {"config": "{'block': 64}", "latency": 1.0, "error": None}


def test_a_record_of_an_earlier_release_is_used(timed, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "data/tuning_format_1", tmp_path / "tuning-v1")
    monkeypatch.setattr(_devices, "describe", lambda _: "a processor")
    assert lazy(target="cpu -arch=generic")(100).config == {"block": 64}
    assert timed == []


def test_a_program_has_the_text_by_which_earlier_releases_stored_it():
    @T.prim_func
    def program(X: T.Tensor((8, 32), T.float32), Y: T.Tensor((8,), T.float32)):
        with T.Kernel(1):
            x, total = T.alloc_fragment((8, 32), T.float32), T.alloc_fragment((8,), T.float32)
            for i, j in T.Parallel(8, 32):
                x[i, j] = T.exp(X[i, j] * 0.1)
            T.reduce_sum(x, total)
            T.copy(total, Y)

    assert str(program) == (Path(__file__).parents[1] / "data/traced_format_1.txt").read_text()


def test_sizes_in_python_variables_are_not_confused(timed, records):
    for n in (100, 200, 100):

        def kernel(block):
            return adding(n, block=block)  # noqa: B023

        tuner = AutoTuner.from_kernel(kernel, BLOCKS).set_compile_args(out_idx=[-1], target="cpu")
        result = tuner.set_profile_args(ref_prog=lambda x: x + 1).run(**QUICK)
        assert (result.config, result.latency, result.ref_latency) == ({"block": 64}, 1.0, 9.0)
        assert (result.kernel(ones(n)) == 2).all()
    assert len(timed) == 6 and len(records()) == 2


@pytest.mark.parametrize(
    "other",
    [
        lambda patch: lazy()(101),
        lambda patch: lazy()(100, amount=2),
        lambda patch: lazy(BLOCKS[::-1])(100),
        lambda patch: lazy(target="sim")(100),
        lambda patch: lazy([{**c, "pass_configs": {"tl.enable_fast_math": 1}} for c in BLOCKS])(
            100
        ),
        lambda patch: (patch.setattr(_devices, "_cpu_model", lambda: "another"), lazy()(100)),
        lambda patch: (patch.setattr(tw._version, "__version__", "99"), lazy()(100)),
    ],
    ids=["shape", "program", "order", "target", "options", "device", "version"],
)
def test_whatever_differs_is_tuned_on_its_own(other, monkeypatch, timed, records):
    lazy()(100)
    other(monkeypatch)
    assert len(timed) == 6 and len(records()) == 2


def test_dynamic_shapes_are_tuned_on_their_own(timed, records):
    accumulate = summing()
    for n, gain in [(50, 1.0), (500, 1.0), (50, 2.0)]:
        accumulate(ones(n), ones(1), gain=gain)
    assert len(timed) == 6 and len(records()) == 2
    accumulate = summing(do_not_specialize=["x"])
    for n in (60, 600):
        accumulate(ones(n), ones(1))
    assert len(timed) == 9


def test_a_limited_choice_is_not_taken_for_a_full_one(monkeypatch, records):
    tuned = lazy()
    monkeypatch.setenv("TILEWRIGHT_AUTOTUNE_CANDIDATES", "1")
    assert tuned(100).config == {"block": 32}
    monkeypatch.delenv("TILEWRIGHT_AUTOTUNE_CANDIDATES")
    assert tuned(100).latency == 1.0
    assert sorted(len(json.loads(path.read_text())["trials"]) for path in records()) == [1, 3]
    monkeypatch.setenv("TILEWRIGHT_AUTOTUNE_CANDIDATES", "0")
    with pytest.raises(ValueError, match="CANDIDATES must be a whole number from 1 up, but is '0'"):
        tuned(100)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: text.replace('"winner": 1', '"winner": 7'),
        lambda text: text.replace('"winner": 1', '"winner": -1'),
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace('"offered": 3', '"offered": 4'),
    ],
)
def test_a_damaged_record_is_made_again(damage, timed, records):
    lazy()(100)
    good = records()[0].read_text()
    records()[0].write_text(damage(good))
    assert lazy()(100).config == {"block": 64}
    assert len(timed) == 6 and records()[0].read_text() == good


@pytest.mark.parametrize("setting", [("DISABLE_FILE_CACHING", "1"), ("CACHE_DIR", __file__)])
def test_tuning_does_without_a_cache(setting, monkeypatch, records):
    monkeypatch.setenv("TILEWRIGHT_" + setting[0], setting[1])
    assert lazy()(100).config == {"block": 64} and not records()


def test_a_stored_winner_must_pass_a_new_reference():
    amounts = [{"amount": 1}, {"amount": 2}]
    assert lazy(amounts, ref_prog=lambda x: x + 1)(100).config == {"amount": 1}
    assert lazy(amounts, ref_prog=lambda x: x + 2)(100).config == {"amount": 2}


def test_failures_are_skipped_and_reported(caplog):
    configs = [{"block": 0}, {"amount": 2}, {"block": 16}]
    assert lazy(configs, ref_prog=lambda x: x + 1)(100).config == {"block": 16}
    assert "2 of 3 candidates for adding failed" in caplog.text
    assert "{'amount': 2}: AssertionError: 100 of 100 elements differ" in caplog.text


def test_if_all_fail_the_reasons_are_given(records):
    reasons = r"all 3 .*\n  {'block': 0} and 1 more: AssertionError: a block must not be empty"
    with pytest.raises(RuntimeError, match=reasons) as caught:
        lazy([{"block": 0}, {"block": 0, "amount": 3}, {"amount": 2}], ref_prog=abs)(100)
    assert "elements differ" in str(caught.value) and not records()
    with pytest.raises(RuntimeError, match="TimeoutError: one call took more than"):
        lazy(timeout=1e-12)(100)


def test_checks_can_be_replaced_or_skipped():
    def check(results, expected):
        assert (results[0] > expected[0]).all()

    amounts = [{"amount": 3}, {"amount": -3}]
    assert lazy(amounts, ref_prog=abs, manual_check_prog=check)(100).config == {"amount": 3}
    assert lazy(amounts, ref_prog=abs, skip_check=True)(100).ref_latency == 9.0


def test_an_error_in_the_reference_is_not_blamed_on_the_candidates():
    with pytest.raises(ZeroDivisionError):
        lazy(ref_prog=lambda x: 1 / 0)(100)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: lazy([]), ValueError, "adding has no configs"),
        (lambda: lazy({"block": [1, 2]}), TypeError, "a list of dicts, not a dict"),
        (lambda: lazy([32]), TypeError, "a dict of keywords, but one is 32"),
        (lambda: lazy([{"tile": 1}]), ValueError, "'tile', which is no parameter of adding"),
        (lambda: lazy(repeats=3), TypeError, "unexpected keyword argument 'repeats'"),
        (lambda: lazy(backend="nsight"), ValueError, "backend must be one of"),
        (lambda: tw.autotune(configs=BLOCKS)(adding), TypeError, "goes above tw.jit"),
        (lambda: summing()(ones(4)), TypeError, "argument 'total' is missing"),
        (lambda: summing()(ones(4)[::-1], ones(1)), RuntimeError, "negative stride"),
        (lambda: AutoTuner(adding, BLOCKS).set_compile_args(out=1), TypeError, "argument 'out'"),
    ],
)
def test_mistakes_are_named(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()


def careless(**options):
    """The second candidate, which `timed` favours, leaves its last elements out or spoils them."""

    @tw.autotune(configs=[{"short": 0}, {"short": 3}], **QUICK, **options)
    @tw.jit(target="sim")
    def double(x: T.Tensor(1000, "float32"), short, spoils=False):
        y = T.empty(1000, "float32")
        with T.Kernel(1):
            for i in T.Parallel(1000):
                if i < 1000 - short:
                    y[i] = x[i] * 2
                elif spoils:
                    y[i] = x[i]
        return y

    return double


@pytest.mark.parametrize(
    ("options", "spoils", "reason"),
    [
        ({}, False, "3 elements of its result 0 are never written, but 0 by another"),
        ({"ref_prog": lambda x: x * 2}, False, "never written, the first at [997]"),
        ({"ref_prog": lambda x: x * 2}, True, "3 of 1000 elements differ by more than rounding"),
    ],
)
def test_a_few_unwritten_or_wrong_elements_rule_a_candidate_out(caplog, options, spoils, reason):
    x = np.random.default_rng(0).uniform(1, 2, 1000).astype("float32")
    assert careless(**options).compile(x, spoils=spoils).config == {"short": 0}
    assert reason in caplog.text


@pytest.mark.parametrize(("errors", "passes"), [([3], True), ([3, 3], False), ([30], False)])
def test_one_value_in_a_million_may_have_lost_digits_to_large_terms(errors, passes):
    @T.prim_func
    def copy(X: T.Tensor((2**20,)), Y: T.Tensor((2**20,))):
        with T.Kernel(1024) as b:
            T.copy(X[b * 1024 : b * 1024 + 1024], Y[b * 1024 : b * 1024 + 1024])

    x, error = ones(2**20), np.pad(errors, (0, 2**20 - len(errors))).astype("float32")
    x[-1] = 100
    profiler = tw.compile(copy, target="cpu", out_idx=-1).get_profiler()
    with contextlib.nullcontext() if passes else pytest.raises(AssertionError, match="rounding"):
        profiler.assert_allclose(lambda x: x + error, [x])


def test_a_ratio_that_is_given_forgives_wrong_elements():
    function = careless(ref_prog=lambda x: x * 2, max_mismatched_ratio=0.01)
    assert function.compile(ones(1000), spoils=True).config == {"short": 3}


def test_memory_behind_addresses_is_not_tuned_on_unasked():
    @tw.autotune(configs=BLOCKS, **QUICK)
    @tw.jit(target="cpu")
    def bump(table: T.Tensor(1, "int64"), block):
        with T.Kernel(1, threads=block):
            data = T.make_tensor(table[0], 4, "float32")
            for i in T.Parallel(4):
                data[i] += 1

    data, spare = ones(4), ones(4)
    with pytest.raises(ValueError, match="bump writes through addresses"):
        bump(np.array([data.ctypes.data]))
    with pytest.raises(ValueError, match="cannot be made up for a kernel that follows addresses"):
        bump.compile()
    with set_autotune_inputs(np.array([spare.ctypes.data])):
        bump(np.array([data.ctypes.data]))
    assert data.tolist() == [2] * 4
