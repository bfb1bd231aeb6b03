"""What a torch tensor means beyond its bytes, which a kernel must honour or refuse.

This is imported when the first such tensor is seen.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _functorch
from torch._library.custom_ops import CustomOpDef
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

_WATCHING_KEYS = "Python", "PreDispatch", "Tracer", "FuncTorchDynamicLayerFrontMode"
_FUNCTIONS = (  # In the order of `Insides` in bindings/torch_tensors.cpp.
    "_ZN2at6native6is_negERKNS_6TensorE",
    "_ZN2at6native14_is_zerotensorERKNS_6TensorE",
    "_ZN2at6native12is_inferenceERKNS_6TensorE",
    "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE",
    "_ZNK3c1010TensorImpl13requires_gradEv",
    "_ZN3c108GradMode10is_enabledEv",
    "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
    "_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE",
)
_CURRENT_GPU = "_ZN3c104cuda14current_deviceEv"
_USE_AN_OPERATOR = "make the kernel an operator with tw.custom_op"


def is_wrapper(kind: type[torch.Tensor]) -> bool:
    """Whether a subclass says for itself what operators do with it, as FakeTensor and DTensor."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def needs_dispatcher(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether torch has a part in a call: autograd, a mode, a tracer, or a tensor's own rules."""
    differentiates = torch.is_grad_enabled()
    for tensor in tensors:
        if (differentiates and tensor.requires_grad) or tensor.is_neg() or tensor.is_meta:
            return True
        if type(tensor) is not torch.Tensor and is_wrapper(type(tensor)):
            return True
    return bool(
        torch._C._len_torch_dispatch_stack()
        or _python_dispatch.is_in_torch_dispatch_mode()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def _is_traced() -> bool:
    proxies = torch._C._TorchDispatchModeKey.PROXY
    if torch._C._get_dispatch_mode(proxies) or torch._ops._get_dispatch_mode_pre_dispatch(proxies):
        return True
    # jit.trace records an autograd.Function whole, and those turn forward differentiation off.
    is_in_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return torch._C._is_tracing() and not is_in_function


def _has_tangent(tensor: torch.Tensor) -> bool:
    """Only the innermost transform of torch.func tells, so a wrapper of an outer jvp counts."""
    outer = (_functorch.get_interpreter_stack() or [])[:-1]
    levels = [layer.level() for layer in outer if layer.key() == _functorch.TransformType.Jvp]
    inner = tensor
    while _functorch.is_functorch_wrapped_tensor(inner):
        if _functorch.maybe_get_level(inner) in levels:
            return True
        inner = _functorch.get_unwrapped(inner)
    is_batched = _functorch.is_batchedtensor(tensor)
    return forward_ad.unpack_dual(inner if is_batched else tensor).tangent is not None


def refuse_tangent(tensor: torch.Tensor, about: str) -> None:
    if forward_ad._current_level >= 0 and _has_tangent(tensor):
        raise NotImplementedError(
            f"{about}has a tangent, which a kernel cannot carry forward; make the call in an "
            "autograd.Function that has a jvp, or detach the tensor"
        )


class _Operator(CustomOpDef):  # type: ignore[misc]
    """torch's own would take a call for a constant in forward differentiation."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if forward_ad._current_level >= 0:
            for tensor in filter(torch.is_tensor, (*args, *kwargs.values())):
                refuse_tangent(tensor, f"{self._qualname}: an argument ")
        return super().__call__(*args, **kwargs)


def define_operator(name: str, run: Callable[..., Any], written: list[str], schema: str) -> Any:
    operator = torch.library.custom_op(name, run, mutates_args=written, schema=schema)
    operator.__class__ = _Operator
    return operator


def admit(tensor: torch.Tensor, about: str) -> bool:
    """Refuses a tensor whose bytes are not all there is to it. Tells if it needs a gradient."""
    if is_wrapper(type(tensor)):
        raise TypeError(
            f"{about}is a {type(tensor).__name__}, which is no plain memory; unwrap it, or "
            + _USE_AN_OPERATOR
        )
    refuse_tangent(tensor, about)
    if _functorch.is_functorch_wrapped_tensor(tensor):
        raise TypeError(f"{about}is wrapped by a transform of torch.func; {_USE_AN_OPERATOR}")
    if _is_traced():
        raise RuntimeError(
            f"{about}is being traced by torch, whose graph would lack this call; {_USE_AN_OPERATOR}"
        )
    if tensor.is_neg():
        raise ValueError(f"{about}is a view that torch negates lazily; pass its resolve_neg()")
    if tensor._is_zerotensor():
        raise ValueError(f"{about}has no storage")
    return bool(tensor.requires_grad and torch.is_grad_enabled())


class _WithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    """Stands for a kernel in autograd's graph."""

    @staticmethod
    def forward(ctx: Any, about: str, result: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        ctx.about = about
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError(
            f"{ctx.about}requires a gradient, but that call has none to give; make it in an "
            "autograd.Function or a tw.custom_op that has one, or detach the tensor"
        )


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def record(about: str, sources: Sequence[torch.Tensor], result: torch.Tensor) -> None:
    """Makes a backward pass fail if it comes to this result, which a kernel has of `sources`."""
    whole = _whole(result)
    is_parameter = whole.is_leaf and whole.requires_grad  # Writing one is an optimizer's step.
    if is_parameter or whole.is_inference() or not whole.is_floating_point():
        return
    # torch refuses some views, as those of `unbind`, once their base has changed.
    if whole is not result:
        torch._C._autograd._set_creation_meta(result, torch._C._autograd.CreationMeta.DEFAULT)
    wholes = (_whole(source) if _whole(source).requires_grad else source for source in sources)
    _WithoutGradient.apply(about, whole, *(source for source in wholes if source is not whole))


def note_write(tensor: torch.Tensor) -> None:
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)


def _address_of(function: str) -> int:
    return ctypes.cast(ctypes.CDLL(torch._C.__file__)[function], ctypes.c_void_p).value or 0


def insides() -> tuple[list[int], list[int], int, int, dict[str, Any], type] | None:
    """What lets C++ skip `admit` for a plain tensor: the addresses of `_FUNCTIONS`, the numbers of
    `_WATCHING_KEYS` and of autocast's key, where an object has its `at::Tensor`, the globals of
    `forward_ad`, and the type of dtypes.

    They are private to torch, so nothing but speed may depend on their being there.
    """
    probe = torch.empty(0, device="cpu")
    words = (ctypes.c_size_t * (type(probe).__basicsize__ // 8)).from_address(id(probe))
    try:
        return (
            [_address_of(name) for name in _FUNCTIONS],
            [int(torch._C._dispatch_key_parse(name)) for name in _WATCHING_KEYS],
            int(torch._C._dispatch_key_parse("AutocastCUDA")),
            list(words).index(probe._cdata),
            vars(forward_ad),
            torch.dtype,
        )
    except (AttributeError, RuntimeError, ValueError):
        return None


def makers(kind: type) -> tuple[Any, Any, Any, int] | None:
    """For plain tensors: torch, its makers on the CPU and on the current GPU, and the address of
    the function that tells which that is, or 0.

    These are private too.
    """
    if kind not in (torch.Tensor, torch.nn.Parameter):
        return None
    try:
        guards = torch._C._dynamo.guards
        guards._empty_strided_cpu((2, 3), (3, 1), torch.uint8)
        current_gpu = _address_of(_CURRENT_GPU) if torch.version.cuda else 0
        return torch, guards._empty_strided_cpu, guards._empty_strided_cuda, current_gpu
    except (AttributeError, TypeError):
        return None
