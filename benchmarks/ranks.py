"""Times communication beside its peers: NCCL and a plain product on GPUs, and MPI on CPUs.

    torchrun --nproc-per-node 8 benchmarks/ranks.py cuda
    mpirun -n 2 python benchmarks/ranks.py cpu
    python benchmarks/ranks.py compiling

A speed is the peer's time over ours, as rank 0 sees it.
"""

import argparse
import ctypes
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from timing import (
    Comparison,
    Run,
    Timer,
    check,
    check_equal,
    compare,
    cpu_timer,
    gpu_timer,
    summary,
)

import tilewright as tw
import tilewright.language as T
from tilewright import comm, ops

Rows = Iterator[tuple[str, Comparison]]
PRODUCTS = (4096, 4096, 4096), (8192, 8192, 8192), (8192, 3584, 8192), (8192, 8192, 3584)


def together(timer: Timer) -> Timer:
    def time_together(run: Run) -> float:
        comm.barrier()
        return timer(run)

    return time_together


def on_cpus(rounds: int) -> Rows:
    comm.init("cpu")
    mpi = ctypes.CDLL("libmpi.so.40")
    handles = [
        ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}"))
        for name in ("float", "op_sum", "comm_world")
    ]
    for kib in 64, 1024, 65536:
        x = np.random.default_rng(comm.rank()).integers(-99, 99, kib * 256).astype("float32")
        y, right = np.full_like(x, np.nan), np.empty_like(x)
        addresses = [ctypes.c_void_p(array.ctypes.data) for array in (x, right)]
        peer = partial(mpi.MPI_Allreduce, *addresses, x.size, *handles)
        ours = partial(comm.all_reduce, x, out=y)
        peer()
        check_equal(ours(), right)
        yield (
            f"all_reduce of {kib} KiB, over MPI",
            compare(ours, peer, together(cpu_timer()), rounds),
        )


def collectives_on_gpus(rounds: int) -> Rows:
    import torch
    import torch.distributed as nccl

    for kib in 64, 1024, 65536:
        x = torch.randint(-99, 99, (kib * 256,), device="cuda").float()
        y, right = torch.full_like(x, torch.nan), x.clone()
        nccl.all_reduce(right)
        ours, peer = partial(comm.all_reduce, x, out=y), partial(nccl.all_reduce, right)
        check_equal(ours(), right)
        yield (
            f"all_reduce of {kib} KiB, over NCCL",
            compare(ours, peer, together(gpu_timer()), rounds),
        )


def products_on_gpus(M: int, N: int, K: int, rounds: int) -> Rows:
    """Each rank multiplies M by N by K."""
    import torch
    import torch.distributed as nccl

    rows, timer = M // comm.size(), together(gpu_timer())
    x, weight, y, share = (
        torch.randn(shape, device="cuda", dtype=torch.bfloat16)
        for shape in ((M, K), (N, K), (M, N), (rows, N))
    )
    own = x[:rows].clone()

    def gather_first() -> Any:
        nccl.all_gather_into_tensor(x, own)
        return torch.matmul(x, weight.T, out=y)

    def scatter_last() -> Any:
        nccl.reduce_scatter_tensor(share, torch.matmul(x, weight.T, out=y))
        return share

    plain = partial(ops.matmul, x, weight.T, out=y)
    for fused, first, result, apart in (
        (comm.GatherMatmul(rows, K, "bfloat16"), own, y, gather_first),
        (comm.MatmulScatter(rows, N, "bfloat16"), x, share, scatter_last),
    ):
        ours = partial(fused, first, weight, out=torch.full_like(result, torch.nan))
        check(ours().float(), apart().float(), 1e-2)
        label = f"{type(fused).__name__} {M} x {N} x {K}"
        yield f"{label}, over matmul alone", compare(ours, plain, timer, rounds)
        yield f"{label}, over NCCL and cuBLAS", compare(ours, apart, timer, rounds)


def on_gpus(rounds: int) -> Rows:
    import torch.distributed

    comm.init("cuda")
    torch.distributed.init_process_group("nccl")
    if comm.size() > 1:
        yield from collectives_on_gpus(rounds)
    for shape in PRODUCTS:
        yield from products_on_gpus(*shape, rounds)
    torch.distributed.destroy_process_group()


def layer(depth: int, communicates: bool) -> Any:
    """A product whose tiles go to the next rank, or stay."""

    @T.prim_func
    def product(
        A: T.Tensor((1024, depth), T.bfloat16),
        B: T.Tensor((1024, depth), T.bfloat16),
        C: T.Tensor((1024, 1024), T.bfloat16),
        Flags: T.Tensor((8, 8), T.int64),
    ) -> None:
        with T.Kernel(8, 8, threads=256) as (i, j):
            a, b = (T.alloc_shared((128, 64), T.bfloat16) for _ in range(2))
            c = T.alloc_fragment((128, 128), T.float32)
            T.clear(c)
            for k in T.Pipelined(depth // 64, num_stages=3):
                T.copy(A[i * 128, k * 64], a)
                T.copy(B[j * 128, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            if communicates:
                peer = (T.comm.rank() + 1) % T.comm.size()
                T.comm.put_signal(c, C[i * 128, j * 128], Flags[i, j], 1, peer)
                T.comm.wait(Flags[i, j], 1)
            else:
                T.copy(c, C[i * 128, j * 128])

    return product


def compiling(rounds: int) -> Rows:
    """Each kernel is new to the cache. This needs NVSHMEM, but no GPU."""
    depths = iter(range(1024, 1 << 20, 64))

    def build(communicates: bool) -> None:
        tw.compile(layer(next(depths), communicates), target="cuda -arch=sm_90a")

    def timer(run: Run) -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as os.environ["TILEWRIGHT_CACHE_DIR"]:
        for form, os.environ["TILEWRIGHT_COMM_FORCE_LIBRARY"] in ("mapped", "0"), ("linked", "1"):
            build(True)
            builds = partial(build, True), partial(build, False)
            yield f"Compiling a {form} product, over a plain one", compare(*builds, timer, rounds)


TABLES: dict[str, Callable[[int], Rows]] = {"cpu": on_cpus, "cuda": on_gpus, "compiling": compiling}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--quick", action="store_true", help="two rounds instead of seven")
    options = parser.parse_args()
    for label, comparison in TABLES[options.table](2 if options.quick else 7):
        ours, peer = (1e6 * seconds for seconds in comparison.seconds)
        if options.table == "compiling" or comm.rank() == 0:
            speed = summary(comparison.speedups)
            print(f"{label:56}{speed:22}{ours:10.1f} against {peer:.1f} us", flush=True)


if __name__ == "__main__":
    main()
