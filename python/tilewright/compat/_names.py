"""TileLang's modules, and where each finds its names: "module:name", or "module:*" for all.

"module:name as other" renames. Of two entries with one name, the later counts.
"""

_HERE = "tilewright.compat"
_JIT = [
    *(f"tilewright:{name}" for name in ("jit", "compile", "par_compile", "JITKernel")),
    "tilewright._jit:JITImpl",
]
_TARGETS = ["tilewright.utils.target:determine_target"]
_HARDWARE = [f"{_HERE}._hardware:*", "tilewright.utils.device:*", "tilewright.utils.target:*"]
_CACHE = [f"{_HERE}._env:{name}" for name in ("enable_cache", "disable_cache", "is_cache_enabled")]
_LAYOUTS = [f"{_HERE}._layouts:*", "tilewright.language:Layout", "tilewright.language:Fragment"]
_TENSORS = ["tilewright.utils.tensor:*", f"{_HERE}._helpers:is_float8_dtype"]
_BENCH = ["tilewright.profiler:do_bench", f"{_HERE}._helpers:suppress_stdout_stderr"]
_TUNER = [
    "tilewright.autotuner:*",
    "tilewright.autotuner._decorator:Autotuned as AutoTuneImpl",
    "tilewright.autotuner._tuner:AutotuneResult",
]
_MMA = [
    f"{_HERE}._emitters:*",
    *(f"{_HERE}._layouts:{name}" for name in ("get_swizzle_layout", "make_mma_swizzle_layout")),
]
_FP8 = [f"{_HERE}._helpers:determine_fp8_type", f"{_HERE}._helpers:determine_torch_fp8_type"]
_LANGUAGE = [
    "tilewright.language:*",
    *(f"{_HERE}._{part}:*" for part in ("tvm", "script", "annotations", "launches", "schedulers")),
    f"{_HERE}._layouts:PartialFragment",
    f"{_HERE}._bodies:PrimFunc",
    f"{_HERE}._bodies:call_extern",
    *(
        f"{_HERE}._{part}:*"
        for part in ("language", "dtypes", "arithmetic", "threads", "memory", "blocks")
    ),
    *_MMA,
    f"{_HERE}._script:TensorOfAnyKind as Buffer",
]
_TIR = [
    *_LANGUAGE,
    f"{_HERE}._bodies:*",
    f"{_HERE}._tvm:const",
    f"{_HERE}._tvm:all_of as all",
    f"{_HERE}._tvm:any_of as any",
    f"{_HERE}._tvm:Div as div",
    f"{_HERE}._tvm:FloorDiv as indexdiv",
    f"{_HERE}._tvm:FloorMod as indexmod",
    "tilewright.language._buffers:Buffer",
    "tilewright.language._buffers:Slice as BufferRegion",
]

# TileLang spreads its language over these modules. Here each of them has all of it.
_PARTS = {
    "tilelang.language": """allocate annotations atomic builtin common copy_op customize eager
        eager.builder fill_op frame gemm_op kernel logical loop math_intrinsics meta proxy reduce_op
        scan_op symbolics tile_schedule tir tir.ir tir.op utils warp_specialize""",
    "tilelang.cuda.language": """atomic cluster copy_op gemm_op intrinsics kernel loop math pdl
        prefetch print random reduce_op tir warpgroup""",
}

MODULES: dict[str, list[str]] = {
    **{f"{whole}.{part}": _LANGUAGE for whole, parts in _PARTS.items() for part in parts.split()},
    "tilelang": [
        "tilewright:*",
        "tilewright.language:Fragment",
        "tilewright.language:Layout",
        "tilewright.profiler:Profiler",
        f"{_HERE}._helpers:__version__",
        f"{_HERE}._helpers:DataType",
        *_CACHE,
    ],
    **{f"tilelang.autotuner{part}": _TUNER for part in ("", ".capture", ".param", ".tuner")},
    "tilelang.backend.target": _TARGETS,
    "tilelang.cache": ["tilewright:compile as cached", *_CACHE],
    "tilelang.carver.arch.driver": _HARDWARE,
    "tilelang.carver.arch.driver.cuda_driver": _HARDWARE,
    "tilelang.contrib.nvcc": _HARDWARE,
    "tilelang.cpu.language": _LANGUAGE,
    "tilelang.cuda.debug": ["tilewright.language:device_assert"],
    **{
        f"tilelang.cuda.intrinsics{part}": _MMA
        for part in (
            "",
            ".layout",
            ".layout.mma_layout",
            ".layout.utils",
            ".macro.mma_macro_generator",
        )
    },
    "tilelang.cuda.intrinsics.sparse_layout": [f"{_HERE}._sparse:*"],
    "tilelang.cuda.language": _LANGUAGE,
    "tilelang.cuda.target": _HARDWARE,
    "tilelang.dtypes": [f"{_HERE}._dtypes:*"],
    "tilelang.engine": ["tilewright.language._params:KernelParam"],
    "tilelang.engine.param": ["tilewright.language._params:KernelParam"],
    "tilelang.env": [f"{_HERE}._env:*"],
    **{
        f"tilelang.intrinsics{part}": _MMA
        for part in ("", ".mma_layout", ".mma_macro_generator", ".utils")
    },
    "tilelang.jit": _JIT,
    "tilelang.jit.kernel": ["tilewright:JITKernel"],
    "tilelang.language": _LANGUAGE,
    "tilelang.language.dtypes": [f"{_HERE}._dtypes:*"],
    "tilelang.language.fp8": _FP8,
    **{
        f"tilelang.layout{part}": _LAYOUTS
        for part in ("", ".fragment", ".layout", ".partial_fragment", ".swizzle")
    },
    "tilelang.math": ["tilewright.math:*"],
    "tilelang.profiler": ["tilewright.profiler:*", *_TENSORS],
    "tilelang.profiler.bench": _BENCH,
    "tilelang.profiler.torch_bench": _BENCH,
    "tilelang.testing": [
        "tilewright.testing:*",
        "tilewright.utils.tensor:torch_assert_close",
        f"{_HERE}._testing:*",
    ],
    "tilelang.tileop.base": ["tilewright.language:GemmWarpPolicy"],
    "tilelang.transform": ["tilewright:PassConfigKey", f"{_HERE}._helpers:simplify_prim_func"],
    "tilelang.transform.pass_config": ["tilewright:PassConfigKey"],
    "tilelang.utils": [*_TENSORS, *_TARGETS, *_FP8, f"{_HERE}._operands:*"],
    "tilelang.utils.device": _HARDWARE,
    "tilelang.utils.language": [f"{_HERE}._operands:*"],
    "tilelang.utils.target": _HARDWARE,
    "tilelang.utils.tensor": _TENSORS,
    "tvm": [f"{_HERE}._helpers:DataType"],
    "tvm.ir": [f"{_HERE}._tvm:PrimExpr"],
    "tvm.target": ["tilewright._targets:Target"],
    "tvm.testing": [f"{_HERE}._testing:requires_package"],
    **{f"tvm.{tir}{part}": _TIR for tir in ("tir", "tirx") for part in ("", ".expr", ".op")},
    "tvm.tir.stmt_functor": [f"{_HERE}._bodies:ir_transform"],
    "tvm.tirx.stmt_functor": [f"{_HERE}._bodies:ir_transform"],
}
