"""`tilelang.language.dtypes`: the language's types, and nothing else of it."""

from typing import Any

from tilewright import language
from tilewright.language import dtype

__all__ = [
    "dtype",
    *(name for name in language.__all__ if isinstance(getattr(language, name), dtype)),
]


def __getattr__(name: str) -> Any:
    return getattr(language, name)
