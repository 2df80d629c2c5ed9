"""Requests that are too large, and calls that are cut short, each in a process of its own."""

import gzip
import io
import signal
import zipfile

import numpy as np
import pytest

from forks import with_tilemul

BANNER = b"%%MatrixMarket matrix coordinate real general\n"
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
import numpy as np
import tilemul as tm
p = tm.Pattern.random((4, 4), 2, 1)
def ones(*shape):
    return np.broadcast_to(1.0, shape)
try:
    exec(sys.argv[1])
except (tm.Error, MemoryError) as error:
    print(type(error).__name__, error)
"""


def under_one_gigabyte(code):
    result = with_tilemul.run("-c", CAPPED, code)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("tm.Pattern.random((2**31, 1), 16, 0)", "2147483647"),
        ("tm.Pattern.random((2**28 + 1, 1), 1, 0)", "268435456"),
        ("tm.Pattern.from_bsr([0, 0], [], 1, (1, 2**28 + 1))", "268435456"),
        ("tm.Pattern.from_bsr([0, 0], [], 1, (2**28, 1))", "indptr"),
        ("tm.Pattern.random((2048, 2048), 1025, 1)", "1024"),
        ("tm.Pattern.random((2**20, 1), 1, 0, groups=2**20)", "from 1 to 2047"),
        ("tm.patterns.causal(2**31, 64)", "2147483647"),
        ("tm.Target.model(65537)", "65536"),
        ("tm.Target.cpu(65537)", "65536"),
        ("tm.partition_rows(p, 2**30)", "65536"),
        ("tm.plan('sampled', p, size=2**31)", "2147483647"),
        ("tm.patterns.causal(2**26, 1)", "MemoryError there is not enough memory"),
        ("tm.Pattern.random((2**20, 2**20), 1, 0).to_mask()", "MemoryError there is not enough"),
        ("tm.BlockMatrix(p, np.ones((4, 2, 2))) @ ones(4, 2**30)", "MemoryError"),
        ("tm.BlockMatrix(p, ones(4, 2, 2)) @ ones(0, 4, 2**31)", "2147483647"),
        ("tm.sampled_matmul(ones(4, 2**31), ones(2**31, 4), p)", "2147483647"),
        (
            "tm.attention(ones(1, 1, 1, 1), ones(1, 1, 2**31, 1), ones(1, 1, 2**31, 1))",
            "2147483647",
        ),
    ],
)
def test_each_limit_is_a_clear_refusal(code, answer):
    assert answer in under_one_gigabyte(code)


def npy_header(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def npz_that_lies():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("format.npy", npy_header((2**28,)))
        archive.getinfo("format.npy").file_size = 2**31 + 128
    return file.getvalue()


def npz_of_shape(side):
    file = io.BytesIO()
    np.savez_compressed(file, format=b"coo", shape=[side, side], data=[1.0], row=[0], col=[0])
    return file.getvalue()


FILES = [
    ("entries.mtx", BANNER + b"9 9 90000000000\n1 1 1", "promises 90000000000 entries"),
    ("entries.mtx.gz", gzip.compress(BANNER + b"9 9 90000000000\n1 1 1"), "promises"),
    ("array.mtx", BANNER.replace(b"coordinate", b"array") + b"2000000 2000000\n1", "promises"),
    ("side.mtx", BANNER + b"3000000000 9 1\n1 1 1", "2147483647"),
    ("rows.mtx", BANNER + b"2000000000 9 1\n1 1 1", "the limit for a file"),
    ("rows.txt", b"200000000 0", "the limit for a file"),
    ("rows.npy", npy_header((2**30, 0)), "the limit for a file"),
    ("groups.npy", npy_header((2**20, 2**13, 0)), "the limit for a file"),
    ("rows.npz", npz_of_shape(2**30), "the limit for a file"),
    ("blanks.mtx.gz", gzip.compress(BANNER) + gzip.compress(b" " * 2**24) * 128, "longer than"),
    ("rows.smtx", b"2000000000, 9, 1\n0 1", "promises"),
    ("entries.smtx", b"1, 9, 90000000000\n0 90000000000\n1", "promises"),
    ("flags.txt", b"200000000 200000000 1", "promises"),
    ("dense.npy", npy_header((2**20, 2**20)), "promises"),
    ("sizes.npz", npz_that_lies(), "promises"),
    ("shape.npz", npz_of_shape(2**40), "2147483647"),
    ("header.safetensors", (2**40).to_bytes(8, "little") + b"{}", "damaged"),
]


@pytest.mark.parametrize(("name", "content", "answer"), FILES, ids=[file[0] for file in FILES])
def test_a_small_file_that_promises_a_huge_matrix(tmp_path, name, content, answer):
    (tmp_path / name).write_bytes(content)
    said = under_one_gigabyte(f"tm.read({str(tmp_path / name)!r}, 8)")
    assert name in said
    assert answer in said


def run_capped(folder, command):
    """What the command printed, with its error."""
    code = f"from tilemul import cli; sys.argv[1:] = {command.split()}; cli.main()"
    result = with_tilemul.run("-c", CAPPED, code, cwd=folder)
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("sides", "command", "answer"),
    [
        ("2000000000 2000000000", "inspect a.mtx", "Suggested block: 64x64"),
        ("200000000 200000000", "inspect a.mtx", "1 entries"),
        ("1 2000000000", "plan a.mtx", "the limit"),
        ("1 2000000000", "plan a.mtx --block 8 --transpose", "the limit"),
        ("2000000 2000000", "plan a.mtx --block 1 --tiles 64 --method all", "the limit"),
        ("2000000 2000000", "plan a.mtx --effort measure", "the limit"),
        ("200000000 1", "bench a.mtx", "the limit"),
        ("30000 30000", "multiply a.mtx a.mtx -o c.npy", "the limit"),
        ("2000000000 1", "multiply a.mtx x.npy -o c.npy", "the limit"),
    ],
)
def test_commands_follow_the_entries_or_refuse(tmp_path, sides, command, answer):
    (tmp_path / "a.mtx").write_bytes(BANNER + f"{sides} 1\n1 1 1".encode())
    np.save(tmp_path / "x.npy", [1.0])
    assert answer in run_capped(tmp_path, command)


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("a = sparse.coo_array(([5], ([7], [7])), (2**31 - 1,) * 2)", "5.0"),
        ("a = sparse.dia_array(([[5]], [0]), (2**31 - 1,) * 2)", "5.0"),
        (
            "a = sparse.coo_array((np.ones(9999), [np.arange(9999) * 2**14] * 2), (2**28,) * 2)",
            "9999.0",
        ),
    ],
)
def test_a_nearly_empty_matrix_converts_in_little_memory(code, answer):
    convert = "print(tm.BlockMatrix.from_scipy(a).values.sum())"
    assert under_one_gigabyte(f"from scipy import sparse; {code}; {convert}").strip() == answer


@pytest.mark.parametrize(
    "ask", ["plan().report()", "plan().homes('lhs')", "plan(target='ipu-mk2')"]
)
def test_millions_of_unused_blocks_get_no_homes(ask):
    said = under_one_gigabyte(f"""
def plan(**options):
    return tm.plan("sparse_dense", tm.Pattern.from_bsr([0, 1], [0], 1, (1, 2**28)), **options)
{ask}
""")
    assert "the limit for placing" in said


def test_a_batch_of_empty_matrices_takes_no_time():
    empty = "tm.BlockMatrix(tm.Pattern.random((1, 1), 1, 0), ones(2**50, 0, 1, 1))"
    assert under_one_gigabyte(f"print({empty}.astype('float32').dtype)") == "float32\n"


def test_a_full_disk_leaves_the_old_file(tmp_path):
    for name in "a.mtx", "a.safetensors", "a.plan":
        (tmp_path / name).write_text("old")
    said = under_one_gigabyte(f"""
import os
os.chdir({str(tmp_path)!r})
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
p = tm.Pattern.random((99, 99), 1, 0.5)
for name in sorted(os.listdir()):
    try:
        tm.plan("sampled", p).save(name) if name == "a.plan" else tm.write(name, p)
    except tm.FileError as error:
        print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, usual)
""")
    assert said.count("cannot write it: File too large") == 3
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"] * 3


@pytest.mark.parametrize(
    "call",
    [
        "tm.attention(q, q, q)",
        "tm.sampled_matmul(wide, wide.T, full)",
    ],
)
def test_ctrl_c_ends_a_running_call(call):
    # Each would run for many minutes.
    script = f"""
import signal, numpy as np, tilemul as tm
q, full = np.zeros((1, 1, 2**21, 16), np.float32), tm.Pattern.random((2**12, 2**12), 64, 1)
wide = np.broadcast_to(np.float32(1), (2**12, 2**23))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 1)
{call}
"""
    result = with_tilemul.run("-c", script, seconds=60)
    assert result.stderr.endswith("KeyboardInterrupt\n")


def test_ctrl_c_ends_planning():
    # The partitioner would run for minutes. The timer stands for a user who waits a moment.
    script = """
import signal, tilemul as tm
p = tm.Pattern.random((2**20, 2**20), 1, 2**-17)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
signal.setitimer(signal.ITIMER_REAL, 0.5)
tm.partition_rows(p, 65536)
"""
    result = with_tilemul.run("-c", script, seconds=60)
    assert result.returncode == -signal.SIGINT
    assert result.stderr.endswith("KeyboardInterrupt\n")
