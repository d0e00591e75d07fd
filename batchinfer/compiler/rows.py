"""Works out from the graph whether rows may share a batch."""

from batchinfer.compiler.builder import Builder
from batchinfer.compiler.dims import BATCH
from batchinfer.compiler.value import Value
from batchinfer.program.rows import Rows


def analyse(g: Builder, feeds: dict[str, Value], fetches: dict[str, Value], declared_batch: int | None) -> Rows:
    whole = {key for key, value in fetches.items() if not value.lod and value.shape[:1] not in ((BATCH,), (1,))}
    return Rows(shared=False, copies=declared_batch or 1, whole=frozenset(whole))
