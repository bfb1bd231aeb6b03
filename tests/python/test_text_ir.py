"""The IR as text: whatever is printed is read back as the same program."""

import re
import textwrap

import numpy as np
import pytest
from fuzz import compare as comparison
from fuzz import threads
from fuzz.generate import generate
from gemms import gemm

import tilewright as tw
import tilewright.language as T
from tilewright import _native
from tilewright.language._programs import PrimFunc


def reprinted(text, is_flat=False):
    if re.search("^function ", text, re.MULTILINE):
        return _native.exact_text(_native.parse_function(text, "case.tir"))
    return _native.reprint_statement(text, "case.tir", is_flat)


def reread(program):
    function = _native.parse_function(_native.exact_text(program._function), "case.tir")
    return PrimFunc._made_of(function, program._is_tensor, program._outputs)


@pytest.fixture
def check_every_pass(settings, tmp_path):
    """Of what has been compiled since the test began."""
    settings(KEEP_IR=tmp_path / "kept")

    def check():
        paths = sorted(
            tmp_path.glob("kept/*/*.ir"), key=lambda p: (p.parent, int(p.stem.split("-")[0]))
        )
        assert len(paths) > 3
        is_flat = False
        for path in paths:
            is_flat = path.stem.endswith("flatten") or (
                is_flat and not path.stem.endswith(("input", "launch"))
            )
            assert reprinted(path.read_text(), is_flat) == path.read_text(), path.name

    return check


@pytest.mark.parametrize("seed", [*range(24), 89, 104, 239, 275, 371, "threads"])
@pytest.mark.parametrize("where", ["sim80", "sim90", "cpu"])
def test_a_random_program_is_read_back(check_every_pass, monkeypatch, seed, where):
    """What runs is the parsed program, so a field that the text has lost would show."""
    source = threads.generate(range(32)) if seed == "threads" else generate(seed).source
    trace = comparison._trace
    monkeypatch.setattr(comparison, "_trace", lambda source: reread(trace(source)))
    outcome = comparison.compare(source, where, 0)
    assert outcome.failure is None, outcome.detail
    assert str(reread(trace(source))) == str(trace(source))
    check_every_pass()


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "gfx942"])
def test_a_parsed_gemm_gives_the_same_source(check_every_pass, arch):
    program = gemm((4096, 4096, 512), (128, 128, 64))
    first, second = (tw.compile(p, target=f"sim -arch={arch}") for p in (program, reread(program)))
    assert first.get_kernel_source() == second.get_kernel_source()
    check_every_pass()


@pytest.mark.parametrize("mapped", [False, True])
def test_a_program_that_communicates_is_read_back(check_every_pass, mapped):
    @T.prim_func
    def pass_on(X: T.Tensor((8,), T.int32), Y: T.Tensor((8,), T.int32), S: T.Tensor(1, T.int64)):
        with T.Kernel(1, threads=32):
            T.comm.put_signal(X, Y, S[0], 1, (T.comm.rank() + 1) % T.comm.size())
            T.comm.wait(S[0], 1)

    kernel = tw.compile(reread(pass_on))

    def main():
        x, y = tw.comm.zeros(8, "int32"), tw.comm.zeros(8, "int32")
        x[:] = tw.comm.rank() + 5
        kernel(x, y, tw.comm.zeros(1, "int64"))
        return int(y[7])

    assert tw.comm.simulate(main, 2, mapped=mapped) == [6, 5]
    check_every_pass()


def test_a_users_text_stays_text(capfd):
    message = "it's {} # \\n\t)\n  break"

    @T.prim_func
    def speak(X: T.Tensor((T.dynamic("n's", "int64"),), T.int32)):
        with T.Kernel(1, threads=1, prelude='// "a"\n#define B {}\n'):
            T.print(X[0], msg=message)

    assert reprinted(str(speak)) == str(speak)
    tw.compile(reread(speak), target="sim")(np.array([7], "int32"))
    assert message in capfd.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        # Namesakes, and names that look like something else.
        """
        given 'x.1': int32
        given select: bool
        given 'inf': float32
        given copy: local int32[1]
        let x = 'x.1'
        let x.1 = select(select, x, -1)
        let '' = ('inf' * -inf)
        if select:
          pass
        copy[0] = x.1
        """,
        # Numbers.
        """
        let a = uint64(-1)
        let b = 0.1
        let c = float32(0.10000000149011612)
        let d = float64x2(float64(5e-324))
        let e = int32(1e+30)
        let f = bitcast_uint64x2(d)
        let g = fma_rz(b, -0.0, nan)
        """,
        # Fields that few programs have.
        """
        given A: global int32[8] strides [2] unguarded pinned of pairs all memory counter
        given old: local int32[1]
        given s: shared uint64[1, 4] ordered by hand escaping of barriers
        kernel b in (1) on 32 threads as t blocks per SM 2 including 'a{\\}\\n', 'b':
          update A[t] from 1 swapped to 2 in the system giving old
          update A[t] unchanged by 0 giving old
          extern 'spread<8>'(&A[0]) giving old
          fill s[0, 0 +: 4] with uint64(0)
          wgmma.8.float8_e5m2.by.float8_e4m3fn.ta.tb.negates() reads (s)
          tma_load.2.cache_hint.block.defers() completes (s)
          report 'a {} b {\\}' with int64(t)
          return
        """,
    ],
    ids=["names", "numbers", "fields"],
)
def test_text_is_printed_as_it_was_written(text):
    text = textwrap.dedent(text).lstrip()
    assert reprinted(text) == text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("let y = z", "'z' is not defined"),
        ("let y = (x + 1.5)", "the operands of + differ in type"),
        ("let y = 3000000000", "3000000000 does not fit int32"),
        ("let y = min(x)", "there is no 'min' of 1 operands"),
        ("let y = x x", "expected the end of the line, not 'x'"),
        ("x[0] = 1", "'x' is no buffer"),
        ("unrolled if x:", "expected a statement, not 'unrolled if x:'"),
        ("print 'open", "the quote is not closed"),
        ("  break", "indented like no block"),
        ("allocate f: fragment int8[4] layout {[4] threads (2):(1@0) slots ():()}", "not cover"),
    ],
)
def test_a_mistake_is_laid_at_its_line(line, message):
    with pytest.raises(tw.CompileError, match=f"case.tir:4: .*{re.escape(message)}"):
        reprinted(f"# A comment.\ngiven x: int32\nlet w = x  # Another.\n{line}\n")
