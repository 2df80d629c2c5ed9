import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilemul as tm
from helpers import ROOT, code_in, random_matrix
from tilemul.distributed import DistributedMatrix, predict_distribution

HERE = Path(__file__).parent
# As in a container: as root, on few cores, and with no network.
ENVIRONMENT = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_plm": "isolated",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(HERE.parent),
}


def launch(engine, ranks, *arguments):
    if engine == "torch":
        pytest.importorskip("torch")
        local = "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"
        launcher = sys.executable, "-m", "torch.distributed.run", *local
    elif shutil.which("mpirun"):
        launcher = "mpirun", "-n", ranks, sys.executable
    else:
        pytest.skip("there is no mpirun")
    # A launcher ends its ranks on this signal, and would not on that of subprocess's own timeout.
    command = ["timeout", 600, *launcher, *arguments]
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=ENVIRONMENT, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("engine", ["mpi", "torch"])
def test_one_to_four_ranks(engine):
    output = launch(engine, 4, HERE / "on_a_rank.py", engine)
    assert sorted(re.findall(r"passed on (\d)", output)) == list("1234")
    if not os.environ.get("TILEMUL_DATA"):
        pytest.skip("passed, but without the real matrices, for which TILEMUL_DATA is not set")


def test_the_graph_network_learns_the_same_on_two_ranks():
    def losses(ranks):
        options = "--nodes", 2000, "--steps", 20
        output = launch("torch", ranks, ROOT / "examples/graph_network.py", *options)
        return [float(loss) for loss in re.findall(r"loss (\S+),", output)]

    alone = losses(1)
    assert alone[-1] < alone[0] / 2
    assert losses(2) == pytest.approx(alone, abs=1e-3)


def test_the_python_in_the_docs_runs(tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(code_in(ROOT / "docs/distributed.md", "python")))
    assert "bytes exchanged" in launch("mpi", 3, script)


def test_a_prediction_worked_by_hand():
    # A ring of eight 2x2 blocks: each part of two borrows one block column from the next.
    ring = tm.Pattern.from_bsr(range(9), [*range(1, 8), 0], 2, (16, 16))
    report = predict_distribution(ring, 4, size=3, dtype="float16", partitioner="contiguous")
    assert report.to_dict() == {
        "size": 3,
        "imbalance": 1,
        "exchange_bytes": 48,
        "per_rank": {
            "rows": [4] * 4,
            "columns": [4] * 4,
            "blocks": [2] * 4,
            "work": [24] * 4,
            "neighbours": [2] * 4,
            "bytes_sent": [12] * 4,
            "bytes_received": [12] * 4,
        },
    }
    with pytest.raises(tm.ArgumentError, match="ranks is 0"):
        predict_distribution(ring, 0)


@pytest.mark.parametrize("comm", [None, "world"])
def test_what_is_no_communicator_names_the_engines(comm):
    with pytest.raises(tm.ArgumentError, match=r"tilemul\[mpi\].*torch.distributed"):
        DistributedMatrix.scatter(random_matrix(), comm)
