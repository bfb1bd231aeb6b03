"""The manual's code runs, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]


def run_page(name, folder):
    script = folder / f"{name}.py"
    script.write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{name}.md").read_text(), re.S))
    )
    return runpy.run_path(str(script))


@pytest.mark.filterwarnings("error")
def test_the_tutorial(target, settings, tmp_path):
    settings(TARGET=target)
    assert "attention" in run_page("tutorial", tmp_path)


@pytest.mark.parametrize(("name", "printed"), [("layouts", "T31V3"), ("comm", "28.")])
def test_a_page(name, printed, tmp_path, capsys):
    run_page(name, tmp_path)
    assert printed in capsys.readouterr().out


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        goal = page.parent / path if path else page
        assert goal.exists() and (not anchor or anchor in anchors(goal)), f"{path}#{anchor}"
