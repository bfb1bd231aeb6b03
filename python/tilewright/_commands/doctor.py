"""Check the GPU, the tools, the cache and the settings, and say how to mend what is missing."""

import argparse
import difflib
import os
import platform
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, no_type_check

import tilewright
import tilewright.language as T
from tilewright import _devices, _native, _settings
from tilewright._commands import cache


class Finding(NamedTuple):
    status: Literal["ok", "note", "FAULT"]  # A note stops nothing that this machine could do.
    text: str
    remedy: str = ""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if a setting is bad or the hardware cannot be used."


def execute(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    print(f"Tilewright {tilewright.__version__}, on Python {platform.python_version()}")
    _settings.share_package_folders()
    healthy = True
    for subject, examine in _EXAMINATIONS.items():
        for status, text, remedy in _findings(examine):
            lines = [*text.splitlines(), *([f"To mend: {remedy}"] if remedy else [])]
            print(f"{status:6} {subject:11}", f"\n{'':19}".join(lines), flush=True)
            healthy = healthy and status != "FAULT"
    return 0 if healthy else 1


def _findings(examine: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    """The compiler's own errors say how to mend them."""
    try:
        yield from examine()
    except (OSError, RuntimeError, ValueError) as error:
        yield Finding("FAULT", str(error))


def _environment() -> Iterator[Finding]:
    while True:
        try:
            _native.check_settings()
            break
        except ValueError as error:
            name = str(error).split()[0].rstrip(":")
            yield Finding("FAULT", str(error), f"correct or unset {name}; what follows ignores it")
            del os.environ[name]

    known = _native.variables()
    given = sorted(name for name in os.environ if name.startswith("TILEWRIGHT_"))
    for name in given:
        if name not in known:
            (closest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
            yield Finding("note", f"{name} is no setting", f"unset it, or write {closest}")
    settings = [f"{name}={os.environ[name]}" for name in given if name in known]
    yield Finding("ok", "\n".join(settings) or "all are at their defaults")


def _driver() -> Iterator[Finding]:
    try:
        major, minor = divmod(_native.driver_version() // 10, 100)
    except RuntimeError as error:
        yield Finding(
            "note",
            str(error).partition("; ")[2],
            "if this machine has an NVIDIA GPU, install its driver and see that `nvidia-smi` "
            "works, that CUDA_VISIBLE_DEVICES hides nothing, and that a container has --gpus",
        )
    else:
        yield Finding("ok", f"for CUDA {major}.{minor}")


def _gpus() -> Iterator[Finding]:
    if not _native.has_gpu():
        usual = _native.resolve_target("cuda")
        yield Finding("note", f"none; 'cpu' and 'sim' need none, and 'cuda' means '{usual}'")
        return
    for ordinal in range(_native.gpu_count()):
        yield Finding("ok", f"cuda:{ordinal} is {_devices.describe(f'cuda:{ordinal}')}")


def _nvrtc() -> Iterator[Finding]:
    try:
        path, version = _native.describe_nvrtc()
    except RuntimeError as error:
        yield Finding("FAULT" if _native.has_gpu() else "note", str(error))
        return
    yield Finding("ok", f"{version}, at {path}")
    if _native.has_gpu() and int(version.split(".")[0]) > _native.driver_version() // 1000:
        yield Finding(
            "FAULT",
            "it is of a later major version than the driver, which cannot run its code",
            "update the driver, or run `pip install nvidia-cuda-nvrtc-cu12`",
        )
    else:
        yield _trial(
            "cuda", _native.has_gpu(), "install NVRTC again, or name another with CUDA_HOME"
        )


def _hip() -> Iterator[Finding]:
    has_gpu = os.path.exists("/dev/kfd")
    if has_gpu or os.environ.get("ROCM_PATH"):
        yield _trial("hip", has_gpu, "install ROCm, and name its folder in ROCM_PATH")


def _c_compiler() -> Iterator[Finding]:
    path, version = _native.describe_c_compiler()
    yield Finding("ok", f"{version}, at {path}")
    yield _trial("cpu", True, "install gcc or clang with the C library's files, and name it in CC")


def _cache() -> Iterator[Finding]:
    if not _native.settings().file_caching:
        remedy = "unset TILEWRIGHT_DISABLE_FILE_CACHING"
        yield Finding("note", "it is off, so each process compiles anew", remedy)
    elif obstacle := _native.cache_obstacle():
        remedy = "point TILEWRIGHT_CACHE_DIR at a folder with room that only you can write"
        yield Finding("note", f"nothing can be kept: {obstacle}", remedy)
    else:
        yield Finding("ok", cache.summary())


@no_type_check
def _double(A: T.Tensor(64, "int32")) -> None:
    with T.Kernel(1):
        for i in T.Parallel(64):
            A[i] = A[i] * 2


def _trial(target: str, runs: bool, remedy: str) -> Finding:
    """Puts a small kernel through the tools themselves, past the cache."""
    import numpy

    before = dict(os.environ)
    os.environ.update(TILEWRIGHT_DISABLE_FILE_CACHING="1", TILEWRIGHT_DRYRUN="0")
    try:
        kernel = tilewright.compile(T.prim_func(_double), target=target)
        subject = f"a kernel for '{_native.resolve_target(target)}'"
        if not runs:
            return Finding("ok", f"{subject} compiles")
        values = numpy.arange(64, dtype="int32")
        kernel(values)
    except RuntimeError as error:
        complaint = str(error).partition("If `tilewright doctor`")[0].strip()
        return Finding("FAULT", complaint, remedy)
    finally:
        os.environ.clear()
        os.environ.update(before)
    if values.tolist() != list(range(0, 128, 2)):
        return Finding("FAULT", f"{subject} gives wrong results")
    return Finding("ok", f"{subject} compiles and runs")


_EXAMINATIONS = {
    "Settings": _environment,
    "Driver": _driver,
    "GPU": _gpus,
    "NVRTC": _nvrtc,
    "HIP": _hip,
    "C compiler": _c_compiler,
    "Cache": _cache,
}
