"""`tilewright check` and `tilewright explain`."""

import pathlib
import re
import textwrap

import pytest
from host_kernels import run_command

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


@pytest.fixture
def script(tmp_path):
    def write(body):
        path = tmp_path / "kernel.py"
        path.write_text(
            "import tilelang.language as T\n"
            "@T.prim_func\n"
            "def program(X: T.Tensor((256, 100), 'float16'), Y: T.Tensor((256, 100), 'float16')):\n"
            "    with T.Kernel(4) as b:\n" + textwrap.indent(textwrap.dedent(body).strip(), " " * 8)
        )
        return str(path)

    return write


def verdicts(output):
    return {what: word for word, what in re.findall(r"^  (\w+) +(.*)", output, re.M)}


@pytest.mark.parametrize("name", ["gemm_batched", "flash_attention", "softmax"])
def test_everything_is_proved_of_a_plain_program(name):
    done = run_command("check", str(EXAMPLES / f"{name}.py"))
    assert done.returncode == 0
    assert set(verdicts(done.stdout).values()) == {"proved"}


def test_a_race_between_blocks_is_refuted(script):
    path = script("""
        for i, j in T.Parallel(64, 100):
            Y[b * 63 + i, j] = X[b * 64 + i, j]
    """)
    done = run_command("check", path)
    assert done.returncode == 1
    assert verdicts(done.stdout)["No two blocks race"] == "refuted"
    assert "kernel.py:6" in done.stdout
    assert "b = 1 writes Y[63, 0], which b = 0 writes" in done.stdout
    assert "5 proved, 1 refuted, 0 unknown." in done.stdout


def test_what_depends_on_data_is_unknown(script):
    path = script("""
        for i in T.Parallel(100):
            Y[b, T.int32(X[b, i])] = X[0, i]
    """)
    done = run_command("check", path)
    assert done.returncode == 0
    assert verdicts(done.stdout)["No two iterations of a Parallel loop race"] == "unknown"
    assert verdicts(done.stdout)["No two blocks race"] == "proved"


def test_an_explanation_names_the_instructions():
    done = run_command("explain", "--arch", "sm_90a", str(EXAMPLES / "flash_attention.py"))
    assert done.returncode == 0
    wanted = ["T.gemm", "wgmma", "registers:", "shared memory:"]
    assert [word for word in wanted if word not in done.stdout] == []


def test_an_explanation_says_why_a_copy_is_slow(script):
    path = script("""
        s = T.alloc_shared((16, 32), 'float16')
        for k in T.Pipelined(4, num_stages=2):
            T.copy(X[b * 64 + k * 16, 0], s)
            for j, i in T.Parallel(32, 16):
                Y[b * 64 + k * 16 + i, j] = s[i, j]
    """)
    done = run_command("explain", "--arch", "sm_90a", path)
    assert "pad them to a multiple of 8 elements" in " ".join(done.stdout.split())


@pytest.mark.parametrize("command", ["check", "explain"])
def test_a_program_without_kernels_is_an_error(tmp_path, command):
    (tmp_path / "empty.py").write_text("")
    done = run_command(command, str(tmp_path / "empty.py"))
    assert done.returncode != 0
    assert "made no kernel" in done.stderr


def test_the_page_has_notes_pictures_and_code_with_names_as_text(script, tmp_path):
    path = script("""
        tile = T.alloc_shared((64, 100), "float16")  # <script>
        T.copy(X[b * 64, 0], tile)
        for i, j in T.Parallel(64, 100):
            Y[b * 64 + i, j] = tile[63 - i, j]
    """)
    done = run_command("explain", "--arch", "sm_80", "--html", str(tmp_path / "page.html"), path)
    page = (tmp_path / "page.html").read_text()
    assert done.returncode == 0 and "# &lt;script&gt;" in page and "<script" not in page
    for part in "<li>128 threads", "<b>tile</b>: shared, 64 x 100 float16", "<svg", "__global__":
        assert part in page


def test_kernels_after_a_failed_comparison_are_found(tmp_path):
    text = (EXAMPLES.parent / "docs/tutorial.md").read_text()
    (tmp_path / "tutorial.py").write_text("".join(re.findall(r"```python\n(.*?)```", text, re.S)))
    done = run_command("check", tmp_path / "tutorial.py")
    found = re.findall(r"^(\w+) \(", done.stdout, re.M)
    assert done.returncode == 0 and found == ["add", "softmax", "matmul", "attention"]


def test_an_assertion_before_any_kernel_ends_the_program(script):
    path = pathlib.Path(script("T.copy(X[b, :], Y[b, :])"))
    path.write_text("assert False, 'give a size'\n" + path.read_text())
    done = run_command("check", path)
    assert "AssertionError: give a size\n" in done.stderr and "made no kernel" in done.stderr


@pytest.mark.parametrize("command", ["check", "explain"])
def test_an_unknown_architecture_is_refused_before_the_program_runs(tmp_path, command):
    (tmp_path / "loud.py").write_text("print('it ran')")
    done = run_command(command, "--arch", "sm80", tmp_path / "loud.py")
    assert "unknown GPU architecture 'sm80'" in done.stderr and "it ran" not in done.stderr


def test_an_option_after_the_script_draws_a_note(script):
    done = run_command("check", script("T.copy(X[b, :], Y[b, :])"), "--arch=sm_80", "--html")
    assert "--arch follows the script" in done.stderr and "--html" not in done.stderr


def test_the_page_never_replaces_a_program(script, tmp_path):
    (other := tmp_path / "other.py").write_text("precious")
    done = run_command("explain", "--html", other, script("T.copy(X[b, :], Y[b, :])"))
    assert "would overwrite" in done.stderr and other.read_text() == "precious"


def test_the_page_is_where_it_was_asked_for(script, tmp_path, monkeypatch):
    path = pathlib.Path(script("T.copy(X[b, :], Y[b, :])"))
    path.write_text("import os; os.mkdir('data'); os.chdir('data')\n" + path.read_text())
    monkeypatch.chdir(tmp_path)
    run_command("explain", "--arch", "gfx90a", "--html", "page.html", path)
    assert (tmp_path / "page.html").exists()


def test_the_page_lists_its_kernels_and_says_where_a_macro_is(tmp_path):
    (tmp_path / "helper.py").write_text(
        "import tilewright.language as T\n@T.macro\ndef clear(X):\n    T.clear(X)\n"
    )
    (path := tmp_path / "a<b>.py").write_text(
        "import tilewright.language as T, helper\n"
        "for n in 128, 256:\n"
        "    @T.prim_func\n"
        "    def program(X: T.Tensor((n,), 'float32')):\n"
        "        with T.Kernel(1):\n"
        "            helper.clear(X)\n"
    )
    run_command("explain", "--arch", "gfx90a", "--html", tmp_path / "page.html", path)
    page = (tmp_path / "page.html").read_text()
    assert re.findall('href="#(.*?)"', page) == re.findall('<h2 id="(.*?)"', page) == ["k0", "k1"]
    assert re.findall("In (.*?):</p>", page) == ["a&lt;b&gt;.py", "helper.py"] * 2
    assert "a<b>" not in page and "Layouts" not in page and 'name="viewport"' in page


def test_a_tile_that_is_too_large_to_draw_leaves_the_rest_of_the_page(script, tmp_path):
    path = script("""
        huge = T.alloc_fragment((2048, 1024), "float16")
        T.copy(X[0, 0], huge)
        T.copy(huge, Y[b * 2048, 0])
    """)
    run_command("explain", "--arch", "gfx90a", "--html", tmp_path / "page.html", path)
    assert "too large to draw" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "writing",
    [
        "import numpy; numpy.save('old.npy', 1); numpy.save('new.npy', 1)",
        "import pathlib; pathlib.Path('old.npy').write_text('lost')",
        "print('more', file=open('old.npy', 'a')); assert 'more' in open('old.npy').read()",
        "import os; open('new.npy', 'w').close(); os.replace('new.npy', 'old.npy')",
        "import os; os.open('old.npy', os.O_WRONLY | os.O_TRUNC)",
        "import os; os.remove('old.npy')",
        "import os, shutil; shutil.rmtree(os.getcwd())",
        "import torch; torch.save(1, 'old.npy')",
    ],
)
def test_a_programs_files_stay_as_they_were(script, tmp_path, monkeypatch, writing):
    if "torch" in writing:
        pytest.importorskip("torch")
    path = pathlib.Path(script("T.copy(X[b, :], Y[b, :])"))
    path.write_text(f"{path.read_text()}\n{writing}")
    (tmp_path / "old.npy").write_text("precious")
    monkeypatch.chdir(tmp_path)
    done = run_command("check", path)
    assert done.returncode == 0 and "AssertionError" not in done.stderr, done.stderr
    assert [each.read_text() for each in tmp_path.glob("*.npy")] == ["precious"]


@pytest.mark.parametrize("command", ["check", "explain"])
@pytest.mark.parametrize(
    "ending",
    [
        "open('/no/such/file')",
        "raise SystemExit(3)",
        "import tilelang\nlater = tilelang.jit(lambda n: program)\nassert False\nlater(1)",
    ],
)
def test_a_program_that_stops_early_is_no_success(script, command, ending):
    path = pathlib.Path(script("T.copy(X[b, :], Y[b, :])"))
    path.write_text(f"{path.read_text()}\n{ending}")
    done = run_command(command, path)
    assert done.returncode == 2 and "kernels that were not looked at" in done.stdout


def test_a_race_between_distant_blocks_is_refuted(tmp_path):
    (tmp_path / "fold.py").write_text(
        "import tilelang.language as T\n"
        "@T.prim_func\n"
        "def fold(X: T.Tensor((5000,), 'int32'), Y: T.Tensor((1999,), 'int32')):\n"
        "    with T.Kernel(5000) as b:\n"
        "        Y[b % 1999] = X[b]\n"
    )
    done = run_command("check", tmp_path / "fold.py")
    assert done.returncode == 1
    one, other = re.search(r"b = (\d+) writes Y.*, which b = (\d+) writes", done.stdout).groups()
    assert abs(int(one) - int(other)) in (1999, 3998)
