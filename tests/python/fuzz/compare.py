"""Runs a program on a target, and says how the result differs from its meaning."""

import ast
import functools
import linecache
import re
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tilewright as tw
from fuzz import lockstep
from fuzz.meaning import POISON, constants_of, meaning
from tilewright import _arrays, _native, _options

_USUAL = {"cpu": "cpu", "sim80": "sim -arch=sm_80", "sim90": "sim -arch=sm_90a", "cuda": "cuda"}
TARGETS = (
    {
        f"{kind}{n}": f"{kind} -arch=sm_{n}"
        for kind in ("sim", "cuda")
        for n in (70, 75, 80, 86, 89, 100, 120)
    }
    | {f"gfx{n}": f"sim -arch=gfx{n}" for n in ("90a", "942")}
    | _USUAL
)
WRONG, CRASH, HANG, REFUSAL = FAILURES = "wrong results", "crashes", "hangs", "refusals"

_FILE = "program.py"
_MARGIN = 64  # Elements on each side of a tensor, which must not change.


@dataclass(frozen=True)
class Outcome:
    failure: str | None = None
    detail: str = ""
    fallbacks: tuple = ()  # The name, the line and the reason, for fragments in shared memory.

    def symptom(self):
        """What failures with one cause are likely to share."""
        words = re.sub(r"'[^']*'|\S*\d\S*", "", self.detail.partition("\n")[0]).split()
        return self.failure, " ".join(words[:12])


def usable_targets():
    return [name for name in _USUAL if name != "cuda" or _native.has_gpu()]


@functools.lru_cache(1)
def _trace(source):
    linecache.cache[_FILE] = (len(source), None, source.splitlines(keepends=True), _FILE)
    module = {"__name__": "program"}
    exec(compile(source, _FILE, "exec"), module)
    return module["program"]


def _lay_out(tensor, values):
    """Poisoned memory, and the tensor in the midst of it."""
    dtype = _arrays.numpy_dtype(tensor.dtype)
    strides = tensor.strides or [stride // values.itemsize for stride in values.strides]
    length = 1 + sum((n - 1) * stride for n, stride in zip(values.shape, strides, strict=True))
    memory = np.full(length + 2 * _MARGIN, POISON, np.float32).astype(dtype)
    start = (_MARGIN + tensor.offset) * dtype.itemsize
    array = np.ndarray(values.shape, dtype, memory, start, [s * dtype.itemsize for s in strides])
    array[...] = values.astype(np.float64)
    return memory, array


def _difference(tensor, memory, array):
    got = array.astype(np.float64)
    if len(wrong := np.argwhere(got != tensor.after)):
        at = tuple(map(int, wrong[0]))
        return (
            f"values differ\n{len(wrong)} of the {got.size} in {tensor.name}; "
            f"the one at {at} is {got[at]:g}, not {tensor.after[at]}"
        )
    array[...] = POISON
    if (memory.astype(np.float64) != POISON).any():
        return f"memory outside a tensor has changed\nit is around {tensor.name}"
    return None


def _fallbacks(caught):
    pattern = r"the fragment '(\w+)' (.*(?:shared|global).*)"
    found = ((re.search(pattern, str(w.message)), w.lineno) for w in caught)
    return tuple((match[1], line, match[2]) for match, line in found if match)


def _tile_case(source):
    """The arguments, and what is wrong with each, to be asked after the call."""
    tensors = meaning(source)
    laid_out = [_lay_out(tensor, tensor.before) for tensor in tensors]
    pairs = zip(tensors, laid_out, strict=True)
    return [array for _, array in laid_out], (_difference(tensor, *own) for tensor, own in pairs)


def _thread_case(source, data):
    tensors = lockstep.meaning(source, data)
    arrays = [before.copy() for _, before, _ in tensors]

    def differences():
        for (name, _, after), got in zip(tensors, arrays, strict=True):
            if len(wrong := np.argwhere((got != after) & ((got == got) | (after == after)))):
                at = tuple(map(int, wrong[0]))
                yield f"values differ\n{name}{list(at)} is {got[at]}, not {after[at]}"

    return arrays, differences()


def compare(source, target, seed):
    """`seed` picks the simulator's interleaving. Raises `Invalid` if there is no one meaning."""
    constants = constants_of(ast.parse(source.partition("@T.prim_func")[0]))
    configs, data = constants.get("PASS_CONFIGS"), constants.get("DATA")
    arrays, differences = _tile_case(source) if data is None else _thread_case(source, data)
    _options.verify = True
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            kernel = tw.compile(_trace(source), target=TARGETS[target], pass_configs=configs)
            if target.startswith("sim"):
                kernel._configure_simulator(seed=seed, resident_blocks=(2, 4, 8)[seed % 3])
            kernel(*arrays)
        except tw.CompileError as error:
            return Outcome(REFUSAL, str(error))
        except tw.KernelFault as error:
            return Outcome(HANG if "deadlock" in str(error) else WRONG, str(error))
        except Exception as error:
            return Outcome(CRASH, f"{type(error).__name__}: {error}")
    if difference := next(filter(None, differences), None):
        return Outcome(WRONG, difference)
    return Outcome(fallbacks=_fallbacks(caught))


def replay(path):
    """Runs a saved program on the targets that the command line names, or else on all."""
    source, failed = Path(path).read_text(), False
    seed = constants_of(ast.parse(source)).get("SEED", 0)
    for target in sys.argv[1:] or usable_targets():
        outcome = compare(source, target, seed)
        print(f"{target}: {outcome.detail or 'right'}", flush=True)
        failed |= outcome.failure is not None
    sys.exit(failed)
