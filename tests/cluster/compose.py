"""docker-compose.yml, as Compose itself reads it."""

import json
import os
import secrets
import shutil
import subprocess

import pytest

from tests.paths import CACHE, ROOT

SECRETS = ("RAY_AUTH_TOKEN", "S3_ACCESS_KEY", "S3_SECRET_KEY")


def tool(name):
    found = shutil.which(name, path=f"{CACHE / 'tools' / 'bin'}:{os.environ['PATH']}")
    return found or pytest.skip(f"needs {name}, on the PATH or in .cache/tools/bin")


def compose_config(**variables):
    command = [tool("docker-compose"), "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def services():
    """With fresh secrets."""
    done = compose_config(**{name: secrets.token_hex(16) for name in SECRETS})
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]
