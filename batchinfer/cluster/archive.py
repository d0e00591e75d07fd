"""The zip file that carries a job's own files to a cluster."""

import io
import os
import zipfile

from batchinfer.errors import Refused

# Ray's dashboard takes no larger request, although its object store would take a larger package.
LARGEST_UPLOAD = 100 << 20
CHUNK = 1 << 20


def pack(texts: dict[str, str], files: dict[str, str]) -> bytes:
    """`texts` gives contents and `files` local paths, each by name in the archive."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as writer:
        for name, text in texts.items():
            writer.writestr(name, text)
        for name, path in files.items():
            try:
                with open(path, "rb") as source, writer.open(name, "w", force_zip64=True) as entry:
                    while archive.tell() < LARGEST_UPLOAD and (chunk := source.read(CHUNK)):
                        entry.write(chunk)
            except OSError as error:
                raise Refused(f"Cannot send {path} with the job: {error.strerror}.") from None
    if archive.tell() >= LARGEST_UPLOAD:
        largest = max(files.values(), key=os.path.getsize)
        raise Refused(
            f"The job's local files are too large to send: Ray takes {LARGEST_UPLOAD >> 20} MiB, compressed, and the "
            f"largest is {largest} ({os.path.getsize(largest) / 2**20:,.0f} MiB). Put it where the cluster can read "
            "it, and name it by URI: s3://BUCKET/PATH, or file:///PATH for a folder that the head has."
        )
    return archive.getvalue()
