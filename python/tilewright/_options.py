"""From TileLang's `pass_configs` and `compile_flags` to the compiler's options."""

import enum
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright import _native

verify = False
"""Whether the IR is checked after every pass. The test suite turns it on."""


class PassConfigKey(str, enum.Enum):
    """TileLang's keys of `pass_configs`. Those that name nothing in Tilewright are ignored."""

    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_FAST_MATH = "tl.disable_fast_math"
    TL_DEVICE_COMPILE_FLAGS = "tl.device_compile_flags"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DISABLE_WGMMA = "tl.disable_wgmma"

    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DISABLE_DATA_RACE_CHECK = "tl.disable_data_race_check"
    TL_DISABLE_OUT_OF_BOUND_WARNING = "tl.disable_out_of_bound_warning"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"
    TL_DISABLE_VECTORIZE_256 = "tl.disable_vectorize_256"
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE = "tl.enable_aggressive_shared_memory_merge"
    TL_ENABLE_ASYNC_COPY = "tl.enable_async_copy"
    TL_ENABLE_LOWER_LDGSTG_PREDICATED = "tl.enable_lower_ldgstg_predicated"
    TL_ENABLE_PTXAS_VERBOSE_OUTPUT = "tl.enable_ptxas_verbose_output"
    TL_LAYOUT_VISUALIZATION_ENABLE = "tl.layout_visualization_enable"
    TL_LAYOUT_VISUALIZATION_FORMATS = "tl.layout_visualization_formats"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"


# Each key's option, and the value that a true setting gives it.
_SWITCHES = {
    "tl.enable_fast_math": ("fast_math", True),
    "tl.disable_warp_specialized": ("warp_specialization", False),
    "tl.disable_tma_lower": ("tma", False),
    "tl.disable_wgmma": ("wgmma", False),
    "tl.disable_thread_storage_sync": ("automatic_barriers", False),
    "tl.disable_data_race_check": ("race_checks", False),
    "tw.exact_float32": ("exact_float32", True),
    "tw.disable_persistence": ("persistence", False),
    "tw.disable_multicast": ("multicast", False),
    "tw.disable_overlap": ("overlap", False),
    "tw.disable_early_launch": ("early_launch", False),
}

Flags = str | Sequence[str] | None

OWN_CONFIGS, OWN_FLAGS = "tilelang_pass_configs", "tilelang_compile_flags"


_SPELLINGS = {
    "-include": "--pre-include",
    "-isystem": "--include-path",
    "-I": "--include-path",
    "-D": "--define-macro",
    "-U": "--undefine-macro",
}
_SPELLINGS |= {spelling: spelling for spelling in _SPELLINGS.values()}


def _words(flags: Flags) -> list[str]:
    """A string is cut as a shell would. An item of a list is cut only before a further flag."""
    if isinstance(flags, str):
        return shlex.split(flags)
    words: list[str] = []
    for item in map(os.fspath, flags or ()):
        is_value = bool(words) and words[-1] in _SPELLINGS
        words += [item] if is_value else re.split(r"\s+(?=--?[A-Za-z])", item.strip())
    return words


def _for_foreign_code(words: list[str]) -> list[str]:
    """The flags that define macros or name headers, as NVRTC spells them."""
    found = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        for flag, spelling in _SPELLINGS.items():
            if word.startswith(flag):
                value = word.removeprefix(flag).removeprefix("=").strip() or following
                found.append(f"{spelling}={value}")
    return found


def make_options(
    pass_configs: Mapping[str, Any] | None,
    compile_flags: Flags,
    attributes: Mapping[str, Any] | None = None,
) -> _native.Options:
    """A program's `attributes` may have configs and flags too, which come before these."""
    options, attributes = _native.Options(), attributes or {}
    options.verify = verify
    pairs = [*attributes.get(OWN_CONFIGS, {}).items(), *(pass_configs or {}).items()]
    given = {getattr(key, "value", key): value for key, value in pairs}
    for key, value in given.items():
        if key in _SWITCHES:
            if value not in (True, False):
                raise TypeError(f"pass_configs[{key!r}] must be a bool, not {value!r}")
            option, when_true = _SWITCHES[key]
            setattr(options, option, bool(value) == when_true)
        elif not str(key).startswith(("tl.", "tir.", "tirx.")):
            own = ", ".join(repr(name) for name in _SWITCHES if name.startswith("tw."))
            raise ValueError(
                f"pass_configs has the unknown key {key!r}; "
                f"the known ones are TileLang's, and {own}"
            )
    lists = attributes.get(OWN_FLAGS), compile_flags, given.get("tl.device_compile_flags")
    words = [word for flags in lists for word in _words(flags)]
    options.foreign_flags = _for_foreign_code(words)
    if "--use_fast_math" in words or "-use_fast_math" in words:
        options.fast_math = True
    if given.get("tl.disable_fast_math"):
        options.fast_math = False
    return options
