"""Finding the fastest of a kernel's configurations."""

from tilewright.autotuner._decorator import autotune
from tilewright.autotuner._inputs import get_autotune_inputs, set_autotune_inputs
from tilewright.autotuner._tuner import AutoTuner

__all__ = ["AutoTuner", "autotune", "get_autotune_inputs", "set_autotune_inputs"]
