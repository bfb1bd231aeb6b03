"""A project outside the tree builds against the installed C++ package."""

import re
import shutil
import subprocess
from pathlib import Path

import exported
import pytest
from launchers import launch

import tilewright as tw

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


def build_project(source, prefix, folder, *options):
    source, build = shutil.copytree(ROOT / source, folder / "source"), folder / "build"
    options += "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror", f"-DCMAKE_PREFIX_PATH={prefix}"
    run("cmake", "-S", source, "-B", build, "-GNinja", *options)
    run("cmake", "--build", build)
    return build


def test_the_example_compiles_and_runs_a_kernel(prefix, tmp_path):
    build = build_project("examples/cpp", prefix, tmp_path)
    assert run(build / "example") == "the largest error is 0\n"
    assert run(build / "layer") == "the layer is right\n"


def test_ranks_call_an_exported_kernel(prefix, tmp_path):
    tw.build_library(tmp_path / "ring", {"pass_on": exported.pass_on()}, targets=["cpu"])
    build = build_project("tests/data/ranks_project", prefix, tmp_path, f"-DEXPORTED={tmp_path}")
    right = [
        i**2 + 10_000 * ((rank - 1) % 3) + 100_000 * rank for rank in range(3) for i in (31, 63)
    ]
    for by_library in 0, 1:
        job = launch(3, [build / "ranks"], COMM_FORCE_LIBRARY=by_library)
        assert job.returncode == 0 and job.stdout.count("it needs a team") == 3, job.stdout
        assert sorted(map(int, re.findall(r"got.*?(\d+)$", job.stdout, re.M))) == right, job.stdout


def test_nothing_private_is_installed(prefix):
    headers = sorted(prefix.rglob("*.h"))
    public = sorted((ROOT / "include").rglob("*.h"))
    assert [h.relative_to(prefix) for h in headers] == [h.relative_to(ROOT) for h in public]
    for header in headers:
        assert not re.search(r'#include "(?!tilewright/)|\btw::', header.read_text())
    for script in prefix.rglob("*.cmake"):
        assert str(ROOT) not in script.read_text()
