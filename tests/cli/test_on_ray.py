"""The command as a user starts it, on a private Ray."""

import contextlib
import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.cluster.waiting import until

RUN = [sys.executable, "-m", "batchinfer", "run", "job.yaml", "--workers", "1"]
NO_ROUTE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_a_default_run_is_quiet_and_stays_on_loopback(project):
    """None of the switches that the other tests set is set here."""
    if not shutil.which("strace") or subprocess.run([*NO_ROUTE, "true"], capture_output=True).returncode:
        pytest.skip("needs strace, ip and a network namespace")
    home = project / "home"
    home.mkdir()
    calls = "connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "--follow-forks", "--seccomp-bpf", "-s0", f"--trace={calls}", "--output=trace"]
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    done = subprocess.run(
        [*NO_ROUTE, *strace, *RUN, "--executor", "auto"], env=environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    assert [line for line in done.stderr.splitlines() if not re.match(r"\d+/40 rows", line)] == []
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (project / "trace").read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert list(home.iterdir()) == []


def test_sigterm_on_a_terminal_ends_the_bar_and_every_process(project):
    (project / "steps.py").write_text(
        "import pathlib, sys, time\n"
        "def stall(batch):\n"
        "    if 'ray' in sys.modules:\n"
        "        pathlib.Path('stalled').touch()\n"
        "        time.sleep(600)\n"
        "    return {'n': batch['id'].tolist()}\n"
    )
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def watch():
        with contextlib.suppress(OSError):
            shown.extend(os.read(screen, 1 << 20))
        return shown.decode(errors="replace")

    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    run = psutil.Popen([*RUN, "--postprocess", "steps:stall"], stdout=terminal, stderr=terminal, env=environment)
    try:
        until(lambda: "0/40 rows (0%), 1 worker" in watch() and (project / "stalled").exists(), "the bar")
        started = run.children(recursive=True)
        run.send_signal(signal.SIGTERM)
        until(lambda: "the same command resumes" in watch(), "the last message")
        assert run.wait(240) == 1
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            run.kill()
        os.close(screen)
        os.close(terminal)
    assert not any(process.is_running() for process in started)
    assert b"Traceback" not in shown
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l"), "the cursor must be shown again"
