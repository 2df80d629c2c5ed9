import importlib.util
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Idle threads sleep, where they would spin on a core that another test or check could use.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# The module that runs CUDA's kernels on the host takes the real one's place.
if emulator := os.environ.get("TILEMUL_EMULATOR"):
    spec = importlib.util.spec_from_file_location("tilemul._core", emulator)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

NO_DATA = "TILEMUL_DATA does not name the folder of real matrices"
# The start of the only reasons to skip that TILEMUL_REQUIRE_ALL=1 accepts.
HARDWARE = "hardware: "


@pytest.fixture
def tilemul(tmp_path, monkeypatch, capsys):
    from tilemul import cli

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["tilemul", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        output = capsys.readouterr()
        assert (stopped.value.code or 0) == status, output.err
        return output.err if status else output.out

    monkeypatch.chdir(tmp_path)
    return run


def pytest_configure(config):
    config.addinivalue_line("markers", "data(*globs): run on each matching file in TILEMUL_DATA")


def refuse_skip(report):
    if os.environ.get("TILEMUL_REQUIRE_ALL") == "1" and report.skipped:
        reason = str(report.longrepr[-1] if isinstance(report.longrepr, tuple) else report.longrepr)
        if not reason.removeprefix("Skipped: ").startswith(HARDWARE):
            report.outcome, report.longrepr = "failed", f"TILEMUL_REQUIRE_ALL=1, but: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


def pytest_report_header():
    return f"real matrices: {os.environ.get('TILEMUL_DATA') or f'skipped, since {NO_DATA}'}"


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("data")
    if marker is None:
        return
    folder = os.environ.get("TILEMUL_DATA")
    if not folder:
        metafunc.parametrize("path", [pytest.param(None, marks=pytest.mark.skip(reason=NO_DATA))])
        return
    paths = sorted(path for glob in marker.args for path in Path(folder).glob(glob))
    if not paths:
        pytest.fail(f"TILEMUL_DATA is {folder}, which has no {marker.args}", pytrace=False)
    metafunc.parametrize("path", paths, ids=[str(path.relative_to(folder)) for path in paths])
