"""Text to ids through a Hugging Face `tokenizer.json`."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, Truncation, set_max_threads

from batchinfer.errors import InputError
from batchinfer.tasks.dictionaries import digest_entries
from batchinfer.tasks.text.encode import Tokens


class Subwords:
    def __init__(self, text: str, max_length: int | None) -> None:
        """From the text of a tokenizer.json. Its truncation applies, but not its padding, which is the step's job."""
        tokenizer = Tokenizer.from_str(text)
        self.own_padding, tokenizer.padding = tokenizer.padding, None
        if max_length:
            own = tokenizer.truncation or Truncation(max_length)
            tokenizer.truncation = Truncation(max_length, own.strategy, own.direction)
        self.compiled = tokenizer.compile()
        self.described = {"step": "tokenizer", "tokenizer": digest_entries(json.loads(text)), "max_length": max_length}

    def describe(self) -> dict[str, Any]:
        return self.described

    def __call__(self, texts: Sequence[pa.Array], threads: int) -> Tokens:
        columns = [column.to_pylist() for column in texts]
        set_max_threads(threads)  # Or every worker would use every core of the machine.
        try:
            encoded = self.compiled.encode_batch(list(zip(*columns, strict=True)) if columns[1:] else columns[0])
        except ValueError as error:
            raise InputError(f"The tokenizer cannot encode the text: {error}") from error
        return Tokens(
            np.fromiter(itertools.chain.from_iterable(row.ids for row in encoded), np.int64),
            np.fromiter(map(len, encoded), np.int64),
            {},
            np.fromiter(itertools.chain.from_iterable(row.type_ids for row in encoded), np.int64),
        )
