"""The manual and the examples run, and the manual covers the public names."""

import inspect
import re
import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import ppl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "models").glob("*.py"))


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def scratch(tmp_path, monkeypatch, fresh_registry):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_every_block_of_a_page_runs(page, scratch):
    namespace = {"__name__": "page"}
    for number, block in enumerate(blocks(page)):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)
    assert namespace["ppl"] is ppl


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_prints_a_summary_and_saves_its_picture(path, scratch, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(r"\d\.\d", capsys.readouterr().out)
    assert ("savefig" in path.read_text()) == any(scratch.glob("*.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_has_a_docstring_and_is_in_the_manual():
    manual = "\n".join(page.read_text() for page in PAGES if page.name != "reference.md")
    assert [name for name in ppl.__all__ if not inspect.getdoc(getattr(ppl, name))] == []
    assert [name for name in ppl.__all__ if not re.search(rf"(ppl\.|`){name}\b", manual)] == []


def test_the_reference_is_what_the_docstrings_give():
    page = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["page"]()
    assert (ROOT / "docs" / "reference.md").read_text() == page, "run docs/make_reference.py"


def test_the_reading_path_is_short():
    section = (ROOT / "docs" / "architecture.md").read_text().split("## A reading path")[1]
    paths = re.findall(r"\]\((\S+\.py)\)", section.split("\n## ")[0])
    assert 2000 < sum((ROOT / "docs" / path).read_text().count("\n") for path in paths) <= 3000
