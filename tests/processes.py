"""Child processes for tests.

Importing TensorFlow takes longer than most tests, so a child is usually forked from a server that
has imported it and done nothing else. `cold=True` starts a new interpreter, for what depends on
how one starts or ends.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FORKING = multiprocessing.get_context("forkserver")
FORKING.set_forkserver_preload(["tests.preloaded"])
_PATIENCE = 300


def _be_python(arguments, env, streams, before):
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    if before:
        before()
    switch, program, *rest = arguments
    sys.argv = [switch, *rest]
    if switch == "-m":
        runpy.run_module(program, run_name="__main__")
    else:
        exec(program, {})


class Forked:
    """As much of `subprocess.Popen` as the tests use, for `python -m` and `python -c`."""

    def __init__(self, arguments, env, before):
        self._folder = tempfile.TemporaryDirectory()
        self._streams = [Path(self._folder.name, name) for name in ("out", "err")]
        for path in self._streams:
            path.touch()
        self._process = FORKING.Process(
            target=_be_python, args=(arguments, env, self._streams, before)
        )
        self._process.start()

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, "The process did not end."
        return tuple(path.read_text() for path in self._streams)


def python(*arguments, env=None, cold=False, before=None, **options):
    """Starts `python -m …` or `python -c …`. A forked child first calls `before`."""
    arguments = list(map(str, arguments))
    if not cold:
        return Forked(arguments, os.environ | (env or {}), before)
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TF_CPP", "TF_ENABLE"))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *arguments], env=inherited | (env or {}), **pipes, **options
    )


def start(name, *arguments, **options):
    return python("-m", f"experiments.{name}", *arguments, **options)


def finish(process, code=0):
    """Waits for the exit status `code`, and returns stdout and stderr."""
    try:
        out, err = process.communicate(timeout=_PATIENCE)
    finally:
        process.kill()
    assert process.returncode == code and "Traceback" not in err, err
    return out, err


def wait_for(condition, process):
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)
