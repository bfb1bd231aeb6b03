"""The judge of single operators, on the samples of torch's OpInfo database."""

import functools
import random

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from backend_fuzz.agreement import (
    Mismatch,
    Verdict,
    check_form,
    check_values,
    describe,
    failure_of,
    floor_for,
    gradients,
    in_float64,
    symptom,
    widened,
)
from backend_fuzz.compiling import Compiler


@functools.cache
def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


class _Watch(TorchDispatchMode):
    """Finds whether a call draws random numbers."""

    random = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        def state():
            on_gpu = torch.cuda.get_rng_state().tolist() if torch.cuda.is_initialized() else None
            return torch.get_rng_state().tolist(), on_gpu

        may = torch.Tag.nondeterministic_seeded in function.tags
        before = may and state()
        result = function(*args, **kwargs or {})
        self.random |= may and state() != before
        return result


def _copy(x, dtype):
    """With the same strides and offset, in memory of its own."""
    memory = x.detach().as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
    copied = memory.to(dtype, copy=True).as_strided(x.shape, x.stride(), x.storage_offset())
    return copied.detach().requires_grad_(x.requires_grad)


class Call:
    """One sample, as a function of its tensors."""

    def __init__(self, op, number, sample):
        self.op, self.text = op, f"sample {number}, {sample.summary()}"
        self.leaves, self.tree = tree_flatten((sample.input, sample.args, sample.kwargs))
        self.tensors = [x for x in self.leaves if torch.is_tensor(x)]
        with _Watch() as watch:
            self(self.arguments())
        self.has_values = not watch.random and "empty" not in op.name
        self.eager = self.observe(self.arguments())
        try:
            with in_float64():
                self.exact = self.observe(self.arguments(widened))
            for name, x in self.eager.items():
                check_form(name, self.exact[name].to(x.dtype), x, strides=False)
        except Exception:  # It does not take float64, or it reads its input's bits.
            self.exact = self.eager

    def arguments(self, convert=lambda dtype: dtype):
        return [_copy(x, convert(x.dtype)) for x in self.tensors]

    def __call__(self, tensors):
        tensors = iter(tensors)
        leaves = [next(tensors) if torch.is_tensor(x) else x for x in self.leaves]
        first, rest, named = tree_unflatten(leaves, self.tree)
        return [y for y in tree_leaves(self.op(first, *rest, **named)) if torch.is_tensor(y)]

    def observe(self, tensors):
        outputs = self(tensors)
        return _named(outputs, tensors, gradients(outputs, _learning(tensors)))

    def check(self, got):
        floor = floor_for(x.dtype for x in self.eager.values())
        for name, x in self.eager.items():
            check_form(name, got[name], x, strides=False)
            if self.has_values:
                check_values(name, got[name], x, self.exact[name], floor)
        for name, x in self.eager.items():
            check_form(name, got[name], x, strides=name.startswith("output"))


def _learning(tensors):
    return [x for x in tensors if x.requires_grad]


def _named(outputs, inputs, found):
    kinds = {"output": outputs, "input": inputs, "gradient": found}
    return {f"{kind} {i}": x for kind, some in kinds.items() for i, x in enumerate(some)}


def check(calls, compiler):
    """Compiles all the calls as one graph."""

    def all_calls(*tensors):
        tensors = iter(tensors)
        return [call([next(tensors) for _ in call.tensors]) for call in calls]

    # The database's wrappers are not for Dynamo to read; AOTAutograd traces through them.
    torch.compiler.allow_in_graph(all_calls)
    inputs = [call.arguments() for call in calls]
    with compiler.compiled(lambda *xs: all_calls(*xs), fullgraph=True, dynamic=False) as compiled:
        outputs = compiled(*tree_leaves(inputs))
        found = iter(gradients(tree_leaves(outputs), _learning(tree_leaves(inputs))))
    for call, ys, xs in zip(calls, outputs, inputs, strict=True):
        if len(ys) != sum(name.startswith("output") for name in call.eager):
            raise Mismatch(f"wrong number of outputs: {len(ys)}")
        call.check(_named(ys, xs, [next(found) for _ in _learning(xs)]))


def calls_of(op, dtype, device, most, seed, extreme=False):
    """Some of the samples that eager torch runs, and that give a tensor."""
    if not op.supports_dtype(dtype, device):
        return []
    grad = op.supports_autograd and dtype in op.supported_backward_dtypes(device)
    torch.manual_seed(0)
    make = op.reference_inputs if extreme else op.sample_inputs
    samples = list(enumerate(make(device, dtype, grad and dtype.is_floating_point and not extreme)))
    random.Random(seed).shuffle(samples)
    calls = []
    for number, sample in samples:
        if len(calls) < most:
            failure_of(lambda *made: calls.append(Call(op, *made)), number, sample)
    return [call for call in calls if "output 0" in call.eager]


def judge(name, compiler, dtype=torch.float32, most=6, seed=0, peers=("aot_eager",), extreme=False):
    """A sample is excused if it fails in the same way with one of the peers."""
    verdict, op = Verdict(), database()[name]

    def attempt(calls, backend):
        each = Compiler(compiler.target, backend)
        error = failure_of(check, calls, each)
        verdict.foreign.update(each.foreign)
        verdict.counts.update(kernels=each.kernels)
        return error

    def settle(calls):
        error = attempt(calls, compiler.backend)
        if not error:
            verdict.counts["right samples"] += len(calls)
        elif isinstance(error, torch._dynamo.exc.Unsupported) and len(calls) == 1:
            verdict.counts["samples that torch cannot trace"] += len(calls)
        elif len(calls) > 1:
            settle(calls[: len(calls) // 2])
            settle(calls[len(calls) // 2 :])
        else:
            for peer in peers:
                theirs = attempt(calls, peer)
                if theirs and symptom(theirs) == symptom(error):
                    verdict.counts[f"samples as wrong with {peer}"] += 1
                    return
            verdict.faults.append((symptom(error), f"{calls[0].text[:400]}\n{describe(error)}"))

    calls = calls_of(op, dtype, compiler.device, most, seed, extreme)
    for first in range(0, len(calls), 12):
        settle(calls[first : first + 12])
    if verdict.counts["right samples"] and not verdict.faults:
        verdict.counts["right, with foreign parts" if verdict.foreign else "right, all ours"] += 1
        verdict.remark = f"foreign {', '.join(verdict.foreign)}" if verdict.foreign else "all ours"
    return verdict
