"""Single passes, from text to text.

`tests/passes/<pass>/<case>.tir` is a program, and `<case>.after` is its kernel after that pass.
"""

from pathlib import Path

import pytest

import tilewright as tw
from tilewright import _native
from tilewright.language._programs import PrimFunc

CASES = sorted((Path(__file__).parents[1] / "passes").glob("*/*.tir"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.stem}")
def test_a_pass_gives_the_expected_text(case, settings, tmp_path):
    settings(KEEP_IR=tmp_path / "kept")
    function = _native.parse_function(case.read_text(), case.name)
    count = case.read_text().partition("\n")[0].count(": global ")
    tw.compile(PrimFunc._made_of(function, [True] * count, ()), target="sim -arch=sm_90a")
    (found,) = tmp_path.glob(f"kept/*/*{case.parent.name}.ir")
    assert found.read_text() == case.with_suffix(".after").read_text(), found
