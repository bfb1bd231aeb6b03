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
    TL_DISABLE_DATA_RACE_CHECK = "tl.disable_data_race_check"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"

    ARITH_Z3_RLIMIT = "arith.z3_rlimit"
    CUDA_KERNELS_OUTPUT_DIR = "cuda.kernels_output_dir"
    TIR_ADD_LOWER_PASS = "tirx.add_lower_pass"
    TIR_DISABLE_CSE = "tirx.disable_cse_tir"
    TIR_DISABLE_STORAGE_REWRITE = "tirx.disable_storage_rewrite"
    TIR_DISABLE_VECTORIZE = "tirx.disable_vectorize"
    TIR_ENABLE_DEBUG = "tirx.enable_debug"
    TIR_ENABLE_EQUIV_TERMS_IN_CSE = "tir.enable_equiv_terms_in_cse_tir"
    TIR_MERGE_STATIC_SMEM = "tirx.merge_static_smem"
    TIR_NOALIAS = "tirx.noalias"
    TIR_SIMPLIFY = "tirx.Simplify"
    TIR_USE_ASYNC_COPY = "tirx.use_async_copy"
    TL_AST_PRINT_ENABLE = "tl.ast_print_enable"
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_CPU_PARALLEL = "tl.cpu_parallel"
    TL_CPU_PARALLEL_MIN_TRIP = "tl.cpu_parallel_min_trip"
    TL_CUDA_COMPILER = "tl.cuda_compiler"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TL_DISABLE_BUFFER_INIT_CHECK = "tl.disable_buffer_init_check"
    TL_DISABLE_LOOP_UNSWITCHING = "tl.disable_loop_unswitching"
    TL_DISABLE_OUT_OF_BOUND_WARNING = "tl.disable_out_of_bound_warning"
    TL_DISABLE_PRELOWER_SEMANTIC_CHECK = "tl.disable_prelower_semantic_check"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_DISABLE_SHARED_MEMORY_REUSE = "tl.disable_shared_memory_reuse"
    TL_DISABLE_SHUFFLE_ELECT = "tl.disable_shuffle_elect"
    TL_DISABLE_VECTORIZE_256 = "tl.disable_vectorize_256"
    TL_DUMP_IR_DIR = "tl.dump_ir_path"
    TL_EMIT_LINE_DIRECTIVES = "tl.emit_line_directives"
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE = "tl.enable_aggressive_shared_memory_merge"
    TL_ENABLE_ASYNC_COPY = "tl.enable_async_copy"
    TL_ENABLE_AUTO_SCHEDULE = "tl.enable_auto_schedule"
    TL_ENABLE_AUTO_WARP_SPECIALIZATION = "tl.enable_auto_warp_specialization"
    TL_ENABLE_DUMP_IR = "tl.enable_dump_ir"
    TL_ENABLE_FP32X2_REDUCTION = "tl.enable_fp32x2_reduction"
    TL_ENABLE_LOWER_LDGSTG = "tl.enable_lower_ldgstg"
    TL_ENABLE_LOWER_LDGSTG_PREDICATED = "tl.enable_lower_ldgstg_predicated"
    TL_ENABLE_PTXAS_VERBOSE_OUTPUT = "tl.enable_ptxas_verbose_output"
    TL_ENABLE_REDUCER_PLAN_VERBOSE = "tl.enable_reducer_plan_verbose"
    TL_ENABLE_VECTORIZE_PLANNER_VERBOSE = "tl.enable_vectorize_planner_verbose"
    TL_FORCE_LET_INLINE = "tl.force_let_inline"
    TL_IF_STMT_BINDING_INLINE_REPLAYABLE_BINDS = "tl.if_stmt_binding_inline_replayable_binds"
    TL_LAYOUT_COST_MODEL = "tl.layout_cost_model"
    TL_LAYOUT_VISUALIZATION_ENABLE = "tl.layout_visualization_enable"
    TL_LAYOUT_VISUALIZATION_FORMATS = "tl.layout_visualization_formats"
    TL_LOOP_UNSWITCHING_ALLOW_NON_TRIVIAL_ELSE = "tl.loop_unswitching_allow_non_trivial_else"
    TL_PASS_PROFILE = "tl.pass_profile"
    TL_PASS_PROFILE_THRESHOLD_MS = "tl.pass_profile_threshold_ms"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"
    TL_REDUCER_FORCE_BASELINE = "tl.reducer_force_baseline"
    TL_SIMPLIFY = "tl.Simplify"
    TL_SIMPLIFY_APPLY_CONSTRAINTS_TO_BOOLEAN_BRANCHES = "apply_constraints_to_boolean_branches"
    TL_SIMPLIFY_CONVERT_BOOLEAN_TO_AND_OF_ORS = "convert_boolean_to_and_of_ors"
    TL_SIMPLIFY_ENABLE_LET_INLINE = "enable_simplify_let_inline"
    TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_PROVE_CONDITIONAL = "propagate_knowns_to_prove_conditional"
    TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_SIMPLIFY_EXPRESSIONS = (
        "propagate_knowns_to_simplify_expressions"
    )
    TL_SIMPLIFY_TRANSITIVELY_PROVE_INEQUALITIES = "transitively_prove_inequalities"
    TL_STORAGE_REWRITE_DETECT_INPLACE = "tl.storage_rewrite_detect_inplace"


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
    "tw.disable_widening": ("widening", False),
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
        elif not str(key).startswith(("tl.", "tir.", "tirx.", "arith.", "cuda.")):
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
