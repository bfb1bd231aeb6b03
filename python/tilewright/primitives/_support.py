"""What the compiled half of the primitives asks of Python."""

from tilewright import _native, _options, _settings
from tilewright.language._scalar_functions import evaluate
from tilewright.primitives._checks import dtype_name, number
from tilewright.primitives._scratch import take_scratch
from tilewright.primitives._sequences import Sequence

__all__ = ["Sequence", "dtype_name", "evaluate", "number", "options", "take_scratch"]


def options() -> _native.Options:
    _settings.share_package_folders()
    return _options.make_options(None, None)
