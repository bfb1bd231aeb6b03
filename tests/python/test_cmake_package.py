"""A project outside the tree builds against the installed C++ package."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has since been moved."""
    if not (ROOT / "build/dev/build.ninja").exists():
        pytest.skip("scripts/setup has not made build/dev")
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", ROOT / "build/dev", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second")


def test_the_example_compiles_and_runs_a_kernel(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/cpp", tmp_path / "source")
    build = tmp_path / "build"
    strict = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    run("cmake", "-S", source, "-B", build, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", strict)
    run("cmake", "--build", build)
    assert run(build / "example") == "the largest error is 0\n"


def test_nothing_private_is_installed(prefix):
    headers = sorted(prefix.rglob("*.h"))
    public = sorted((ROOT / "include").rglob("*.h"))
    assert [h.relative_to(prefix) for h in headers] == [h.relative_to(ROOT) for h in public]
    for header in headers:
        assert not re.search(r'#include "(?!tilewright/)|\btw::', header.read_text())
    for script in prefix.rglob("*.cmake"):
        assert str(ROOT) not in script.read_text()
