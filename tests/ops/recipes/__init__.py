"""Cases that only an old Paddle can export, one family a file. `record.py` stores them under `stored/`.

This package, `exporting.py` and `record.py` must run on Python 3.7, the last that Paddle 1.8 installs on.
"""


def recipe(types, release="1.8"):
    """Mark a function of a `Case` as covering these op types, when that release of Paddle exports it."""

    def mark(build):
        build.covers, build.release = types.split(), release
        return build

    return mark
