"""Checking and timing one candidate after another, always on copies of the inputs."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _compare, _native, _supply, _tensors
from tilewright._kernel import JITKernel
from tilewright._supply import TensorSupplyType
from tilewright.autotuner import _inputs
from tilewright.profiler import _bench, _clocks

Output = tuple[int, tuple[int, ...]]  # Its place among the results, and its shape.


@dataclasses.dataclass(frozen=True)
class Rules:
    """The options of `tw.autotune` that say how to check and time."""

    warmup: float = 25
    rep: float = 100
    timeout: float = 100
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float | None = None
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    cache_input_tensors: bool = False
    backend: str = "event"
    early_stop: bool = False
    early_stop_factor: float = 2.0

    def __post_init__(self) -> None:
        _supply.require_supply_type(self.supply_type)
        _bench.require_one_of("backend", self.backend, _bench.BACKENDS)
        _bench.require_not_negative(warmup=self.warmup, rep=self.rep, timeout=self.timeout)
        if self.early_stop_factor < 1:
            raise ValueError(f"early_stop_factor must be 1 or more, not {self.early_stop_factor}")

    @property
    def checks(self) -> bool:
        return self.ref_prog is not None and not self.skip_check


class Trials:
    """`arguments` are those of the call that is being tuned for, if it has any."""

    def __init__(self, rules: Rules, arguments: Sequence[Any] | None) -> None:
        self._rules = rules
        self._given: Sequence[Any] | None = _inputs.offered.get()
        self._are_real = self._given is None and rules.supply_prog is None and bool(arguments)
        if self._given is None and rules.supply_prog is None:
            self._given = arguments
        self.given_device = _tensors.device_of(self._given or arguments or ())
        self._made: tuple[str, Sequence[Any]] | None = None
        self._expected: list[Any] | None = None

    def inputs(self, kernel: JITKernel) -> Sequence[Any]:
        """Made-up inputs are kept for as long as the candidates' parameters stay the same."""
        if self._given is not None:
            return self._given
        wanted = repr(kernel._inputs)
        if self._made is None or self._made[0] != wanted:
            self._made = self._expected = None
            self._made = wanted, self._make_inputs(kernel)
        return self._made[1]

    def _make_inputs(self, kernel: JITKernel) -> Sequence[Any]:
        if self._rules.supply_prog is not None:
            made = self._rules.supply_prog(list(kernel._inputs))
            return [made] if _tensors.is_tensor(made) else list(made)
        advice = "use set_autotune_inputs or supply_prog"
        return _supply.make_arguments(kernel, self._rules.supply_type, {}, advice)

    def prepare(self, kernel: JITKernel) -> None:
        """Does the work whose errors are no fault of the candidate."""
        if self._are_real and _native.reach_of(kernel)[1]:
            raise ValueError(
                f"{kernel.prim_func._function.name} writes through addresses, and what those point "
                "at cannot be copied, so tuning on the call's own arguments would change it; offer "
                "other inputs with set_autotune_inputs or supply_prog"
            )
        inputs = self.inputs(kernel)
        if self._rules.ref_prog is not None and self._rules.checks and self._expected is None:
            self._expected = _compare.results_of(self._rules.ref_prog, kernel, inputs)

    def check(self, kernel: JITKernel) -> dict[Output, int]:
        """Tries a prepared kernel. It must agree with the reference, and end in time.

        It gives the number of unwritten elements in each output.
        """
        rules, inputs = self._rules, self.inputs(kernel)
        start = time.perf_counter()
        results = _compare.results_of(kernel, kernel, inputs)
        self.wait(kernel)
        if rules.timeout and time.perf_counter() - start > rules.timeout:
            raise TimeoutError(f"one call took more than {rules.timeout} seconds")
        outcome = _compare.outcome_of(kernel, inputs, results)
        if self._expected is not None and rules.manual_check_prog is not None:
            rules.manual_check_prog(outcome.results, _tensors.copies(self._expected))
        elif self._expected is not None:
            tolerances = rules.rtol, rules.atol, rules.max_mismatched_ratio
            _compare.assert_outcome_close(outcome, self._expected, *tolerances)
        counts = {number: int(flags.sum()) for number, flags in outcome.unwritten.items()}
        return {(n, tuple(each.shape)): counts.get(n, 0) for n, each in enumerate(results)}

    def wait(self, kernel: JITKernel) -> None:
        _clocks.wait_for(_tensors.device_of(self.inputs(kernel)))

    def time(self, program: Callable[..., Any], kernel: JITKernel, best: float | None) -> float:
        """The median time of `program` on the kernel's inputs."""
        rules = self._rules
        inputs = _tensors.copies(self.inputs(kernel))
        device = _tensors.device_of(inputs)
        latency: float = _bench.do_bench(
            lambda: program(*inputs),
            rules.warmup,
            rules.rep,
            backend=rules.backend,
            return_mode="median",
            device=device,
            # Clearing a CPU's cache would use up the budget in a few calls.
            cache_size=256 if _clocks.is_gpu(device) else 0,
            early_stop_baseline=best * rules.early_stop_factor
            if rules.early_stop and best is not None
            else None,
        )
        return latency
