"""Brings Ray up in the relay's process: a private instance, or a connection to a cluster."""

import logging

import ray
from ray.exceptions import AuthenticationError

from batchinfer.cluster.messages import Start
from batchinfer.errors import Refused

QUIETLY = {"log_to_driver": False, "logging_level": logging.ERROR}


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
    """A private Ray needs no dashboard, autoscaler, log monitor or metrics agent, and they are most of its start-up.

    `ray.init` has no switch for them. If a later Ray renames these hooks, the services start, and only time is lost.
    """
    for name in ("start_api_server", "start_monitor", "start_log_monitor"):
        setattr(ray._private.node.Node, name, lambda *_, **__: None)
    ray._private.utils.get_dashboard_dependency_error = lambda: ImportError("left out")


def join(address: str) -> None:
    try:
        ray.init(address=address, **QUIETLY)
    except Exception as error:
        raise Refused(f"Cannot join the Ray cluster at {address}: {explain(error)}") from None


def explain(error: Exception) -> str:
    causes = [error, error.__cause__]
    said = " ".join(str(error.__cause__ or error).split())
    if any(isinstance(cause, AuthenticationError) for cause in causes):
        return "its token is missing or wrong. Set RAY_AUTH_TOKEN to the token that the cluster was started with."
    if "Version mismatch" in said:
        return f"{said} Install the cluster's versions of Ray and Python here."
    if "No node info found" in said:
        return (
            "this machine is not one of its nodes. Run the command on a node, or use `batchinfer submit` "
            "with the dashboard's address (http://HEAD:8265)."
        )
    return said
