import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilemul as tm
from forks import with_torch
from helpers import ROOT, code_in, random_matrix
from tilemul.distributed import DistributedMatrix, predict_distribution

HERE = Path(__file__).parent
# As in a container: as root, on few cores, and with no network.
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_plm": "isolated",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")])),
}


def output_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def launch(*launcher):
    # A launcher ends its ranks on this signal, and would not on that of subprocess's own timeout.
    command = list(map(str, ["timeout", 600, *launcher]))
    options = {"capture_output": True, "text": True, "env": os.environ | ENVIRONMENT}
    return output_of(subprocess.run(command, check=False, **options))


def mpirun(ranks, *arguments):
    if not shutil.which("mpirun"):
        pytest.skip("there is no mpirun")
    return launch("mpirun", "-n", ranks, sys.executable, *arguments)


def fork_with_torch(*arguments, **variables):
    pytest.importorskip("torch")
    return output_of(with_torch.run(*arguments, env=ENVIRONMENT | variables, seconds=600))


def check_one_to_four_ranks(engine, matrices, folder):
    if engine == "mpi":
        output = mpirun(4, HERE / "on_a_rank.py", matrices)
    else:
        output = fork_with_torch(HERE / "on_a_rank.py", matrices, folder / "store")
    assert sorted(re.findall(r"passed on (\d)", output)) == list("1234")


@pytest.mark.parametrize("engine", ["mpi", "torch"])
def test_one_to_four_ranks(engine, tmp_path):
    check_one_to_four_ranks(engine, "random", tmp_path)


@pytest.mark.release
@pytest.mark.data("suitesparse")
@pytest.mark.parametrize("engine", ["mpi", "torch"])
def test_one_to_four_ranks_on_real_matrices(engine, path, tmp_path):
    check_one_to_four_ranks(engine, "real", tmp_path)


@pytest.mark.release
def test_the_graph_network_learns_the_same_on_two_ranks():
    example = ROOT / "examples/graph_network.py", "--nodes", 2000, "--steps", 20
    one_rank = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    )
    alone, shared = (
        [float(loss) for loss in re.findall(r"loss (\S+),", output)]
        for output in (
            fork_with_torch(*example, **one_rank),
            launch(*torchrun, "--nproc-per-node=2", *example),
        )
    )
    assert alone[-1] < alone[0] / 2
    assert shared == pytest.approx(alone, abs=1e-3)


def test_the_python_in_the_docs_runs(tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(code_in(ROOT / "docs/distributed.md", "python")))
    assert "bytes exchanged" in mpirun(3, script)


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
