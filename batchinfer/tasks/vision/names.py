"""The name of each of a model's classes, from `--labels` or its own yml. A list that does not fit is refused."""

import re

from batchinfer.errors import Refused
from batchinfer.storage import Location, redact
from batchinfer.tasks.dictionaries import read_entries, read_text
from batchinfer.tasks.vision.dialects import OwnSteps


def characters(path: str | None, own: OwnSteps, classes: int, space: bool | None, folder: Location) -> list[str]:
    """CTC's blank, the dictionary's characters and, unless the model was trained without it, the space."""
    if path:
        # Not `splitlines` or a plain `strip`: dictionaries list line separators and spaces of all kinds.
        lines = [line.strip(" \t") or line for line in re.split("\r\n?|\n", read_text(path, "labels").rstrip("\r\n"))]
        entries = lines if len(lines) + 2 == classes else list(filter(None, lines))
    elif own.labels:
        entries = own.labels
    else:
        beside = [str(entry.location) for entry in folder.entries() if entry.location.name.endswith(".txt")]
        hint = f", such as {beside[0]}" if beside else ""
        raise Refused(f"Recognition needs the model's dictionary, with one character a line. Give --labels FILE{hint}.")
    if space is None:
        # A file that has lost a line would fit too, without the space, and shift every character after that line.
        space = not (len(entries) + 1 == classes and (not path or entries[-1] == " "))
    if len(entries) + 1 + space != classes:
        cure = " If it was trained without the space, add --set space=false." if len(entries) + 1 == classes else ""
        raise Refused(
            f"The dictionary {redact(path or own.file)} has {len(entries)} characters, but the model has {classes} "
            f"classes, so it needs {classes - 1 - space}. Give the one that it was trained with as --labels.{cure}"
        )
    return ["", *entries, *[" "] * space]


def labels(path: str | None, own: OwnSteps, counts: tuple[int, ...]) -> list[str] | None:
    """`counts` are the lengths that fit the model; none if it does not tell."""
    found = _read_labels(path) if path else own.labels
    if found and counts and len(found) not in counts:
        raise Refused(
            f"{redact(path or own.file)} has {len(found)} labels, but the model has {counts[0]} classes. "
            "Give its own list as --labels, with one label a line."
        )
    return found


def _read_labels(path: str) -> list[str]:
    entries = sorted(read_entries(path, "labels"))
    if [number for number, _ in entries] != list(range(len(entries))):
        raise Refused(f"The ids in --labels {redact(path)} must be 0 to {len(entries) - 1}, each once.")
    return [word.strip() for _, word in entries if word.strip()]
