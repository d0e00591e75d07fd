"""Text to ids through a Hugging Face `tokenizer.json`."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from batchinfer.errors import InputError
from batchinfer.tasks.dictionaries import digest_entries
from batchinfer.tasks.text.encode import Tokens


class Subwords:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.digest = digest_entries(json.loads(tokenizer.to_str()))

    def describe(self) -> dict[str, Any]:
        return {"step": "tokenizer", "tokenizer": self.digest}

    def __call__(self, texts: Sequence[pa.Array], threads: int) -> Tokens:
        rows = list(zip(*(column.to_pylist() for column in texts), strict=True))
        try:
            # A batch runs on every core of the machine, which only a worker that has several may do.
            if threads == 1:
                encoded = [self.tokenizer.encode(*row) for row in rows]
            else:
                encoded = self.tokenizer.encode_batch_fast([row if len(row) > 1 else row[0] for row in rows])
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"The tokenizer cannot encode the text: {error}") from error
        return Tokens(
            np.fromiter(itertools.chain.from_iterable(row.ids for row in encoded), np.int64),
            np.fromiter(map(len, encoded), np.int64),
            {},
            np.fromiter(itertools.chain.from_iterable(row.type_ids for row in encoded), np.int64),
        )
