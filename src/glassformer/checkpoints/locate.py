"""From a model's name to a folder that holds the files that are needed."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from ..io.writing import protect_model_files
from ..support.errors import CheckpointError
from .folder import (
    CONFIG,
    DESCRIBING_FILES,
    TOKENIZER_EXTRAS,
    TOKENIZER_FILES,
    WEIGHT_FILES,
    shard_names,
)

Name = str | os.PathLike[str]
Part = Literal["config", "tokenizer", "weights"]

# For each part: the sets of files that can supply it, best first, and the extras that go with it.
_ALTERNATIVES: dict[Part, list[tuple[str, ...]]] = {
    "config": [(CONFIG,)],
    "tokenizer": list(TOKENIZER_FILES),
    "weights": [(name,) for name in WEIGHT_FILES],
}
_EXTRAS: dict[Part, tuple[str, ...]] = {
    "config": ("generation_config.json",),
    "tokenizer": TOKENIZER_EXTRAS,
    "weights": (),
}
_HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)


def locate(name: Name, *parts: Part, revision: str | None = None) -> Path:
    """A local folder, or a snapshot from the hub. A whole cached one is used without any request."""
    base, own = split_revision(name)
    if own and revision:
        raise CheckpointError(f"{name} names its revision, so give no other.")
    folder = _find(base, parts, own or revision)
    protect_model_files(folder / file for file in (*DESCRIBING_FILES, *WEIGHT_FILES))
    return folder


def split_revision(name: Name) -> tuple[Name, str | None]:
    """NAME@REVISION is a branch, tag or commit on the hub, or a snapshot of a training run."""
    if not isinstance(name, str) or "@" not in name or os.path.isdir(os.path.expanduser(name)):  # noqa: PTH111, PTH112
        return name, None
    base, _, revision = name.rpartition("@")
    snapshot = os.path.join(os.path.expanduser(base), revision)  # noqa: PTH111, PTH118
    return (snapshot, None) if os.path.isdir(snapshot) else (base, revision)  # noqa: PTH112


def is_at_hand(name: str) -> bool:
    """Whether a hub model would load with nothing to download."""
    base, revision = split_revision(name)
    snapshot = _cached(str(base), revision or "main")
    return snapshot is not None and _is_complete(snapshot, ("config", "tokenizer", "weights"))


def _find(name: Name, parts: Collection[Part], revision: str | None) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise CheckpointError(f"A model is a hub name such as 'gpt2' or a folder, not {name!r}.")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for an unknown user)
    if name and os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        if revision and (path / revision).is_dir():
            raise CheckpointError(f"Only hub models have revisions. Name it {name}@{revision}.")
        if revision:
            kept = sorted((own.name for own in path.glob("step-*")), key=lambda n: (len(n), n))
            advice = f"It has {', '.join(kept):.200}" if kept else "Only hub models have revisions"
            raise CheckpointError(f"{name} has no snapshot {revision}. {advice}.")
        _require(str(name), parts, lambda file: (path / file).is_file())
        return path
    if os.path.isfile(path):  # noqa: PTH113
        raise CheckpointError(f"{name} is a file. Give the folder that holds it and {CONFIG}.")
    if not isinstance(name, str) or not _HUB_NAME.fullmatch(name):
        raise CheckpointError(f"{str(name)!r} is neither a folder nor the name of a hub model.")
    snapshot = _cached(name, revision or "main")
    if snapshot and _is_complete(snapshot, parts):
        _fetch_extras(name, snapshot, parts)
        return snapshot
    return _download(name, parts, revision)


def _choose(part: Part, has: Callable[[str], bool]) -> tuple[str, ...]:
    return next((files for files in _ALTERNATIVES[part] if all(map(has, files))), ())


def _require(name: str, parts: Collection[Part], has: Callable[[str], bool]) -> None:
    for part in parts:
        if not _choose(part, has):
            wanted = ", or ".join(" with ".join(files) for files in _ALTERNATIVES[part])
            raise CheckpointError(f"{name} has no {part}: it needs {wanted}.")


def _is_complete(snapshot: Path, parts: Collection[Part]) -> bool:
    def has(file: str) -> bool:
        return (snapshot / file).is_file() and all(
            (snapshot / shard).is_file() for shard in shard_names(snapshot / file)
        )

    return all(_choose(part, has) for part in parts)


def _no_exist_marker(snapshot: Path, file: str) -> Path:
    """Where the hub's cache records that a commit has no such file."""
    return snapshot.parent.parent / ".no_exist" / snapshot.name / file


def _mark_missing(snapshot: Path, parts: Collection[Part], listed: Collection[str]) -> None:
    with suppress(OSError):  # a read-only cache
        for file in (file for part in parts for file in _EXTRAS[part] if file not in listed):
            _no_exist_marker(snapshot, file).parent.mkdir(parents=True, exist_ok=True)
            _no_exist_marker(snapshot, file).touch()


def _fetch_extras(name: str, snapshot: Path, parts: Collection[Part]) -> None:
    """Another tool may have filled the cache with only the files that it needed."""
    from huggingface_hub.constants import HF_HUB_OFFLINE

    extras = (file for part in parts for file in _EXTRAS[part])
    absent = (file for file in extras if not (snapshot / file).exists())
    unknown = [file for file in absent if not _no_exist_marker(snapshot, file).exists()]
    if not unknown or HF_HUB_OFFLINE:
        return
    import huggingface_hub as hub

    try:
        listed = set(hub.list_repo_files(name, revision=snapshot.name))
        for file in listed.intersection(unknown):
            hub.hf_hub_download(name, file, revision=snapshot.name)
    except Exception:  # no network: the client passes on its HTTP library's errors
        return
    _mark_missing(snapshot, parts, listed)


def _cached(name: str, revision: str) -> Path | None:
    """Reads the hub cache's documented layout, as importing its client takes longer than a load."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    try:
        reference = repository / "refs" / revision
        commit = reference.read_text(encoding="ascii").strip() if reference.is_file() else revision
    except (OSError, ValueError):
        return None
    return repository / "snapshots" / commit if re.fullmatch("[0-9a-f]{40}", commit) else None


def _download(name: str, parts: Collection[Part], revision: str | None) -> Path:
    import huggingface_hub as hub

    def fetch(file: str) -> Path:
        return Path(hub.hf_hub_download(name, file, revision=revision))

    with hub_errors(name, revision):
        listed = set(hub.list_repo_files(name, revision=revision))
        _require(name, parts, listed.__contains__)
        # Extras come first, so that a snapshot that looks complete is complete.
        files = [file for part in parts for file in _EXTRAS[part] if file in listed]
        files += [file for part in parts for file in _choose(part, listed.__contains__)]
        for file in files:
            path = fetch(file)
            for shard in shard_names(path):
                fetch(shard)
        _mark_missing(path.parent, parts, listed)
        return path.parent


@contextmanager
def hub_errors(name: str, revision: str | None) -> Iterator[None]:
    """Turns the client's errors into ones that name the cause."""
    from huggingface_hub import errors

    try:
        yield
    except CheckpointError:
        raise
    except errors.RevisionNotFoundError as error:
        raise CheckpointError(f"{name} has no revision {revision!r}.") from error
    except errors.GatedRepoError as error:
        message = f"{name} is gated. Accept its terms on huggingface.co and run `hf auth login`."
        raise CheckpointError(message) from error
    except errors.RepositoryNotFoundError as error:
        message = (
            f"There is no folder {name!r}, and no public model of that name on the hub. If it is "
            "private, run `hf auth login`."
        )
        raise CheckpointError(message) from error
    except Exception as error:  # the client passes on its HTTP library's errors, whichever that is
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        name += f"@{revision}" if revision else ""
        raise CheckpointError(
            f"{name!r} is not a folder, is not in the cache, and could not be downloaded. Check the "
            f"name and the network, or give a model's folder. ({reason})"
        ) from error
