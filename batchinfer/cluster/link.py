"""The driver's end of the relay: starts it, talks to it and ends it."""

import contextlib
import os
import secrets
import select
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from batchinfer.cluster.messages import Failed
from batchinfer.errors import BatchinferError

# Ray's sockets lie about 65 bytes below the folder, and a socket's path holds 103 on macOS and 107 on Linux.
LONGEST_TEMP_ROOT = 16
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}


def private_environment(folder: Path) -> dict[str, str]:
    """For a Ray that knows of no other, listens on loopback alone, and contacts nobody."""
    # Ray's upper-case variables hold addresses, tokens and hooks. Its lower-case ones only tune it, and stay.
    inherited = {name: value for name, value in os.environ.items() if not (name.startswith("RAY_") and name.isupper())}
    # This file in Ray's home stops it from asking the cloud providers' metadata addresses where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    tuning = {
        "RAY_worker_niceness": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_task_events_report_interval_ms": "0",
    }
    return (
        tuning
        | inherited
        | QUIET
        | {
            "HOME": str(folder),
            "PYTHONUSERBASE": site.getuserbase(),
            "OMP_NUM_THREADS": "1",  # Or NumPy starts a thread for every core, in every worker.
            "RAY_TMPDIR": str(folder),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
    )


class Link:
    """Ray runs in a child process, because it takes over the process that starts it.

    It replaces signal handlers, reads its settings once from the environment, writes to the terminal, allows one
    cluster a process, and exits that process when the cluster is lost.
    """

    def __init__(self, private: bool) -> None:
        root = tempfile.gettempdir()
        fits = len(os.fsencode(root)) <= LONGEST_TEMP_ROOT
        self.folder = Path(tempfile.mkdtemp(prefix="batchinfer-", dir=root if fits else "/tmp"))
        self._log = self.folder / "relay.log"
        environment = private_environment(self.folder) if private else os.environ | QUIET
        environment["PYTHONPATH"] = os.pathsep.join(search_path())
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setblocking(True)  # Whatever default timeout the caller has set.
        with theirs, self._log.open("wb") as log:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", "-m", "batchinfer.cluster.keeper", str(theirs.fileno()), self.folder],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,  # Ctrl-C is for the driver alone.
            )
        self._connection = Connection(ours.detach())
        self._readable = select.poll()  # `Connection.poll` would build a selector for every call.
        self._readable.register(self._connection, select.POLLIN)

    def send(self, message: object, *buffers: memoryview) -> None:
        # If the relay has gone, `receive` says why.
        with contextlib.suppress(ConnectionError):
            self._connection.send(message)
            for buffer in buffers:
                self._connection.send_bytes(buffer)

    def receive(self, timeout: float) -> Any | None:
        try:
            message = self._connection.recv() if self._readable.poll(timeout * 1000) else None
        except (EOFError, ConnectionError):
            raise BatchinferError(f"The connection to Ray was lost.{self.last_words()}") from None
        if isinstance(message, Failed):
            raise message.error
        return message

    def last_words(self) -> str:
        lines = [line for line in self._log.read_text(errors="replace").splitlines() if line[:1].strip()]
        return f" Ray said: {lines[-1][:400]}" if lines else ""

    def hang_up(self, patience: float) -> None:
        """Let the relay leave its cluster in good order."""
        self.send(None)
        deadline = time.monotonic() + patience
        with contextlib.suppress(ConnectionError):
            # As raw bytes, since Ctrl-C may have come in the middle of a message.
            while self._connection.poll(max(0, deadline - time.monotonic())):
                if not os.read(self._connection.fileno(), 1 << 16):
                    break

    def close(self) -> None:
        if self._connection.closed:
            return
        self._connection.close()
        # A byte as well as the end of the pipe, which a fork of this process may still hold open.
        self._keeper.communicate(b".")
        shutil.rmtree(self.folder, ignore_errors=True)


def search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]
