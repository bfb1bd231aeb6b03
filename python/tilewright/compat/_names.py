"""TileLang's modules, and where each finds its names: "module:name", or "module:*" for all."""

_HERE = "tilewright.compat"
_JIT = ["tilewright:jit", "tilewright:compile", "tilewright:JITKernel", "tilewright._jit:JITImpl"]
_TARGETS = ["tilewright.utils.target:determine_target"]
_EXPRESSIONS = [
    f"{_HERE}._tvm:*",
    *(f"tilewright.language:{name}" for name in ("Cast", "Select", "if_then_else", "reinterpret")),
]
_MMA_LAYOUTS = [f"{_HERE}._layouts:make_mma_swizzle_layout"]
_FP8 = [f"{_HERE}._helpers:determine_fp8_type", f"{_HERE}._helpers:determine_torch_fp8_type"]
_LANGUAGE = [
    "tilewright.language:*",
    f"{_HERE}._language:*",
]

# TileLang spreads its language over these modules. Here each of them has all of it.
_PARTS = {
    "tilelang.language": """allocate annotations atomic builtin common copy_op customize eager
        eager.builder fill_op frame gemm_op kernel logical loop math_intrinsics meta proxy reduce_op
        scan_op symbolics tile_schedule tir tir.ir tir.op utils""",
    "tilelang.cuda.language": """atomic copy_op gemm_op intrinsics kernel loop math pdl prefetch
        print random reduce_op tir warpgroup""",
}

MODULES: dict[str, list[str]] = {
    **{f"{whole}.{part}": _LANGUAGE for whole, parts in _PARTS.items() for part in parts.split()},
    "tilelang": [
        "tilewright:*",
        "tilewright.profiler:Profiler",
        f"{_HERE}._helpers:__version__",
        f"{_HERE}._helpers:DataType",
    ],
    "tilelang.autotuner": ["tilewright.autotuner:*"],
    "tilelang.backend.target": _TARGETS,
    "tilelang.carver.arch.driver": ["tilewright.utils.device:get_num_sms"],
    "tilelang.contrib.nvcc": [
        "tilewright.utils.target:get_target_compute_version",
        "tilewright.utils.target:parse_compute_version",
    ],
    "tilelang.cpu.language": _LANGUAGE,
    "tilelang.cuda.intrinsics": _MMA_LAYOUTS,
    "tilelang.cuda.intrinsics.layout.mma_layout": _MMA_LAYOUTS,
    "tilelang.cuda.language": _LANGUAGE,
    "tilelang.dtypes": [f"{_HERE}._dtypes:*"],
    "tilelang.engine.param": ["tilewright._params:KernelParam"],
    "tilelang.env": [f"{_HERE}._env:*"],
    "tilelang.intrinsics": _MMA_LAYOUTS,
    "tilelang.jit": _JIT,
    "tilelang.jit.kernel": ["tilewright:JITKernel"],
    "tilelang.language": _LANGUAGE,
    "tilelang.language.dtypes": [f"{_HERE}._dtypes:*"],
    "tilelang.language.fp8": _FP8,
    "tilelang.layout": [
        f"{_HERE}._layouts:*",
        "tilewright.language:Layout",
        "tilewright.language:Fragment",
    ],
    "tilelang.math": ["tilewright.math:*"],
    "tilelang.profiler": ["tilewright.profiler:*"],
    "tilelang.profiler.bench": ["tilewright.profiler:do_bench"],
    "tilelang.testing": [
        "tilewright.testing:*",
        "tilewright.utils.tensor:torch_assert_close",
        f"{_HERE}._testing:*",
    ],
    "tilelang.tileop.base": ["tilewright.language:GemmWarpPolicy"],
    "tilelang.transform": ["tilewright:PassConfigKey", f"{_HERE}._helpers:simplify_prim_func"],
    "tilelang.transform.pass_config": ["tilewright:PassConfigKey"],
    "tilelang.utils": ["tilewright.utils.tensor:*", *_TARGETS, *_FP8],
    "tilelang.utils.device": ["tilewright.utils.device:get_current_device"],
    "tilelang.utils.target": _TARGETS,
    "tilelang.utils.tensor": ["tilewright.utils.tensor:*"],
    "tvm": [f"{_HERE}._helpers:DataType"],
    "tvm.ir": [f"{_HERE}._tvm:PrimExpr"],
    "tvm.testing": [f"{_HERE}._testing:requires_package"],
    "tvm.tir": _EXPRESSIONS,
    "tvm.tirx": _EXPRESSIONS,
}
