"""The judge of whole models: outputs, buffers and all gradients, against eager in float64."""

import copy
import statistics

import torch
from torch.utils._pytree import tree_flatten_with_path, tree_map_only

from backend_fuzz import zoo
from backend_fuzz.agreement import (
    Mismatch,
    Verdict,
    check_form,
    describe,
    gradients,
    in_float64,
    symptom,
    widened,
)
from backend_fuzz.compiling import OURS, Compiler

# The error of one tensor may be so many times the yardstick's, and so may their geometric mean.
MOST_FOR_ONE, MOST_ON_AVERAGE = 5, 1.5
# The ratio of two single errors has a long tail: it is over 5 in one case of eight.
MOST_FOR_A_FEW_NUMBERS = 50
MODES = "train", "eval", "autocast", "dynamic"


def _observe(model, run, inputs, mode):
    if isinstance(model, zoo.Decoding):
        inputs = inputs | {"past_key_values": model.new_cache()}
    weights = {name: x for name, x in model.named_parameters() if x.requires_grad}
    first = next(iter(weights.values()))
    lowered = mode == "autocast" and first.dtype != torch.float64
    with (
        torch.set_grad_enabled(model.training),
        torch.autocast(first.device.type, torch.bfloat16, enabled=lowered),
    ):
        leaves, _ = tree_flatten_with_path(run(**inputs))
    seen = {f"output{''.join(map(str, path))}": x for path, x in leaves if torch.is_tensor(x)}
    if model.training:
        found = gradients(seen.values(), [*weights.values()])
        seen |= {f"the gradient of {name}": x for name, x in zip(weights, found, strict=True)}
    return {name: x.detach().clone() for name, x in (seen | dict(model.named_buffers())).items()}


def _observe_all(model, run, batches, mode):
    return {
        f"{name} in call {i}": x
        for i, inputs in enumerate(batches)
        for name, x in _observe(model, run, inputs, mode).items()
    }


def _errors(seen, exact):
    """Root mean squares, with a unit in the last place added so that none is zero."""

    def size(x):
        return float(x.double().square().mean().sqrt())

    unit = torch.finfo(torch.float32).eps
    return {
        name: size(seen[name].double() - x) + unit * size(x) + 1e-30 for name, x in exact.items()
    }


def compare(name, compiler, mode="train", yardstick=None):
    """Our errors over the yardstick's, in the mean and at worst. That is a back end, or eager."""
    device, dynamic = compiler.device, mode == "dynamic"
    original = zoo.build(name).to(device)
    original.train(mode != "eval" and not getattr(original, "static", False))
    batches = [zoo.inputs_for(name, more) for more in ((1, 3) if dynamic else (0,))]
    batches = tree_map_only(torch.Tensor, lambda x: x.to(device), batches)

    def observe(compiler):
        model = copy.deepcopy(original)
        if not compiler:
            return _observe_all(model, model, batches, mode)
        with compiler.compiled(model, dynamic=dynamic) as compiled:
            return _observe_all(model, compiled, batches, mode)

    wide = copy.deepcopy(original).double()
    if hasattr(wide, "set_experts_implementation"):
        wide.set_experts_implementation("eager")  # Grouped products do not take float64.
    with in_float64():
        wide_batches = tree_map_only(torch.Tensor, lambda x: x.to(widened(x.dtype)), batches)
        exact = _observe_all(wide, wide, wide_batches, mode)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        eager, got = observe(None), observe(compiler)
        peer = observe(Compiler(compiler.target, yardstick)) if yardstick else eager
    if compiler.backend == OURS and not compiler.kernels:
        raise Mismatch("no kernels: the back end has reported none")
    for key, x in eager.items():
        check_form(key, got[key], x, strides=False)

    ours, theirs, eagers = (_errors(seen, exact) for seen in (got, peer, eager))
    # Where the yardstick is itself wrong, it is none.
    theirs = {key: min(theirs[key], MOST_FOR_ONE * eagers[key]) for key in exact}
    # A tensor may also be as far off, for its size, as the yardstick's are as a rule.
    sizes = _errors({key: torch.zeros_like(x) for key, x in exact.items()}, exact)
    computed = [key for key in exact if not torch.equal(got[key].double(), exact[key].double())]
    usual = statistics.median(theirs[key] / sizes[key] for key in computed)
    excess = {key: ours[key] / max(theirs[key], eagers[key], usual * sizes[key]) for key in exact}
    for key, times in excess.items():
        if not times <= (MOST_FOR_ONE if exact[key].numel() > 3 else MOST_FOR_A_FEW_NUMBERS):
            raise Mismatch(
                f"wrong values: {key} is off by {ours[key]:.2g} of {sizes[key]:.2g}, and with "
                f"{yardstick or 'eager'} by {theirs[key]:.2g}"
            )
    mean = statistics.geometric_mean(ours[key] / theirs[key] for key in computed)
    if mean > MOST_ON_AVERAGE:
        raise Mismatch(f"large errors: {mean:.2f} times those with {yardstick or 'eager'}")
    return mean, max(excess.values())


def judge(name, compiler, mode="train", yardstick=None):
    verdict = Verdict(foreign=compiler.foreign)
    try:
        mean, worst = compare(name, compiler, mode, yardstick)
    except Exception as error:
        verdict.faults.append((symptom(error), describe(error)))
    else:
        verdict.counts.update(right=1, kernels=compiler.kernels)
        verdict.remark = (
            f"errors {mean:.2f} of {yardstick or 'eager'}'s, at worst {worst:.2f}; graphs "
            f"{compiler.graphs}, kernels {compiler.kernels}, foreign {compiler.foreign.total()}"
        )
    return verdict
