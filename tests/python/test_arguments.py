import os
import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from host_kernels import Foreign, run_python, scale, through_scratch

import tilewright as tw
import tilewright.language as T


def grid(rows=3, columns=8, dtype="float32"):
    return np.arange(rows * columns).astype(dtype).reshape(rows, columns)


def read_only(array):
    array.flags.writeable = False
    return array


ODD_ADDRESS = np.zeros(97, "uint8")[1:].view("float32").reshape(3, 8)
HUGE = np.broadcast_to(np.float32(0), (2**31, 8))


@pytest.mark.parametrize(
    ("arguments", "kind", "text"),
    [
        ((grid(), 2), TypeError, "scale takes 3 arguments (A, gain, B), but got 2"),
        (([1.0], 2, grid()), TypeError, "'A' must be a tensor, not list"),
        ((None, 2, grid()), TypeError, "'A' is None, but the kernel uses it"),
        ((grid(dtype="int32"), 2, grid()), TypeError, "'A' must have dtype float32, not int32"),
        ((grid(dtype=">f4"), 2, grid()), TypeError, "'A' must have dtype float32, not >f4"),
        ((grid()[0], 2, grid()), ValueError, "'A' must have rank 2, but its shape is (8)"),
        ((grid(), 2, grid(4)), ValueError, "'B' must have shape (m, n) = (3, 8), not (4, 8)"),
        ((grid(8, 3).T, 2, grid()), ValueError, "= (8, 1), not (1, 3)"),
        ((grid()[::-1], 2, grid()), ValueError, "'A' has a negative stride on axis 0"),
        ((grid(), 2, read_only(grid())), ValueError, "'B' is read-only, but the kernel writes"),
        ((ODD_ADDRESS, 2, grid()), ValueError, "'A' is not aligned to the size of a float32"),
        ((HUGE, 2, grid()), ValueError, "'A' makes 'm' 2147483648, which does not fit int32"),
        ((grid(), 2.5, grid()), TypeError, "'gain' must be an integer, not float"),
        ((grid(), 2**31, grid()), ValueError, "'gain' is 2147483648, which does not fit int32"),
        ((grid(), 2, Foreign(grid(), True)), ValueError, "'B' is on cuda:0, but the target is"),
    ],
)
def test_a_bad_argument_is_named(arguments, kind, text):
    with pytest.raises(kind, match=re.escape(text)):
        tw.compile(scale(), target="sim")(*arguments)


def test_tensors_must_share_a_device():
    with pytest.raises(ValueError, match="'B' is on cuda:0, but 'A' is on the CPU"):
        tw.compile(scale())(grid(), 2, Foreign(grid(), True))


@pytest.mark.parametrize("dtype", ["float32", "int8", ml_dtypes.bfloat16])
def test_views_of_any_alignment_and_width(target, dtype):
    kernel = tw.compile(scale(dtype), out_idx=-1, target=target)
    for offset, rows, columns in [(0, 2, 16), (1, 2, 16), (0, 3, 7), (0, 0, 4), (0, 2, 0)]:
        a = read_only(np.arange(offset + rows * columns).astype(dtype)[offset:])
        result = kernel(a.reshape(rows, columns), -2)
        assert result.dtype == dtype
        np.testing.assert_array_equal(result.astype(int), a.astype(int).reshape(rows, columns) * -2)


def test_in_place_and_through_dlpack():
    a = grid()
    assert tw.compile(scale())(Foreign(a), 3, Foreign(a)) == []
    np.testing.assert_array_equal(a, grid() * 3)


def test_only_the_width_chooses_a_variant(monkeypatch, capfd):
    monkeypatch.setenv("TILEWRIGHT_PRINT_IR", "1")
    kernel = tw.compile(scale(), out_idx=2, target="sim")
    counts = []
    for shape in [(3, 8), (5, 12), (5, 13), (2, 7)]:
        kernel(grid(*shape), 1)
        counts.append(capfd.readouterr().err.count("== lowered =="))
    assert counts == [1, 0, 1, 0]


def test_dynamic_strides_linear_sizes_and_unused_tensors(target):
    n, step = T.dynamic("n step")

    @T.prim_func
    def differences(
        A: T.StridedTensor((n + 1,), (step,)), Unused: T.Tensor(n), bias: T.float16, B: T.Tensor(n)
    ):
        with T.Kernel(1):
            for i in T.Parallel(n):
                B[i] = A[i + 1] - A[i] + bias

    kernel = tw.compile(differences, out_idx=[3], target=target)
    squares = np.arange(40, dtype="float32") ** 2
    for view in (squares, squares[::3], squares[:1]):
        np.testing.assert_array_equal(kernel(view, None, 0.5), np.diff(view) + 0.5)
    with pytest.raises(ValueError, match=re.escape("'A' must have shape ((n + 1)) = (1), not (0)")):
        kernel(squares[:0], None, 0.5)


def test_host_loops_branches_and_scratch(target):
    a = np.arange(8, dtype="int32")
    tw.compile(through_scratch(8), target=target)(a, 4)
    np.testing.assert_array_equal(a, np.arange(8)[::-1] + 5)


def test_torch_tensors_give_torch_outputs():
    torch = pytest.importorskip("torch")
    kernel = tw.compile(scale("bfloat16"), out_idx=-1)
    a = torch.nn.Parameter(torch.arange(32, dtype=torch.bfloat16).reshape(4, 8))
    assert torch.equal(kernel(a, 2), a * 2)
    assert torch.equal(kernel(a[1:], 2), a[1:] * 2)
    with pytest.raises(ValueError, match="'A' must have strides"):
        kernel(a.T, 2)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", [(3, 8), (1, 8), (0, 8), (3, 0)])
def test_a_torch_output_is_as_torch_would_make_it(shape, device):
    torch = pytest.importorskip("torch")
    kernel, a = tw.compile(scale(), out_idx=-1), torch.randn(shape, device=device)
    made, usual = kernel(a, 2), torch.empty(shape, device=device)
    assert torch.equal(made, a * 2)
    assert (made.device, made.stride()) == (usual.device, usual.stride())
    assert made.untyped_storage().resizable() and not made.is_inference()
    with torch.inference_mode():
        assert kernel(a, 2).is_inference()


@pytest.mark.parametrize("change", ["del guards._empty_strided_cuda", "guards.{} = lambda: None"])
def test_outputs_do_without_the_private_functions_of_torch(change):
    pytest.importorskip("torch")
    code = f"""
        import torch
        guards = torch._C._dynamo.guards
        {change.format("_empty_strided_cpu")}
        print(tw.compile(scale(), out_idx=-1)(torch.arange(4.0).reshape(2, 2), 2).tolist())
    """
    assert run_python(code) == ["[[0.0, 2.0], [4.0, 6.0]]"]


def test_threads_share_a_kernel():
    kernel = tw.compile(scale(), out_idx=-1)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: kernel(grid(9, n), n), range(1, 65)))
    for n, result in enumerate(results, 1):
        np.testing.assert_array_equal(result, grid(9, n) * n)


def test_a_forked_child_has_its_own_pool():
    code = """
        import os
        kernel, a = tw.compile(scale(), out_idx=-1), np.ones((64, 8), "float32")
        kernel(a, 1)
        if os.fork() == 0:
            print(kernel(a, 2).sum(), len(os.listdir("/proc/self/task")))
            os._exit(0)
        os.wait()
    """
    assert run_python(code, TILEWRIGHT_NUM_THREADS="3") == ["1024.0 3"]


def test_importing_loads_neither_torch_nor_cuda():
    code = "import sys; print('torch' in sys.modules, 'cuda' in open('/proc/self/maps').read())"
    assert run_python(code) == ["False False"]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"target": "tpu"}, "unknown target 'tpu'"),
        ({"target": "sim -arch=sm_1"}, "unknown GPU architecture 'sm_1'"),
        ({"out_idx": 3}, "only 3 parameters"),
        ({"out_idx": 1}, "1, which is not a tensor"),
        ({"out_idx": [2, -1]}, "parameter 2 twice"),
        ({"pass_configs": {"tw.fast": True}}, "unknown key 'tw.fast'"),
    ],
)
def test_a_bad_option_is_named(options, text):
    with pytest.raises(ValueError, match=text):
        tw.compile(scale(), **options)


@pytest.mark.parametrize("name", ["TARGET", "NUM_THREADS", "PRINT_IR", "DISABLE_FILE_CACHING"])
def test_a_bad_setting_is_named(monkeypatch, name):
    monkeypatch.setitem(os.environ, f"TILEWRIGHT_{name}", "maybe")
    with pytest.raises(ValueError, match=f"TILEWRIGHT_{name}.*'maybe'"):
        tw.compile(scale())
