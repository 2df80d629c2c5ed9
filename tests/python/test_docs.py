"""The code in the docs works. That for GPUs, ranks and whole models is run by their own tests."""

import re
import shlex

import pytest

from forks import with_tilemul, with_torch
from helpers import ROOT, code_in, run_python

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


RUN_ELSEWHERE = ("gpu", "distributed", "tutorial-compress", "tutorial-long-prompt")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_in(page, "python") and page.stem not in RUN_ELSEWHERE],
    ids=lambda page: page.stem,
)
def test_the_python_runs(page, tmp_path):
    # test_compress.py runs the code that needs a compressed model.
    script = "\n".join(each for each in code_in(page, "python") if '("small")' not in each)
    extras = [name for name in ("torch", "transformers") if f"import {name}" in script]
    for name in extras:
        pytest.importorskip(name)
    result = (with_torch.run if extras else run_python)("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    if page.stem == "how-to":
        run_commands(page, tmp_path)


def test_the_commands_run(tmp_path):
    run_commands(ROOT / "docs/command-line.md", tmp_path)


def run_commands(page, tmp_path):
    script = "".join(code_in(page, "sh"))
    assert script
    for program, *arguments in map(shlex.split, script.splitlines()):
        start = ["-m", "tilemul"] if program == "tilemul" else []
        server = with_torch if arguments[0] == "bench" else with_tilemul
        result = server.run(*start, *arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
