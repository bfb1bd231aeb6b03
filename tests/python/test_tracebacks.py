import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from host_kernels import run_command

import tilewright as tw
import tilewright.language as T
from tilewright.language import _trace


@T.macro
def overrun():
    tile = T.alloc_shared(4, "int32")
    tile[9] = 0


@tw.jit
def eager(A, mistake):
    A: T.Tensor(4, "int32")
    with T.Kernel(1):
        mistake()


@tw.jit
def lazy(mistake):
    @T.prim_func
    def program(A: T.Tensor(4, "int32")):
        with T.Kernel(1):
            mistake()

    return program


def call_eager(mistake):
    eager(np.zeros(4, "int32"), mistake)


def call_lazy(mistake):
    lazy(mistake)


def frames(caught):
    """The names of the functions below the test. Python 3.10 keeps the frame that is called."""
    names = [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)[1:]]
    return [name for name in names if sys.version_info >= (3, 11) or name != "enter"]


def test_an_error_quotes_its_line_and_survives_pickling():
    with pytest.raises(tw.CompileError) as caught:
        call_eager(overrun)
    assert str(caught.value).endswith(f"\n{caught.value.lineno:5} | tile[9] = 0")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "kind", "name"),
    [(overrun, tw.CompileError, "overrun"), (lambda: {}["key"], KeyError, "<lambda>")],
)
def test_only_the_users_frames_are_left(mistake, kind, name):
    with pytest.raises(kind) as caught:
        call_eager(mistake)
    assert frames(caught) == ["call_eager", "eager", name]
    with pytest.raises(kind) as caught:
        call_lazy(mistake)
    assert frames(caught) == ["call_lazy", "lazy", "program", name]


def test_the_filter_can_be_turned_off(settings):
    settings(FILTER_STACKTRACE="off")
    with pytest.raises(tw.CompileError) as caught:
        call_eager(overrun)
    assert {"_call_slowly", "__setitem__", "overrun"} <= set(frames(caught))


def test_an_accident_of_ours_keeps_its_frames_and_says_whose_it_is(monkeypatch):
    monkeypatch.delattr(_trace, "Scope")
    with pytest.raises(NameError) as caught:
        call_eager(overrun)
    assert "tracing" in frames(caught)
    if sys.version_info >= (3, 11):
        (note,) = caught.value.__notes__
        assert "a bug in Tilewright" in note


def test_the_command_shows_only_the_programs_frames(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import tilelang.language as T\n@T.prim_func\ndef f():\n  T.alloc_var('f7')\n"
    )
    done = run_command("run", program)
    assert done.returncode == 1 and f"CompileError: {program}:4: " in done.stderr
    assert str(Path(tw.__file__).parent) not in done.stderr and "runpy" not in done.stderr
