"""A job's input files with their rows and schemas."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa

from batchinfer.errors import Refused
from batchinfer.storage import Location
from batchinfer.tables.listing import Found, find_inputs
from batchinfer.tables.pages import number_pages
from batchinfer.tables.source import ImageSource, Source

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # Not 007, which would lose its zeros.
_LOCAL_THREADS = 4
_REMOTE_THREADS = 32


@dataclass(frozen=True)
class Inputs:
    sources: list[Source]
    """Those that have rows, by sorted path. Files with equal schemas share one schema object."""
    examples: list[Source]
    """The first file with each schema. Empty files count only if there are no others: their types are guesses."""
    schema: pa.Schema
    """Every column, in a type that holds each file's values if there is one, and else in its first."""


def open_inputs(inputs: list[str], output: Location) -> Inputs:
    try:
        found = find_inputs(inputs, output)
    except OSError as error:
        raise Refused(f"Cannot list the input: {error}") from None
    found = [file for file in found if file.source.size or not file.source.is_table]
    if not found:
        raise Refused("Every input file is 0 bytes long, so the input has no columns. Check what wrote them.")
    _examine_all([file.source for file in found])
    number_pages([file.source for file in found])
    found = [file for file in found if file.source.rows] or found[:1]
    examples = _add_keys(found)
    return Inputs([file.source for file in found if file.source.rows], examples, _union(examples))


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    if first == second:
        return first
    schemas = [pa.schema([("", _decoded(type_))]) for type_ in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _decoded(type_: pa.DataType) -> pa.DataType:
    return type_.value_type if pa.types.is_dictionary(type_) else type_


def _examine_all(sources: list[Source]) -> None:
    schemas: dict[bytes, pa.Schema] = {}

    def examine(source: Source) -> None:
        try:
            source.examine()
        except (OSError, pa.ArrowException) as error:
            raise Refused(f"Cannot read the input {source.location}: {error} Repair or remove it.") from None
        if source.is_table:
            schema = source.schema.remove_metadata()
            source.schema = schemas.setdefault(schema.serialize().to_pybytes(), schema)

    to_read = []
    for source in sources:
        if type(source) is ImageSource:
            source.examine()
        else:
            to_read.append(source)
    local = all(source.location.is_local for source in to_read)
    with ThreadPoolExecutor(_LOCAL_THREADS if local else _REMOTE_THREADS) as threads:
        list(threads.map(examine, to_read))


def _add_keys(found: list[Found]) -> list[Source]:
    """Make columns of partition folders' keys, unless the file has them too. Returns a file for each schema."""
    keys = {folders: _keys(folders) for folders in {file.folders for file in found}}
    textual = {
        name
        for pairs in keys.values()
        for name, value in pairs.items()
        if value is not None and not _INTEGER.fullmatch(value)
    }
    examples: dict[tuple[int, tuple[str, ...]], Source] = {}
    originals: list[pa.Schema] = []  # Kept alive, so that their ids stay theirs.
    for source, folders in found:
        pairs = {name: text for name, text in keys[folders].items() if name not in source.schema.names}
        source.keys = tuple(pairs.items())
        example = examples.setdefault((id(source.schema), tuple(pairs)), source)
        if example is source:
            _require_unique_names(source)
            originals.append(source.schema)
            added = [pa.field(name, pa.string() if name in textual else pa.int64()) for name in pairs]
            source.schema = pa.schema([*source.schema, *added])
        source.schema = example.schema
    return list(examples.values())


def _keys(folders: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in folders.split("/"))
    return {
        unquote(name): None if value == _HIVE_NULL else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def _require_unique_names(source: Source) -> None:
    seen: set[str] = set()
    for name in source.schema.names:
        if name in seen:
            raise Refused(f"The input {source.location} has two columns named {name!r}. Rename one.")
        seen.add(name)


def _union(examples: list[Source]) -> pa.Schema:
    fields: dict[str, pa.Field] = {}
    for source in examples:
        for field in source.schema:
            known = fields.setdefault(field.name, field)
            fields[field.name] = known.with_type(common_type(known.type, field.type) or known.type)
    return pa.schema(fields.values())
