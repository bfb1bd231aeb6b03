"""What `kernel.get_profiler()` returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilewright import _compare, _supply, _tensors
from tilewright._supply import TensorSupplyType
from tilewright.profiler._bench import do_bench

if TYPE_CHECKING:
    from tilewright._kernel import JITKernel


class Profiler:
    """Runs the kernel `func`, or a function with the same arguments, on made-up inputs."""

    def __init__(
        self, kernel: "JITKernel", supply_type: TensorSupplyType = TensorSupplyType.Auto
    ) -> None:
        _supply.require_supply_type(supply_type)
        self.func = kernel
        self._supply_type = supply_type

    def _get_inputs(
        self, with_output: bool = False, sizes: Mapping[str, Any] | None = None
    ) -> list[Any]:
        advice = "pass input_tensors, or to do_bench dynamic_symbolic_constraints"
        return _supply.make_arguments(
            self.func, self._supply_type, sizes or {}, advice, with_output
        )

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """What the kernel, or `func`, returns for made-up inputs."""
        return (self.func if func is None else func)(*self._get_inputs())

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """Compares the kernel's results with the reference's. Each gets copies of the inputs."""
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        expected = _compare.results_of(reference_program, self.func, inputs)
        results = _compare.results_of(self.func, self.func, inputs)
        _compare.assert_results_close(results, expected, rtol, atol, max_mismatched_ratio)

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        backend: str = "event",
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        dynamic_symbolic_constraints: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Any:
        """The time of the kernel, or of `func`, with the options of `tw.profiler.do_bench`.

        The constraints give dynamic sizes and scalar parameters their values, by name.
        """
        program = self.func if func is None else func
        inputs = input_tensors
        if inputs is None:
            inputs = self._get_inputs(sizes=dynamic_symbolic_constraints)
        options.setdefault("device", _tensors.device_of(inputs))
        return do_bench(
            lambda: program(*inputs),
            warmup,
            rep,
            n_warmup,
            n_repeat,
            quantiles,
            backend=backend,
            return_mode=return_mode,
            **options,
        )
