"""What the running program tells the compiler, beside the environment's variables."""

import os
import sys

from tilewright import _native


def disable_cache() -> None:
    """Keeps nothing on disk from now on, as `TILEWRIGHT_DISABLE_FILE_CACHING=1` does."""
    os.environ["TILEWRIGHT_DISABLE_FILE_CACHING"] = "1"


def enable_cache() -> None:
    """Undoes `disable_cache`, or that variable."""
    os.environ.pop("TILEWRIGHT_DISABLE_FILE_CACHING", None)


def share_package_folders() -> None:
    """Lets the compiler look for NVIDIA's packages where Python now would."""
    _native.set_package_folders([path for path in sys.path if isinstance(path, str) and path])
