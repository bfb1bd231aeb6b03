"""What `kernel.get_profiler()` returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright import _compare, _native, _supply, _tensors
from tilewright._callable import CallableKernel
from tilewright._supply import TensorSupplyType
from tilewright.profiler._bench import do_bench


class Profiler:
    """Runs the kernel `func`, or a function with the same arguments, on made-up inputs."""

    def __init__(
        self, kernel: CallableKernel, supply_type: TensorSupplyType = TensorSupplyType.Auto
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

    def _expendable(self, inputs: Sequence[Any]) -> list[Any]:
        """The arguments, with copies of those that the kernel writes."""
        if _native.reach_of(self.func)[2]:  # It needs other ranks, and copies are not symmetric.
            return list(inputs)
        params = self.func._inputs if len(inputs) < len(self.func.params) else self.func.params
        written = [each for each, p in zip(inputs, params, strict=False) if p._is_written]
        copies = dict(zip(map(id, written), _tensors.copies(written), strict=True))
        return [copies.get(id(each), each) for each in inputs]

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """What the kernel, or `func`, returns for made-up inputs."""
        return (self.func if func is None else func)(*self._get_inputs())

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float | None = None,
    ) -> None:
        """Compares the kernel's results with the reference's. Each gets copies of the inputs."""
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        expected = _compare.results_of(reference_program, self.func, inputs)
        results = _compare.results_of(self.func, self.func, inputs)
        outcome = _compare.outcome_of(self.func, inputs, results)
        _compare.assert_outcome_close(outcome, expected, rtol, atol, max_mismatched_ratio)

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], object] | None = None,
    ) -> None:
        """Hands the kernel's results, and then the reference's, to `manual_check_prog`."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close needs a manual_check_prog")
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        expected = _compare.results_of(reference_program, self.func, inputs)
        manual_check_prog(_compare.results_of(self.func, self.func, inputs), expected)

    def assert_consistent(self, repeat: int = 10) -> None:
        """Checks that so many further calls on the same inputs give what the first does."""
        inputs = self._get_inputs()
        first = _compare.results_of(self.func, self.func, inputs)
        for _ in range(repeat):
            results = _compare.results_of(self.func, self.func, inputs)
            outcome = _compare.outcome_of(self.func, inputs, results)
            _compare.assert_outcome_close(outcome, first, 1e-5, 1e-8, 0)

    def __call__(self, *args: Any) -> Any:
        return self.func(*args)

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
        device: Any = None,
        early_stop_baseline: float | None = None,
        **options: Any,
    ) -> Any:
        """The time of the kernel, or of `func`, with the options of `tw.profiler.do_bench`.

        The constraints give dynamic sizes and scalar parameters their values, by name.
        """
        program = self.func if func is None else func
        if input_tensors is None:
            inputs = self._get_inputs(sizes=dynamic_symbolic_constraints)
        else:
            inputs = self._expendable(input_tensors)
        return do_bench(
            lambda: program(*inputs),
            warmup,
            rep,
            n_warmup,
            n_repeat,
            quantiles,
            backend=backend,
            return_mode=return_mode,
            device=_tensors.device_of(inputs) if device is None else device,
            early_stop_baseline=early_stop_baseline,
            **options,
        )
