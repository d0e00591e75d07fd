"""How workers fit on a node, given its Ray resources. `gpus` is what one worker takes: 0 for a job on the CPU."""

from collections.abc import Mapping

Resources = Mapping[str, float]


def slots(node: Resources, gpus: float) -> int:
    cores = int(node.get("CPU", 0))
    if not gpus:
        return cores
    # A worker's fraction comes from one card. Ray counts resources in steps of 0.0001.
    return min(cores, int(node.get("GPU", 0)) * (10_000 // max(1, int(gpus * 10_000))))


def cores_per_worker(node: Resources, gpus: float) -> int:
    return int(node["CPU"]) // slots(node, gpus)
