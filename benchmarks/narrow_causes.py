"""Small kernels that are bound by memory if pointers, narrow floats and scans compile well.

Each takes tensors of static shape, with its output last. Random data will do for all but the table
of pointers, which `arguments` makes.
"""

import tilewright.language as T

ROWS, COLUMNS = 4096, 4096
TABLES = 4


def through_pointers():
    """Adds up tensors whose addresses are in a table, fetching one while it adds another."""
    rows, width = ROWS // 2, 2048

    @T.prim_func
    def add_up(table: T.Tensor((TABLES,), "int64"), out: T.Tensor((rows, COLUMNS), "bfloat16")):
        with T.Kernel(COLUMNS // width, rows, threads=128) as (bx, row):
            staged = T.alloc_shared((2, width), "bfloat16")
            total = T.alloc_fragment((width,), "float32")
            T.clear(total)
            first = T.make_tensor(table[0], (rows, COLUMNS), "bfloat16")
            T.async_copy(first[row, bx * width], staged[0, :])
            for k in T.serial(TABLES):
                if k + 1 < TABLES:
                    following = T.make_tensor(table[k + 1], (rows, COLUMNS), "bfloat16")
                    T.async_copy(following[row, bx * width], staged[(k + 1) % 2, :])
                    T.ptx_wait_group(1)
                else:
                    T.ptx_wait_group(0)
                for j in T.Parallel(width):
                    total[j] += staged[k % 2, j]
            T.copy(total, out[row, bx * width])

    return add_up


def arguments():
    """Those of `through_pointers`, and the tensors that must outlive them."""
    import torch

    *terms, out = torch.randn(TABLES + 1, ROWS // 2, COLUMNS, device="cuda", dtype=torch.bfloat16)
    return [torch.tensor([term.data_ptr() for term in terms], device="cuda"), out], terms


def quantize(source, result, largest, group=128):
    """Scales each group of a row to the range of a narrow float."""
    groups = 32

    @T.prim_func
    def scale(
        x: T.Tensor((ROWS * COLUMNS // group, group), source),
        out: T.Tensor((ROWS * COLUMNS // group, group), result),
    ):
        with T.Kernel(ROWS * COLUMNS // group // groups, threads=128) as bx:
            held = T.alloc_fragment((groups, group), source)
            peak = T.alloc_fragment((groups,), "float32")
            T.copy(x[bx * groups, 0], held)
            T.reduce_absmax(held, peak, dim=1)
            for i in T.Parallel(groups):
                peak[i] = largest / T.max(peak[i], 1e-4)
            for i, j in T.Parallel(groups, group):
                out[bx * groups + i, j] = T.float32(held[i, j]) * peak[i]

    return scale


def short_scans():
    length = 256

    @T.prim_func
    def running_sums(
        x: T.Tensor((ROWS * 8, length), "int32"), out: T.Tensor((ROWS * 8, length), "int32")
    ):
        with T.Kernel(ROWS * 8, threads=length) as row:
            line = T.alloc_shared((length,), "int32")
            T.copy(x[row, :], line)
            T.cumsum(line)
            T.copy(line, out[row, :])

    return running_sums


KERNELS = {
    "tensors at pointers": through_pointers,
    "stores of 4-bit floats": lambda: quantize("bfloat16", "float4_e2m1fn", 6.0),
    "bfloat16 to 8-bit floats": lambda: quantize("bfloat16", "float8_e4m3fn", 448.0),
    "8-bit floats both ways": lambda: quantize("float8_e5m2", "float8_e4m3fn", 448.0),
    "short scans": short_scans,
}
