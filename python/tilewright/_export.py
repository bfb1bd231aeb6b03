"""`tw.build_library`: kernels for programs that have no Python."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tilewright import _native, _settings
from tilewright._kernel import JITKernel
from tilewright._tracebacks import entry_point
from tilewright.language._programs import PrimFunc

Program = PrimFunc | JITKernel


class LibraryFiles(NamedTuple):
    library: str
    header: str


def _checked(program: object) -> JITKernel:
    if isinstance(program, PrimFunc):
        return JITKernel(program)
    if isinstance(program, JITKernel):
        return program
    raise TypeError(
        f"a kernel to export is a T.prim_func or a compiled kernel, not {type(program).__name__}; "
        "for a tw.jit function, pass what its compile() returns"
    )


@entry_point
def build_library(
    path: str | os.PathLike[str],
    kernels: Program | Iterable[Program] | Mapping[str, Program],
    *,
    targets: str | Iterable[str] = (),
    static: bool = False,
) -> LibraryFiles:
    """Makes a library with a C header, which needs neither Python nor Tilewright.

    For the path `out/name`, the files are `out/name.h` and `out/libname.so` or `.a`. C knows a
    kernel as `name_` and then its key, or else its own name. Without `targets`, the library is for
    the one that runs here.
    """
    if isinstance(kernels, Mapping):
        named = [(name, _checked(program)) for name, program in kernels.items()]
    else:
        checked = map(_checked, kernels if isinstance(kernels, Iterable) else [kernels])
        named = [(kernel.prim_func._function.name, kernel) for kernel in checked]
    functions = [(name, kernel.prim_func._function, kernel._options) for name, kernel in named]
    wanted = [targets] if isinstance(targets, str) else list(targets)
    for text in (*wanted, *(name for name, _ in named)):
        if not isinstance(text, str):
            raise TypeError(f"a name or a target must be a string, not {type(text).__name__}")
    _settings.share_package_folders()
    return LibraryFiles(*_native.build_library(os.fspath(path), functions, wanted, bool(static)))
