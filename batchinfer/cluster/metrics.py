"""The job's counters, as Ray exports them to Prometheus: `ray_batchinfer_NAME_total`."""

import ray
from ray.util.metrics import Counter

from batchinfer.cluster.messages import Count

DESCRIPTIONS = {
    "rows": "Rows committed to the output, failed ones included.",
    "failed_rows": "Rows committed with an error in place of results.",
    "retries": "Assignments handed out again.",
    "stage_seconds": "Time that workers spent in each stage.",
}


class Counters:
    def __init__(self) -> None:
        self._counters: dict[str, Counter] = {}

    def add(self, count: Count) -> None:
        tags = dict(count.labels, ray_job=ray.get_runtime_context().get_job_id())
        if count.name not in self._counters:
            self._counters[count.name] = Counter(f"batchinfer_{count.name}", DESCRIPTIONS[count.name], tuple(tags))
        self._counters[count.name].inc(count.amount, tags)
