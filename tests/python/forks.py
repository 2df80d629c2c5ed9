"""A process of its own for a script, without the seconds that its imports would take.

A server imports the libraries once, and forks for each script. Tests of starting up, or of the
order of imports, use `helpers.run_python` instead.
"""

import atexit
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path


class Server:
    def __init__(self, *modules):
        self._modules = modules

    @cached_property
    def _process(self):
        # Each thread reserves address space, which some scripts limit.
        threads = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, __file__], env=os.environ | threads, **pipes)
        atexit.register(process.communicate)
        return process

    def run(self, *arguments, cwd=".", env=None, imports=(), seconds=300):
        """As `python *arguments`, with `env` added. The server first adds `imports` to its own."""
        arguments, imports = list(map(str, arguments)), [*self._modules, *imports]
        with tempfile.TemporaryDirectory() as folder:
            request = [imports, seconds, arguments, str(Path(cwd).resolve()), env or {}, folder]
            print(json.dumps(request), file=self._process.stdin, flush=True)
            status = int(self._process.stdout.readline())
            stdout, stderr = (Path(folder, name).read_text() for name in "12")
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)


with_tilemul = Server("tilemul.cli", "scipy.sparse")
# Its scripts import tilemul themselves, or show that they do without.
with_torch = Server("torch", "torch._dynamo")


def wait_for(child, seconds):
    signal.alarm(seconds)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    finally:
        signal.alarm(0)
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)


def serve():
    """Returns in each child, with its request."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        imports, seconds, *request = json.loads(line)
        for module in imports:
            with suppress(ModuleNotFoundError):
                importlib.import_module(module)
        if (child := os.fork()) == 0:
            answers.close()
            return request
        signal.signal(signal.SIGALRM, lambda *_, child=child: os.killpg(child, signal.SIGKILL))
        print(wait_for(child, seconds), file=answers, flush=True)
    sys.exit()


def become(arguments, cwd, env, folder):
    os.setpgid(0, 0)
    os.chdir(cwd)
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in 1, 2:
        os.dup2(os.open(f"{folder}/{descriptor}", os.O_WRONLY | os.O_CREAT), descriptor)
    first, *rest = arguments
    sys.argv = [first, *rest[1:]] if first in ("-c", "-m") else arguments
    if first == "-c":
        exec(rest[0], {"__name__": "__main__"})
    elif first == "-m":
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(first).parent))
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    become(*serve())
