"""Writes files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block ends well.

    A file that can be made again need not be `durable`, which waits for the disk.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device, not a file.")
    partial = target.with_name(f".{os.urandom(6).hex()}.partial{target.suffix}")
    try:
        partial.touch(exist_ok=False)
        mode = (target if target.exists() else partial).stat().st_mode
        yield partial
        if durable:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        partial.chmod(mode)
        partial.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if partial.is_file():
            partial.unlink()
