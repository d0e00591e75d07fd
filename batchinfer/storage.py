"""Files wherever they lie: paths and URIs, listing, reading and atomic writes, over pyarrow's file systems."""

import contextlib
import functools
import os
import posixpath
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from batchinfer.errors import Refused

# Not urlsplit: secrets are pasted with their slashes, and keys and globs hold `?`, `#` and spaces.
_URI = re.compile(
    r"(?P<scheme>(?P<portless>s3a?|gs|gcs)|[A-Za-z][A-Za-z0-9+.-]+)://"
    r"(?:(?P<user>[^/:@]*):(?(portless)|(?!\d+/))(?P<secret>[^@]*(?:@[^/@]*)*)@)?"
    r"(?P<host>[^/?]*)(?P<path>.*?)(?P<query>\?\w+=.*)?",
    re.DOTALL,
)
_UNUSABLE = re.compile("[\0\ud800-\udfff]")  # Python keeps bytes that are not UTF-8 as surrogates.
_LOCAL = fs.LocalFileSystem()
_OBJECT_STORES = {"s3", "gcs", "abfs"}
TEMPORARY_SUFFIX = ".batchinfer-tmp"


@dataclass(frozen=True, slots=True)
class Location:
    """A file or folder. It can be pickled, and `str()` of it holds no credentials. Failures raise `OSError`."""

    path: str
    """As its file system spells it; absolute if local."""
    filesystem: fs.FileSystem = field(default_factory=lambda: _LOCAL, compare=False, repr=False)
    origin: str = ""
    """The scheme and host; empty if local."""
    root: str = field(default="", compare=False, repr=False)
    """The start of `path` that `origin` stands for, such as a bucket."""

    def __str__(self) -> str:
        return self.origin + self.path.removeprefix(self.root)

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=posixpath.join(self.path, name)) if name else self

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return self if self.path == self.root else replace(self, path=posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return not self.origin

    def resolved(self) -> "Location":
        """The same place without symbolic links."""
        return Location(os.path.realpath(self.path)) if self.is_local else self

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or lies below it."""
        return f"{other.resolved()}/".startswith(str(self.resolved()).rstrip("/") + "/")

    def is_file(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.File)

    def is_dir(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.Directory)

    def exists(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound)

    def stat(self) -> "Entry":
        info = self.filesystem.get_file_info(self.path)
        if info.type == fs.FileType.NotFound:
            raise FileNotFoundError(f"{self} does not exist")
        return self._entry(info)

    def entries(self, recursive: bool = False) -> "list[Entry]":
        """The files and folders in this folder, by path; none if it does not exist."""
        infos = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        try:
            return sorted(map(self._entry, infos), key=lambda entry: entry.location.path)
        except UnicodeDecodeError as error:
            raise OSError(
                f"the name {error.object.decode(errors='backslashreplace')} is not UTF-8; rename it"
            ) from None

    def open(self) -> pa.NativeFile:
        """For reading, with seeks."""
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def read_text(self) -> str:
        return self.read_bytes().decode("utf-8-sig")

    def write_bytes(self, data: bytes | memoryview | pa.Buffer) -> None:
        """The file appears whole or not at all, in place of any older one. Missing folders are made."""
        if self.filesystem.type_name in _OBJECT_STORES:
            self._put(data)
            return
        self.filesystem.create_dir(self.parent.path)
        temporary = self.parent / f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
        try:
            temporary._put(data)
            self.filesystem.move(temporary.path, self.path)
        except BaseException:
            with contextlib.suppress(OSError):
                temporary.delete()
            raise

    def delete(self) -> None:
        """Remove this file, if it is there."""
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path)

    def _put(self, data: bytes | memoryview | pa.Buffer) -> None:
        if self.is_local:
            with open(self.path, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # Or a power cut can leave the new name on an empty file.
        else:
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(data)

    def _entry(self, info: fs.FileInfo) -> "Entry":
        location = Location(info.path, self.filesystem, self.origin, self.root)
        return Entry(location, info.type == fs.FileType.Directory, info.size or 0, info.mtime_ns or 0)


@dataclass(frozen=True, slots=True)
class Entry:
    location: Location
    is_dir: bool
    size: int
    modified_ns: int


_remembered: dict[str, Location] = {}


def is_uri(text: str) -> bool:
    return _URI.fullmatch(text) is not None


def redact(text: str) -> str:
    """A path or URI without the parts that can hold credentials."""
    uri = _URI.fullmatch(text)
    return f"{uri['scheme']}://{uri['host']}{uri['path']}" if uri else text


def locate(where: str | os.PathLike[str] | Location) -> Location:
    """The place that a path or URI names. It need not exist."""
    if isinstance(where, Location):
        return where
    text = os.fspath(where)
    uri = _URI.fullmatch(text)
    if uri is None:
        text = Path(os.path.abspath(os.path.expanduser(text))).as_posix()
    if _UNUSABLE.search(text):
        raise Refused(f"Cannot use the path {redact(text)!r}: it is not valid UTF-8. Rename it.")
    if uri is None:
        return Location(text)
    scheme = uri["scheme"].lower()
    if scheme == "file":
        return locate(unquote(uri["path"]))
    scheme = "s3" if scheme == "s3a" else scheme  # Spark's spelling.
    origin = f"{scheme}://{uri['host']}"
    if uri["user"] is None and uri["query"] is None and origin in _remembered:
        return replace(_remembered[origin], path=_remembered[origin].root + uri["path"].rstrip("/"))
    login = "" if uri["user"] is None else f"{uri['user']}:{quote(unquote(uri['secret']), safe='')}@"
    try:
        filesystem, root = _filesystem(f"{scheme}://{login}{uri['host']}/{uri['query'] or ''}", _store_settings())
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        reason = re.sub(r"\S+://\S+", "the URI", str(error))  # Arrow repeats the URI, secrets and all.
        cure = "Give a local path, or a URI such as s3://BUCKET/KEY."
        raise Refused(f"Cannot use {redact(text)}: {reason.removesuffix(': the URI')}. {cure}") from None
    return Location(root + uri["path"].rstrip("/"), filesystem, origin, root)


@contextlib.contextmanager
def remembered(places: Iterable[Location]) -> Iterator[None]:
    """Meanwhile, plain URIs in these places' buckets are opened with the same endpoints and credentials."""
    added = {place.origin: place for place in places if not place.is_local and place.origin not in _remembered}
    _remembered.update(added)
    try:
        yield
    finally:
        for origin in added:
            del _remembered[origin]


def _store_settings() -> tuple[str | None, ...]:
    """What Arrow reads from the environment when it makes a client; a cached client is good while these hold."""
    names = ("ENDPOINT_URL", "ENDPOINT_URL_S3", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "PROFILE")
    return tuple(os.environ.get(f"AWS_{name}") for name in names)


@functools.lru_cache(maxsize=64)
def _filesystem(uri: str, settings: tuple[str | None, ...]) -> tuple[fs.FileSystem, str]:
    filesystem, root = fs.FileSystem.from_uri(uri)
    return filesystem, root.rstrip("/")
