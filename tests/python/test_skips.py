"""With TILEMUL_REQUIRE_ALL=1, only hardware is a reason to skip."""

import shutil
from pathlib import Path

import pytest

from forks import with_tilemul

TESTS = """
import pytest
def test_a_program(): pytest.skip("there is no mpirun")
@pytest.mark.data("*.mtx")
def test_data(path): pass
def test_a_gpu(): pytest.skip("hardware: there is no GPU")
"""


@pytest.mark.parametrize(
    ("required", "status", "summary"),
    [("", 0, "4 skipped"), ("1", 1, "1 failed, 1 skipped, 2 errors")],
)
def test_which_skips_fail(tmp_path, required, status, summary):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_a.py").write_text(TESTS)
    (tmp_path / "test_b.py").write_text("import pytest; pytest.importorskip('not_installed')")
    env = {"TILEMUL_REQUIRE_ALL": required, "TILEMUL_DATA": "", "TILEMUL_EMULATOR": ""}
    result = with_tilemul.run(
        "-m", "pytest", "--continue-on-collection-errors", cwd=tmp_path, env=env
    )
    assert result.returncode == status, result.stdout
    assert summary in result.stdout.splitlines()[-1]
