"""`tw.custom_op`: a kernel as an operator of torch's."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _arrays, _native, _tensors
from tilewright._jit import JITImpl
from tilewright._kernel import JITKernel
from tilewright.language._dtype_names import is_float
from tilewright.language._params import KernelParam

_STAND_IN_SIZE = 256


@dataclasses.dataclass
class _Family:
    """The kernels behind one operator. All have the same parameters, but for their sizes."""

    run: Callable[..., Any]
    example: JITKernel
    kernel_for: Callable[[Sequence[Any]], JITKernel]


def _family_of(function: JITImpl, constants: dict[str, Any]) -> _Family:
    eager = function._eager
    if eager is None:
        kernel = function(**constants)
        return _Family(kernel, kernel, lambda _: kernel)
    values, sizes = eager.bind((), constants)
    fixed = {name: value for name, value in values.items() if name not in eager.inputs}
    pins = eager.discover(fixed).pins

    def run(*inputs: Any) -> Any:
        return function(**dict(zip(eager.inputs, inputs, strict=True)), **fixed)

    def kernel_for(inputs: Sequence[Any]) -> JITKernel:
        measured = {
            name: int(int((inputs[at].stride() if is_stride else inputs[at].shape)[axis]) * packed)
            for name, (at, axis, is_stride, packed) in pins.items()
        }
        return function._eager_kernel(eager, fixed, measured)[0]

    example = function._eager_kernel(eager, fixed, dict.fromkeys(pins, _STAND_IN_SIZE) | sizes)[0]
    return _Family(run, example, kernel_for)


def _schema(kernel: JITKernel) -> str:
    def kind(at: int, param: KernelParam) -> str:
        if param._is_tensor:
            return f"Tensor(a{at}!)?" if param._is_written else "Tensor?"
        if param.is_boolean():
            return "bool"
        return "float" if is_float(param.dtype) else "SymInt"

    inputs = (f"{kind(at, param)} {param.name}" for at, param in enumerate(kernel._inputs))
    return f"({', '.join(inputs)}) -> ({', '.join('Tensor' for _ in kernel.out_idx)})"


def _measured_shapes(kernel: JITKernel, inputs: Sequence[Any]) -> list[Sequence[int]]:
    """The outputs' shapes in a call that runs nothing, on arrays with no memory behind them."""

    def stand_in(param: KernelParam, value: Any) -> Any:
        if value is None:
            return None
        if not param._is_tensor:
            return 0.0 if is_float(param.dtype) else int(value)
        element = _arrays.allocate(False, [1], param.dtype)
        return _tensors.strided(element, [*map(int, value.shape)], [*map(int, value.stride())])

    options = _native.Options()
    options.only_inspects = True
    idle = _native.Callable(kernel.prim_func._function, kernel.out_idx, "cpu", options)
    outputs = idle(*map(stand_in, kernel._inputs, inputs))
    return [output.shape for output in (outputs if isinstance(outputs, list) else [outputs])]


def _output_shapes(kernel: JITKernel, inputs: Sequence[Any]) -> list[Sequence[Any]]:
    """Sizes stay symbolic if each is that of an input. Otherwise torch specialises on them."""
    known = [
        (size._node, given)
        for param, value in zip(kernel._inputs, inputs, strict=True)
        if param._is_tensor and value is not None
        for size, given in zip(param.shape, value.shape, strict=False)
        if not isinstance(size, int)
    ]

    def find(size: Any) -> Any:
        if isinstance(size, int):
            return size
        return next((given for node, given in known if node.same_as(size._node)), None)

    shapes: list[Sequence[Any]] = [[*map(find, kernel.params[at].shape)] for at in kernel.out_idx]
    if any(size is None for shape in shapes for size in shape):
        return _measured_shapes(kernel, inputs)
    return shapes


def _fits(tensor: Any, strides: Sequence[int | None] | None) -> bool:
    """Whether a kernel takes a tensor's layout, by what `_native.declared_strides` says."""
    if strides is None or tensor.is_contiguous():
        return bool(tensor.is_contiguous())
    axes = zip(strides, tensor.stride(), tensor.shape, strict=False)
    return all(wanted in (None, given) or size == 1 for wanted, given, size in axes)


def _returned(outputs: Any) -> Any:
    if not isinstance(outputs, list):
        return outputs
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def custom_op(name: str, kernel: JITKernel | JITImpl, /, **constants: Any) -> Any:
    """Registers a kernel with torch as "library::name", as `torch.library.custom_op` would.

    For a `tw.jit` function, `constants` are its compile-time arguments. The operator takes the
    run-time ones. Which of them it writes, and its outputs' shapes, are read from the program.
    """
    from tilewright._torch_tensors import define_operator

    if isinstance(kernel, JITImpl):
        family = _family_of(kernel, constants)
    elif not isinstance(kernel, JITKernel):
        raise TypeError(
            f"kernel must be made by tw.jit or tw.compile, not a {type(kernel).__name__}"
        )
    elif constants:
        raise TypeError(f"a compiled kernel takes no constants, but got {', '.join(constants)}")
    else:
        family = _Family(kernel, kernel, lambda _: kernel)

    if not any(param._is_tensor for param in family.example._inputs):
        raise TypeError("the kernel must take a tensor, by which torch can tell its device")

    example = family.example
    positions = [at for at in range(len(example.params)) if at not in example.out_idx]
    layouts = {
        at: _native.declared_strides(example, position)
        for at, position in enumerate(positions)
        if example.params[position]._is_tensor
    }

    def laid_out(inputs: Sequence[Any]) -> list[Any]:
        """torch chooses the strides of gradients and in compiled code, so any must do."""
        return [
            x if x is None or at not in layouts or _fits(x, layouts[at]) else x.contiguous()
            for at, x in enumerate(inputs)
        ]

    def run(*given: Any) -> Any:
        inputs = laid_out(given)
        outputs = family.run(*inputs)
        for param, original, used in zip(example._inputs, given, inputs, strict=True):
            if param._is_written and used is not original:
                original.copy_(used)
        return _returned(outputs)

    def fake(*given: Any) -> Any:
        inputs = laid_out(given)
        chosen = family.kernel_for(inputs)
        like = next(filter(_arrays.is_torch, inputs))
        dtypes = (chosen.params[at].torch_dtype() for at in chosen.out_idx)
        shapes = zip(_output_shapes(chosen, inputs), dtypes, strict=True)
        return _returned([like.new_empty(shape, dtype=dtype) for shape, dtype in shapes])

    written = [param.name for param in example._inputs if param._is_written]
    operator = define_operator(name, run, written, _schema(example))
    operator.register_fake(fake)
    return operator
