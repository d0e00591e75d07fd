"""The input columns that are copied to the output, and the row ids."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchinfer.errors import BatchinferError, Refused, nearest
from batchinfer.tables.buffers import from_strings, from_values
from batchinfer.tables.inputs import Inputs, common_type
from batchinfer.tables.reader import Chunk
from batchinfer.tables.sink import FILE_COLUMN, ROW_COLUMN

ROW_IDS = pa.schema([(FILE_COLUMN, pa.string()), (ROW_COLUMN, pa.int64())])
_CURE = "or name the columns to copy with --keep"


def kept_schema(inputs: Inputs, keep: list[str] | None, consumed: list[str]) -> pa.Schema:
    """A column that was asked for must be in every file; any other is null for the files that lack it."""
    for name in keep or []:
        for source in inputs.examples:
            if name not in source.schema.names:
                hint = nearest(name, source.schema.names)
                raise Refused(f"The input {source.location} has no column {name!r} to keep.{hint}")
    left_out = set(consumed)
    names = [name for name in inputs.schema.names if name not in left_out] if keep is None else keep
    schema = pa.schema([(name, _kept_type(inputs, name)) for name in names])
    if not _writable(schema):
        field = next(field for field in schema if not _writable(pa.schema([field])))
        raise Refused(f"Parquet cannot hold the column {field.name!r} of type {field.type}. Convert it, {_CURE}.")
    return schema


def fits(new: pa.DataType, written: pa.DataType) -> bool:
    """Whether values of a new type can go into a column that earlier parts have fixed, with no silent loss."""
    if pa.types.is_dictionary(new) or pa.types.is_dictionary(written):
        return fits(*(type_.value_type if pa.types.is_dictionary(type_) else type_ for type_ in (new, written)))
    alike = (
        pa.types.is_integer,  # Each value is checked as it is copied.
        lambda type_: type_ in (pa.string(), pa.large_string()),
        lambda type_: type_ in (pa.binary(), pa.large_binary()),
    )
    return any(test(new) and test(written) for test in alike) or common_type(new, written) == written


def kept_columns(chunk: Chunk, schema: pa.Schema) -> list[pa.ChunkedArray]:
    present = set(chunk.table.schema.names)
    return [
        _cast(chunk, field) if field.name in present else pa.chunked_array([pa.nulls(len(chunk.table), field.type)])
        for field in schema
    ]


def row_ids(chunk: Chunk) -> list[pa.Array]:
    """The file names are a dictionary, which saves copying and hashing one for each row."""
    names: dict[str, int] = {}
    files = np.array([names.setdefault(str(piece.source.location), len(names)) for piece in chunk.pieces], np.int32)
    files = files.repeat([stop - start for _, start, stop in chunk.pieces])
    rows = np.concatenate([np.arange(start, stop, dtype=np.int64) for _, start, stop in chunk.pieces])
    return [
        pa.DictionaryArray.from_arrays(from_values(files), from_strings(list(names)), safe=False),
        from_values(rows),
    ]


def _kept_type(inputs: Inputs, name: str) -> pa.DataType:
    first, *others = (source for source in inputs.examples if name in source.schema.names)
    type_ = _plain(first.schema.field(name).type)
    for source in others:
        theirs = _plain(source.schema.field(name).type)
        common = common_type(type_, theirs)
        if common is None:
            raise Refused(
                f"The column {name!r} is {type_} in {first.location} but {theirs} in {source.location}. "
                f"Make them agree, {_CURE}."
            )
        type_ = common
    if pa.types.is_dictionary(type_) and len(inputs.sources) > 1:
        # A part can hold several files' categories, more than a narrow index counts.
        return pa.dictionary(pa.int32(), type_.value_type, type_.ordered)
    return type_


def _plain(type_: pa.DataType) -> pa.DataType:
    """Without extension and view types, which other readers may not know."""
    if isinstance(type_, pa.BaseExtensionType):
        return _plain(type_.storage_type)
    if pa.types.is_string_view(type_):
        return pa.large_string()
    if pa.types.is_binary_view(type_):
        return pa.large_binary()
    if pa.types.is_dictionary(type_):
        return pa.dictionary(type_.index_type, _plain(type_.value_type), type_.ordered)
    if pa.types.is_struct(type_):
        return pa.struct([field.with_type(_plain(field.type)) for field in type_])
    if pa.types.is_list(type_) or pa.types.is_large_list(type_) or pa.types.is_fixed_size_list(type_):
        item = type_.value_field.with_type(_plain(type_.value_type))
        return pa.large_list(item) if pa.types.is_large_list(type_) else pa.list_(item, getattr(type_, "list_size", -1))
    return type_


def _writable(schema: pa.Schema) -> bool:
    try:
        pq.ParquetWriter(io.BytesIO(), schema).close()
    except (pa.ArrowException, OSError):
        return False
    return True


def _cast(chunk: Chunk, field: pa.Field) -> pa.ChunkedArray:
    column = chunk.table[field.name]
    if column.type == field.type:
        return column
    try:
        return column.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise BatchinferError(
            f"The column {field.name!r} of {chunk.pieces[0].source.location} does not fit {field.type}, the type that "
            f"other files gave it ({error}). Make the files agree, {_CURE}, and run with --overwrite."
        ) from None
