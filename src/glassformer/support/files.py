"""Writes files whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError


@contextmanager
def replacing(
    path: str | os.PathLike[str], *, durable: bool = True, draft: str | None = None
) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block ends well.

    A file that can be made again need not be `durable`, which waits for the disk. A caller that
    holds a lock may name the `draft`, so that it replaces the one that a killed run left.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device, not a file.")
    name = f"{target.name}.{draft}" if draft else os.urandom(6).hex()
    partial = target.with_name(f".{name}.partial{target.suffix}")
    try:
        partial.unlink(missing_ok=True)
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


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder to fill, which appears at `path` only if the block ends well. Nothing is replaced."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} exists already, and is not replaced. Name a new folder.")
    partial = target.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        partial.mkdir(parents=True)
        yield partial
        if target.exists():
            target.rmdir()
        partial.rename(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def locked(marker: Path, refusal: str) -> Iterator[None]:
    """Keeps other runs out, by a lock on a file that exists only meanwhile."""
    from filelock import FileLock, Timeout

    lock = FileLock(marker, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(refusal) from None
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOTSUP):  # a network disk may have no locks
            raise InputError(f"Cannot write in {marker.parent}: {error.strerror}.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            marker.unlink()
        lock.release()
