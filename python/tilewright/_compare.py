"""Comparing results with a reference's."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilewright import _tensors
from tilewright._arrays import is_torch

if TYPE_CHECKING:
    from tilewright._kernel import JITKernel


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
    a, b = _widened(tensor_a), _widened(tensor_b)
    if is_torch(a) and is_torch(b):
        b = b.to(a.device)
    else:
        a, b = (x.cpu().numpy() if is_torch(x) else x for x in (a, b))
    shape = tuple(a.shape)
    if [n for n in shape if n != 1] != [n for n in b.shape if n != 1]:
        raise AssertionError(f"{base_name} has shape {shape}, but {ref_name} {tuple(b.shape)}")
    a, b = a.reshape(-1), b.reshape(-1)
    wrong = ~_are_close(a, b, rtol, atol, equal_nan)
    count, allowed = int(wrong.sum()), int(len(a) * max_mismatched_ratio)
    summary = f"{count} of {len(a)} elements differ (rtol={rtol}, atol={atol}), and {allowed} may"
    if verbose:
        print(summary)
    if count > allowed:
        import numpy

        first = int((wrong * 1).argmax())
        index = [int(i) for i in numpy.unravel_index(first, shape)]
        raise AssertionError(
            f"{summary}; at {index}, {base_name} is {a[first].item()} "
            f"and {ref_name} is {b[first].item()}"
        )
    return True


def _listed(result: Any) -> list[Any]:
    return [] if result is None else list(result) if isinstance(result, list | tuple) else [result]


def results_of(
    program: Callable[..., Any], kernel: "JITKernel", inputs: Sequence[Any]
) -> list[Any]:
    """What a kernel, or its reference, makes of copies of the inputs.

    That is what it returns; if nothing, it is those of the copies that the kernel writes.
    """
    arguments = _tensors.copies(inputs)
    if returned := _listed(program(*arguments)):
        return returned
    return [a for a, param in zip(arguments, kernel._inputs, strict=False) if param._is_written]


def assert_results_close(
    results: list[Any], expected: list[Any], rtol: float, atol: float, max_mismatched_ratio: float
) -> None:
    """Compares pairwise. A reference may give None for results that it does not compute."""
    if len(results) != len(expected):
        raise AssertionError(
            f"the kernel has {len(results)} results, but the reference has {len(expected)}"
        )
    if all(value is None for value in expected):
        raise AssertionError("there is nothing to compare: the reference has no results")
    for number, (result, reference) in enumerate(zip(results, expected, strict=True)):
        if reference is not None:
            torch_assert_close(
                result,
                reference,
                rtol,
                atol,
                max_mismatched_ratio,
                base_name=f"the kernel's result {number}",
                ref_name="the reference's",
            )
