"""Writes files whole or not at all, and never over an input."""

import errno
import gzip
import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from ..support.errors import InputError

_inputs: list[os.stat_result] = []  # of the files that running jobs have read
_model_files: set[Path] = set()  # of every model and SAE that this process has opened


def cache_folder() -> Path | None:
    """Where results that can be made again are kept, unless GLASSFORMER_CACHE is "off"."""
    setting = os.environ.get("GLASSFORMER_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return None if setting == "off" else Path(setting or Path(home, "glassformer"))


@contextmanager
def protecting(file: Path | int) -> Iterator[None]:
    """Meanwhile no output may replace this input, which is a path or an open file's descriptor."""
    status = os.stat(file)  # noqa: PTH116 (Path's takes no descriptor)
    _inputs.append(status)
    try:
        yield
    finally:
        _inputs.remove(status)


def protect_model_files(paths: Iterable[Path]) -> None:
    _model_files.update(path.absolute() for path in paths)


def refuse_to_replace(*outputs: Path, models: bool = True) -> None:
    """Compares files by identity, so that a link, another spelling or a redirection cannot hide one."""
    for output in filter(os.path.exists, outputs):
        if any(os.path.samestat(output.stat(), status) for status in list(_inputs)):
            raise InputError(
                f"{output} is also the input, which is never replaced. Choose another name."
            )
        if models and any(map(output.samefile, filter(os.path.exists, list(_model_files)))):
            raise InputError(
                f"{output} is a file of the model or SAE, which is never replaced. Choose another name."
            )


def refuse_to_append(stream: TextIO) -> None:
    """A shell's >> may have opened an input as standard output."""
    with suppress(AttributeError, OSError):  # it need not be a file
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode) and any(
            os.path.samestat(status, own) for own in list(_inputs)
        ):
            raise InputError(
                "The output is redirected to the input, which is never changed. Choose another file."
            )


@contextmanager
def text_output(target: str | os.PathLike[str] | TextIO) -> Iterator[TextIO]:
    """A stream as it is, or a file that appears only when whole, gzipped if its name ends in .gz."""
    if not isinstance(target, str | os.PathLike):
        refuse_to_append(target)
        yield target
        return
    opener = gzip.open if is_gzipped(target) else open
    with (
        replacing(target) as draft,
        opener(draft, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def is_gzipped(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(".gz")


@contextmanager
def replacing(
    path: str | os.PathLike[str], *, durable: bool = True, is_model: bool = False
) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block ends well.

    A file that can be made again need not be `durable`, which waits for the disk. Only training
    may say that its output `is_model`, and so replace a model's file.
    """
    given = Path(path).expanduser()
    target = Path(os.path.realpath(given))
    if os.path.exists(target) and not target.is_file():  # noqa: PTH110 (Path's can raise)
        raise InputError(f"Cannot write {path}: it is a folder or a device, not a file.")
    refuse_to_replace(given, models=not is_model)
    with _draft_of(target, path) as draft:
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        if durable:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        draft.chmod(mode)
        refuse_to_replace(given, models=not is_model)  # a model may have been loaded meanwhile
        draft.replace(target)


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder to fill, which appears at `path` only if the block ends well. Nothing is replaced."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} exists already, and is not replaced. Name a new folder.")
    with _draft_of(target, path, parents=True) as draft:
        draft.mkdir()
        yield draft
        if target.exists():
            target.rmdir()
        draft.rename(target)


@contextmanager
def updated_folder(path: str | os.PathLike[str], earlier: Iterable[Path]) -> Iterator[Path]:
    """A folder to fill, whose files replace the `earlier` ones in `path` only if the block ends well.

    Other files there are left alone. Those at the top, which lead to the rest, are replaced last.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    with _draft_of(target, path) as draft:
        draft.mkdir()
        yield draft
        names = {file.relative_to(draft) for file in draft.rglob("*") if file.is_file()}
        for name in sorted(names, key=lambda name: -len(name.parts)):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(target / name)
        for name in set(earlier) - names:
            (target / name).unlink(missing_ok=True)


@contextmanager
def _draft_of(target: Path, name: object, parents: bool = False) -> Iterator[Path]:
    """A free path in a hidden folder beside the target.

    The folder's name follows from the target's, so a rerun clears what a killed run left.
    """
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]
    hidden = target.with_name(f".{digest}.partial")
    drafts = hidden / "draft"
    try:
        hidden.mkdir(parents=parents, exist_ok=True)
        with locked(hidden / "lock", f"Another run is writing {name}."):
            shutil.rmtree(drafts, ignore_errors=True)
            drafts.mkdir()
            try:
                yield drafts / target.name
            finally:
                shutil.rmtree(drafts, ignore_errors=True)
    except OSError as error:
        may_be_open = os.name == "nt" and isinstance(error, PermissionError)
        hint = " If another program has it open, close it there." if may_be_open else ""
        raise InputError(f"Cannot write {name}: {error.strerror or error}.{hint}") from error
    finally:
        with suppress(OSError):  # another run is using it
            hidden.rmdir()


@contextmanager
def locked(marker: Path, refusal: str) -> Iterator[None]:
    """Keeps other runs out, by a lock on a file that exists only meanwhile."""
    if sys.platform == "emscripten":  # a browser's tab is alone with its files
        yield
        return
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
