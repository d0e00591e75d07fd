"""A postprocess step: characters and their tags (Begin, Inside, End, Single) to words."""

import pyarrow as pa


def words(batch):
    return {"words": list(map(split, batch["text"].to_pylist(), batch["label"].to_pylist()))}


words.reads = ["text", "label"]
words.writes = {"words": pa.list_(pa.string())}


def split(text, tags):
    found = []
    for character, tag in zip(text, tags, strict=True):
        if tag.endswith(("B", "S")) or not found:
            found.append("")
        found[-1] += character
    return found
