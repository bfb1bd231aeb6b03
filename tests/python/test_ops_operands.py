"""What the operations refuse, and what they make of empty tensors."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tilewright import ops


def f(*shape):
    return np.ones(shape, np.float32)


def i(*shape):
    return np.zeros(shape, np.int32)


def decode(q=(2, 4, 8), cache=(3, 2, 4, 8), table=(2, 1), lengths=2):
    return ops.paged_attention(f(*q), f(*cache), f(*cache), i(*table), i(lengths))


SQUARE = f(4, 4)
REFUSED = {
    "'x' must be a tensor, not list": lambda: ops.softmax([1.0]),
    "'x' has dtype float64, but must be float16": lambda: ops.softmax(np.ones(3)),
    "'x' has shape (), but must have an axis": lambda: ops.rms_norm(f()),
    "'bias' has shape (3,), but must have (4)": lambda: ops.layer_norm(f(2, 4), None, f(3)),
    "'out' has shape (4, 2), but must have (2, 4)": lambda: ops.softmax(f(2, 4), out=f(4, 2)),
    "and the last must be 1": lambda: ops.softmax(f(2, 4), out=f(4, 2).T),
    "rows must be evenly spaced": lambda: ops.softmax(f(2, 2, 4), out=f(2, 3, 4)[:, :2]),
    "'out' overlaps 'x' without being it": lambda: ops.softmax(SQUARE[1:], out=SQUARE[:-1]),
    "'out' overlaps 'up' without being it": lambda: ops.swiglu(f(4, 4), SQUARE.T, out=SQUARE),
    "'out' overlaps 'weight'": lambda: ops.rms_norm(f(4, 4), SQUARE[0], out=SQUARE),
    "'up' has shape (2, 3)": lambda: ops.swiglu(f(2, 4), f(2, 3)),
    "its rows must have two halves": lambda: ops.swiglu(f(2, 5)),
    "unknown activation 'tanh'": lambda: ops.gated_activation(f(2, 4), activation="tanh"),
    "'residual' has shape (4,)": lambda: ops.add_rms_norm(f(2, 4), f(4)),
    "'residual' must be a tensor": lambda: ops.add_layer_norm(f(2, 4), None),
    "'eps' must be a number, not None": lambda: ops.rms_norm(f(2, 4), eps=None),
    "'weight' has shape (5, 3)": lambda: ops.linear_cross_entropy(f(2, 4), f(5, 3), i(2)),
    "'target' has dtype float32": lambda: ops.cross_entropy(f(2, 4), f(2)),
    "'reduction' is 'max'": lambda: ops.cross_entropy(f(2, 4), i(2), reduction="max"),
    "'cos' has 5 columns": lambda: ops.rotary_embedding(f(1, 1, 2, 8), f(2, 5), f(2, 5)),
    "'x' has 3 positions": lambda: ops.rotary_embedding(f(1, 1, 3, 8), f(2, 4), f(2, 4)),
    "no multiple of the caches' 2": lambda: decode(q=(2, 3, 8)),
    "a page must hold a token": lambda: decode(cache=(3, 2, 0, 8)),
    "'lengths' has shape (3,)": lambda: decode(lengths=3),
    "'value_size' is 512": lambda: ops.mla_decode(f(1, 2, 8), f(1, 4, 8), i(1, 1), i(1), scale=1),
    "'offsets' has shape (3,)": lambda: ops.grouped_matmul(f(2, 4), f(2, 5, 4), i(3)),
    "'out' overlaps 'x', which": lambda: ops.grouped_matmul(SQUARE, f(2, 4, 4), i(2), out=SQUARE),
    "'stride' is 0": lambda: ops.conv2d(f(1, 4, 4, 2), f(3, 1, 1, 2), stride=0),
    "fit in the padded 4 x 4 image": lambda: ops.conv2d(f(1, 4, 4, 2), f(3, 5, 1, 2)),
    "unknown activation 'elu'": lambda: ops.conv2d(f(1, 4, 4, 2), f(3, 1, 1, 2), activation="elu"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusal(message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        REFUSED[message]()


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (2, 0, 5)])
def test_empty_rows(shape):
    x = f(*shape)
    for result in ops.softmax(x), ops.rms_norm(x), ops.layer_norm(x), ops.swiglu(x, x):
        assert result.shape == shape


def test_other_empty_tensors(target, settings):
    settings(TARGET=target)
    assert ops.cross_entropy(f(0, 5), i(0), reduction="sum") == 0
    assert ops.linear_cross_entropy(f(0, 4), f(5, 4), i(0), reduction="sum") == 0
    assert ops.rotary_embedding(f(2, 3, 0, 8), f(0, 4), f(0, 4)).shape == (2, 3, 0, 8)
    assert decode(q=(0, 4, 8), table=(0, 1), lengths=0).shape == (0, 4, 8)
    assert ops.conv2d(f(0, 4, 4, 2), f(3, 2, 2, 2)).shape == (0, 3, 3, 3)
    np.testing.assert_array_equal(decode(cache=(0, 2, 4, 8), table=(2, 0)), np.zeros((2, 4, 8)))
    np.testing.assert_array_equal(
        ops.grouped_matmul(f(2, 0), f(1, 5, 0), i(1) + 2), np.zeros((2, 5))
    )
    np.testing.assert_array_equal(ops.grouped_matmul(f(2, 4), f(0, 5, 4), i(0)), np.zeros((2, 5)))


def test_torch_is_not_imported():
    program = "import sys, tilewright.ops; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
