"""Saves each batch's scores, so that a killed run need not repeat them.

The first line says what the scores depend on. Each other line is a hash of a batch's tokens, with
its scores. A resumed run reads its input again, and takes the scores for as long as the hashes agree.
"""

import hashlib
import json
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...engine.model import Model
from ...io.writing import locked
from ...support.errors import InputError
from ..predictors.windows import Scorer, Window
from ..record import describe, fingerprint

VERSION = 2  # version 1 lacks the model's config
_SECONDS_BETWEEN_SYNCS = 10


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


def version_1_window(output: Path) -> int | None:
    """The window of an unfinished run of version 1, whose default was the whole context."""
    with (
        suppress(OSError, ValueError, KeyError, TypeError),
        journal_path(output).open("rb") as file,
    ):
        header = json.loads(file.readline(2**20))
        return int(header["window"]) if header["glassformer_journal"] == 1 else None
    return None


class Journal:
    """Deletes itself when its `with` block succeeds, or if it has nothing to keep."""

    def __init__(
        self, output: Path, model: Model, settings: Mapping[str, object], *, restart: bool
    ) -> None:
        self._path = journal_path(output)
        self._synced = time.monotonic()
        basis = describe(model) | {"weights": fingerprint(model), **settings}
        self._config = json.loads(json.dumps(asdict(model.config)))  # as it will be read back
        self._is_unverified = False
        marker = output.with_name(f".{output.name}.lock")
        refusal = f"Another run is writing {output}. Wait for it, or choose another name."
        with ExitStack() as stack:
            try:
                self._file = stack.enter_context(self._path.open("a+b"))
            except OSError as error:
                raise InputError(f"Cannot write {output}: {error.strerror}.") from None
            stack.enter_context(locked(marker, refusal))
            self._begin(basis, restart)
            self._held = stack.pop_all()
        self._header_end = self._file.tell()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        can_delete = error is None or self._path.stat().st_size <= self._header_end
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()
        if can_delete:
            self._path.unlink(missing_ok=True)
        self._held.close()

    def cached(self, scorer: Scorer, batches: Iterator[list[Window]]) -> Iterator[list[float]]:
        """Each batch's scores, from the journal if they are there and otherwise from `scorer`."""
        for batch in batches:
            valid = self._file.tell()
            entry = self._read()
            if entry.get("batch") != _digest(batch):
                break
            if self._is_unverified:  # the header does not identify the model, so recheck a batch
                if not np.allclose(next(scorer(iter([batch]))), entry["scores"], rtol=1e-5):
                    raise self._refusal("is from a run whose model gave other scores")
                self._is_unverified = not entry["scores"]
            yield entry["scores"]
        else:
            return
        self._file.truncate(valid)
        digests = deque[str]()

        def noted() -> Iterator[list[Window]]:
            for windows in chain([batch], batches):
                digests.append(_digest(windows))
                yield windows

        for scores in scorer(noted()):
            self._append({"batch": digests.popleft(), "scores": scores})
            yield scores

    def _begin(self, basis: dict[str, object], restart: bool) -> None:
        self._file.seek(0)
        if restart or not self._path.stat().st_size:
            self._file.truncate(0)
            self._append({"glassformer_journal": VERSION, **basis, "config": self._config})
            return
        found = self._read()
        if found.pop("glassformer_journal", None) not in (1, VERSION):
            raise self._refusal("is not a journal that this version can resume")
        self._is_unverified = "config" not in found and not found.get("revision")
        config = found.pop("config", {})
        before = found | config
        now = basis | {key: self._config.get(key) for key in config}  # it may have gained fields
        for key in (*now, *before):
            if before.get(key) != now.get(key):
                was = f"{before.get(key)!r:.80}, not {now.get(key)!r:.80}"
                raise self._refusal(f"is from a run whose {key} was {was}")

    def _refusal(self, why: str) -> InputError:
        return InputError(
            f"{self._path} {why}. Repeat that run, or discard its work with --restart."
        )

    def _read(self) -> dict[str, Any]:
        """The next entry, or nothing if a kill cut it short."""
        line = self._file.readline(2**20)
        with suppress(ValueError):
            if line.endswith(b"\n") and isinstance(entry := json.loads(line), dict):
                return entry
        return {}

    def _append(self, entry: Mapping[str, object]) -> None:
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()
        if time.monotonic() - self._synced > _SECONDS_BETWEEN_SYNCS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()


def _digest(batch: list[Window]) -> str:
    return hashlib.blake2b(json.dumps(batch).encode(), digest_size=12).hexdigest()
