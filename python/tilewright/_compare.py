"""Comparing results with a reference's."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tilewright import _native, _tensors
from tilewright._arrays import is_torch
from tilewright._callable import CallableKernel

_USUAL_RATIO = 0.01
_POISONS = 0x7F, 0x35  # The first makes NaN or a huge number of any type.


def _widened(tensor: Any) -> Any:
    """A tensor in a type that holds all its values, and that its library can compare."""
    if is_torch(tensor):
        tensor = tensor.detach()
        if tensor.is_complex() or (not tensor.is_floating_point() and tensor.itemsize == 8):
            return tensor
        narrow = tensor.itemsize < 4 or (tensor.itemsize == 4 and tensor.is_floating_point())
        return tensor.float() if narrow else tensor.double()
    import numpy

    array = numpy.asarray(tensor)
    return array.astype("float32") if array.itemsize < 4 else array


def _are_close(a: Any, b: Any, rtol: float, atol: float, equal_nan: bool) -> Any:
    if is_torch(a):
        import torch

        common = torch.promote_types(a.dtype, b.dtype)
        close = torch.isclose(a.to(common), b.to(common), rtol, atol, equal_nan)
    else:
        import numpy

        common = numpy.result_type(a, b)
        close = numpy.isclose(a, b, rtol, atol, equal_nan)
    # Both libraries compare integers as floats, which cannot tell large ones apart.
    return close & (a == b) if rtol == atol == 0 and "int" in str(common) else close


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Asserts that `|a - b| <= atol + rtol * |b|`, for all but a share of the elements.

    Either side may be a NumPy array. Only values and shapes count, and axes of length 1 do not:
    the `check_` options are TileLang's, and have no effect.
    """
    pair = _Pair(tensor_a, tensor_b, base_name, ref_name)
    summary = pair.require_close(rtol, atol, max_mismatched_ratio, equal_nan)
    if verbose:
        print(summary)
    return True


class _Pair:
    """Two tensors, flat and in one library."""

    def __init__(self, tensor_a: Any, tensor_b: Any, a_name: str, b_name: str) -> None:
        a, b = _widened(tensor_a), _widened(tensor_b)
        if is_torch(a) and is_torch(b):
            b = b.to(a.device)
        else:
            a, b = (x.cpu().numpy() if is_torch(x) else x for x in (a, b))
        self._shape, self._names = tuple(a.shape), (a_name, b_name)
        if [n for n in self._shape if n != 1] != [n for n in b.shape if n != 1]:
            raise AssertionError(f"{a_name} has shape {self._shape}, but {b_name} {tuple(b.shape)}")
        self._a, self._b = a.reshape(-1), b.reshape(-1)
        self._dtype = str(getattr(tensor_a, "dtype", ""))

    def require_close(self, rtol: float, atol: float, ratio: float, equal_nan: bool = True) -> str:
        wrong = ~_are_close(self._a, self._b, rtol, atol, equal_nan)
        count, allowed = int(wrong.sum()), int(len(wrong) * ratio)
        summary = (
            f"{count} of {len(wrong)} elements differ (rtol={rtol}, atol={atol}), and {allowed} may"
        )
        if count > allowed:
            raise AssertionError(f"{summary}; {self._first(wrong)}")
        return summary

    def require_no_gross_error(self, rtol: float, atol: float) -> None:
        """Rounding explains a step of a narrow type, or a share of a value or of a typical one.

        Where large terms cancel it explains a share of the largest, in one value of a million.
        """
        cancelled = 0.0
        if "float" in self._dtype:
            share = 1 / 4 if "float8" in self._dtype else 1 / 16
            sizes = abs(self._b)
            sizes = sizes[sizes < float("inf")]
            typical = float((sizes / max(len(sizes), 1)).sum())
            cancelled = share * float(sizes.max()) if len(sizes) else 0.0
            rtol, atol = rtol + share, atol + share * typical
        elif "int8" in self._dtype:
            atol += 1
        wrong = ~_are_close(self._a, self._b, rtol, atol, True)
        count = int(wrong.sum())
        may_cancel = _are_close(self._a[wrong], self._b[wrong], rtol, atol + cancelled, True)
        if count > len(wrong) // 10**6 or not bool(may_cancel.all()):
            raise AssertionError(
                f"{count} of {len(wrong)} elements differ by more than rounding explains; "
                f"{self._first(wrong)}; max_mismatched_ratio can allow for that"
            )

    def _first(self, wrong: Any) -> str:
        first, (a, b) = int((wrong * 1).argmax()), self._names
        values = f"{a} is {self._a[first].item()} and {b} is {self._b[first].item()}"
        return f"at {_index(first, self._shape)}, {values}"


def _index(number: int, shape: Sequence[int]) -> list[int]:
    import numpy

    return [int(i) for i in numpy.unravel_index(number, shape)]


def _listed(result: Any) -> list[Any]:
    return [] if result is None else list(result) if isinstance(result, list | tuple) else [result]


def results_of(
    program: Callable[..., Any], kernel: CallableKernel, inputs: Sequence[Any]
) -> list[Any]:
    """What a kernel, or its reference, makes of copies of the inputs.

    That is what it returns; if nothing, it is those of the copies that the kernel writes.
    """
    arguments = _tensors.copies(inputs)
    if returned := _listed(program(*arguments)):
        return returned
    return [a for a, param in zip(arguments, kernel._inputs, strict=False) if param._is_written]


class Outcome(NamedTuple):
    """A kernel's results, and which elements of each it has left unwritten, if any."""

    results: list[Any]
    unwritten: dict[int, Any]

    def describe_unwritten(self, number: int, flags: Any) -> str:
        first = _index(int((flags * 1).argmax()), self.results[number].shape)
        return (
            f"{int(flags.sum())} of {len(flags)} elements of the kernel's result {number} are "
            f"never written, the first at {first}"
        )


def _bytes(tensor: Any) -> Any:
    """A view of a dense tensor, with a row for each element."""
    byte = sys.modules["torch"].uint8 if is_torch(tensor) else "uint8"
    return tensor.reshape(-1).view(byte).reshape(-1, tensor.itemsize)


def outcome_of(kernel: CallableKernel, inputs: Sequence[Any], results: list[Any]) -> Outcome:
    """Runs a kernel again, into poisoned outputs: new memory may well hold an earlier answer."""
    if not kernel.out_idx or kernel._options.only_inspects:
        return Outcome(results, {})
    into_given = _native.Callable(
        kernel.prim_func._function, [], _native.named_target(kernel), kernel._options
    )
    suspects: dict[int, Any] = dict.fromkeys(range(len(results)), True)
    for poison in _POISONS:
        # An element that two poisons survive is no coincidence.
        outputs = _tensors.copies(results)
        for output in outputs:
            _bytes(output)[...] = poison
        given, made = iter(_tensors.copies(inputs)), dict(zip(kernel.out_idx, outputs, strict=True))
        into_given(*(made[at] if at in made else next(given) for at in range(len(kernel.params))))
        if poison == _POISONS[0]:
            results = outputs
        found = {n: flags & (_bytes(outputs[n]) == poison).all(1) for n, flags in suspects.items()}
        if not (suspects := {n: flags for n, flags in found.items() if flags.any()}):
            break
    return Outcome(results, suspects)


def assert_outcome_close(
    outcome: Outcome, expected: list[Any], rtol: float, atol: float, ratio: float | None
) -> None:
    """Compares pairwise. A reference may give None for results that it does not compute.

    A `ratio` of the elements may be wrong in any way. Without one, a few may be slightly wrong.
    """
    if len(outcome.results) != len(expected):
        raise AssertionError(
            f"the kernel has {len(outcome.results)} results, but the reference has {len(expected)}"
        )
    if all(value is None for value in expected):
        raise AssertionError("there is nothing to compare: the reference has no results")
    for number, (result, reference) in enumerate(zip(outcome.results, expected, strict=True)):
        if reference is None:
            continue
        pair = _Pair(result, reference, f"the kernel's result {number}", "the reference's")
        if number in outcome.unwritten:
            raise AssertionError(outcome.describe_unwritten(number, outcome.unwritten[number]))
        pair.require_close(rtol, atol, _USUAL_RATIO if ratio is None else ratio)
        if ratio is None:
            pair.require_no_gross_error(rtol, atol)
