import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse.linalg

import tilemul as tm
from helpers import read_independently, run_python

ROOT = Path(__file__).parents[2]
SOLVER = ROOT / "examples" / "conjugate_gradients.py"


def residual_printed_by(*arguments):
    result = run_python(SOLVER, *arguments)
    assert result.returncode == 0, result.stderr
    return float(re.search(r"tilemul.*residual (\S+)", result.stdout)[1])


def test_the_solver_example_on_its_own_matrix():
    assert residual_printed_by() < 1e-7


@pytest.mark.data("suitesparse/bcsstk16.mtx")
def test_the_solver_example_on_a_real_matrix(path):
    assert residual_printed_by(path) < 1e-7


@pytest.mark.data("suitesparse/bcsstk09.mtx", "suitesparse/bcsstk14.mtx")
def test_cg_takes_the_matrix_itself(path):
    a, w = read_independently(path), tm.read(path)
    b = a @ np.ones(a.shape[0])
    x, status = scipy.sparse.linalg.cg(
        w, b, rtol=1e-10, M=scipy.sparse.diags_array(1 / w.diagonal())
    )
    assert status == 0
    assert np.linalg.norm(a @ x - b) < 1e-9 * np.linalg.norm(b)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/planner.md"])
def test_the_python_in_the_docs_runs(page, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert snippets
    result = run_python("-c", "\n".join(snippets), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_package_and_the_core_have_one_version():
    assert tm.__version__ == version("tilemul")
