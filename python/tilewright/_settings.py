"""Settings that a program can change as it runs."""

import os


def disable_cache() -> None:
    """Keeps nothing on disk from now on, as `TILEWRIGHT_DISABLE_FILE_CACHING=1` does."""
    os.environ["TILEWRIGHT_DISABLE_FILE_CACHING"] = "1"


def set_log_level(level: int | str) -> None:
    """Sets the level of the logger "tilewright", by number or by name."""
    import logging

    logger = logging.getLogger("tilewright")
    logger.setLevel(level.upper() if isinstance(level, str) else level)
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
