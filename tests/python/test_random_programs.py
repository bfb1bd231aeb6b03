"""Random programs against their serial meaning. TILEWRIGHT_TEST_SEEDS=0:1000 tries more of them."""

import itertools
import os
import runpy
import textwrap

import numpy as np
import pytest
import serial
from random_programs import BLOCKS, INPUT_SHAPE, Program

import tilewright as tw

SEEDS = range(*map(int, os.environ.get("TILEWRIGHT_TEST_SEEDS", "0:60").split(":")))
UNWRITTEN = -7777.0

MODULE = """
import tilewright.language as T

@T.prim_func
def program(X: T.Tensor({input_shape}, T.{dtype}), Y: T.Tensor({output_shape}, T.float32)):
    with T.Kernel(*{blocks}, threads={threads}) as (bx, by):
{kernel}

def block(T, X, Y, bx, by):
{block}
"""


def load(program, folder):
    path = folder / "program.py"
    path.write_text(
        MODULE.format(
            input_shape=INPUT_SHAPE,
            output_shape=program.output_shape,
            dtype=program.dtype,
            blocks=BLOCKS,
            threads=program.threads,
            kernel=textwrap.indent(program.body(), " " * 8),
            block=textwrap.indent(program.body(), " " * 4),
        )
    )
    return runpy.run_path(str(path))


@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_keeps_its_serial_meaning(seed, target, tmp_path):
    program = Program(seed)
    module = load(program, tmp_path)
    values = np.random.default_rng(seed).integers(-3, 4, INPUT_SHAPE)
    x = values.astype(getattr(serial, program.dtype))
    expected, y = np.full((2, *program.output_shape), UNWRITTEN, np.float32)
    for bx, by in itertools.product(*map(range, BLOCKS)):
        module["block"](serial, serial.Tensor(x), serial.Tensor(expected), bx, by)

    try:
        tw.compile(module["program"], target=target)(x, y)
    except tw.CompileError as error:
        if "even with one stage" not in str(error):
            raise
        pytest.skip("its shared tiles do not fit")
    np.testing.assert_array_equal(y, expected, err_msg=program.body())
