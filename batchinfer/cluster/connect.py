"""Brings Ray up in the relay's process: a private instance, or a connection to a cluster."""

import inspect
import json
import logging
import os
from typing import Any

import psutil
import ray
from ray.exceptions import AuthenticationError

from batchinfer.cluster.messages import SUBMITTED_OUTPUT, Start
from batchinfer.errors import Refused

QUIETLY = {"log_to_driver": False, "logging_level": logging.ERROR}
NOT_A_NODE = (
    "this machine is not one of its nodes. Run the command on a node, or use `batchinfer submit` with the "
    "dashboard's address (http://HEAD:8265)."
)
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
TRIMMED_RELEASE = "2.61."
AGENT_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")
NO_PORT = -1
# The raylet ends when an agent does. This one waits on the pipe that the raylet holds open.
IDLE_AGENT = ["/bin/sh", "-c", "read line"]


def start_private(start: Start) -> None:
    leave_out_services()
    ray.init(
        address="local",
        num_cpus=start.cores,
        num_gpus=None if start.gpus_per_worker else 0,
        resources={"TPU": 0},  # Ray asks a metadata host about any device that looks like one.
        include_dashboard=False,
        _temp_dir=start.folder,
        **QUIETLY,
    )


def leave_out_services() -> None:
    """Leave out the dashboard, autoscaler, log monitor and agents: five Python processes that a private Ray never uses.

    They are most of its start-up, and `ray.init` has no switch for them. Any other release of Ray starts in full.
    """
    if not ray.__version__.startswith(TRIMMED_RELEASE):
        return
    node, services = ray._private.node.Node, ray._private.services
    start_raylet = services.start_raylet

    def start_raylet_alone(*arguments: Any, **options: Any) -> Any:
        given = inspect.signature(start_raylet).bind(*arguments, **options).arguments
        for name in AGENT_PORTS:  # The raylet waits until its agents have written these.
            ray._raylet.persist_port(given["session_dir"], given["node_id"], name, NO_PORT)
        return start_raylet(*arguments, **options)

    node.start_api_server = node.start_monitor = node.start_log_monitor = lambda *_, **__: None
    services.start_raylet = start_raylet_alone
    services._build_python_executable_command_memory_profileable = lambda *_, **__: IDLE_AGENT
    ray._private.utils.get_dashboard_dependency_error = lambda: None
    os.environ["RAY_enable_pipe_based_agent_to_parent_health_check"] = "1"  # noqa: SIM112


def join(address: str) -> None:
    keep_upload_on_head()
    # Ray would look for a minute.
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise Refused(f"Cannot join the Ray cluster at {address}: {NOT_A_NODE}")
    try:
        ray.init(address=address, **QUIETLY)
    except Exception as error:
        raise Refused(f"Cannot join the Ray cluster at {address}: {explain(error)}") from None


def keep_upload_on_head() -> None:
    """Ray would copy a submitted job's folder to every node, and the weights in it would cross the network twice."""
    config = json.loads(os.environ.get(JOB_CONFIG, "{}"))
    if SUBMITTED_OUTPUT in (config.get("metadata") or {}):
        config["runtime_env"].pop("working_dir", None)
        os.environ[JOB_CONFIG] = json.dumps(config)


def explain(error: Exception) -> str:
    causes = [error, error.__cause__]
    said = " ".join(str(error.__cause__ or error).split())
    if any(isinstance(cause, AuthenticationError) for cause in causes):
        return "its token is missing or wrong. Set RAY_AUTH_TOKEN to the token that the cluster was started with."
    if "Version mismatch" in said:
        return f"{said} Install the cluster's versions of Ray and Python here."
    if "No node info found" in said:
        return NOT_A_NODE
    return said
