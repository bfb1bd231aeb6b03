"""The logger "tilewright", and where the settings send it.

`logging` takes as long to import as a kernel takes to load from the cache, so it is left alone
until the program or a setting wants it.
"""

import sys
from typing import TYPE_CHECKING

from tilewright import _native

if TYPE_CHECKING:
    import logging

INFO = 20
_FORMAT = "%(asctime)s tilewright[%(process)d] %(levelname)s: %(message)s"

_handlers: dict[str, "logging.Handler"] = {}  # By file; "" stands for the console.
_level: int | None = None  # What the settings last asked for.
_wants_console = False


def _handler(file: str) -> "logging.Handler":
    import logging

    if file not in _handlers:
        try:
            handler = (
                logging.FileHandler(file, encoding="utf-8") if file else logging.StreamHandler()
            )
        except OSError as error:
            message = f"TILEWRIGHT_LOG_TO_FILE: cannot write '{file}': {error.strerror}"
            raise ValueError(message) from None
        handler.setFormatter(logging.Formatter(_FORMAT))
        _handlers.setdefault(file, handler)
    return _handlers[file]


def logger() -> "logging.Logger":
    """The logger, in step with the settings. A level set by hand lasts until they change."""
    import logging

    global _level
    result, settings = logging.getLogger("tilewright"), _native.settings()
    places = [settings.log_file] if settings.log_file else []
    level = settings.log_level
    if level is None and (places or settings.log_to_console):
        level = INFO
    if level != _level:
        _level = level
        result.setLevel(level or logging.NOTSET)

    if settings.log_to_console or _wants_console:
        places.append("")
    for place in places:
        result.addHandler(_handler(place))
    for place in _handlers.keys() - places:
        if handler := _handlers.pop(place, None):
            result.removeHandler(handler)
            handler.close()
    return result


def log(level: int, message: str) -> None:
    settings = _native.settings()
    if "logging" in sys.modules or settings.log_to_console or settings.log_file:
        logger().log(level, "%s", message)


def set_log_level(level: int | str) -> None:
    """Sets the level of the logger "tilewright", by number or by name."""
    global _wants_console
    logger().setLevel(level.upper() if isinstance(level, str) else level)
    if not logger().hasHandlers():
        _wants_console = True
        logger()
