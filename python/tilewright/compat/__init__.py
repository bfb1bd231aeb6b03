"""Lets programs that were written for TileLang run unedited. See docs/compatibility.md."""

import sys

from tilewright.compat._modules import Facade, Finder

__all__ = ["install"]


def install() -> None:
    """Makes `import tilelang` and `import tvm` give Tilewright, in this process from now on."""
    for root in ("tilelang", "tvm"):
        if not isinstance(sys.modules.get(root), Facade | None):
            raise RuntimeError(
                f"'{root}' has been imported already; call tilewright.compat.install() before that"
            )
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Finder())
