"""Choices on disk. docs/tuning.md describes the format."""

import contextlib
import hashlib
import json
import os
import pathlib
import tempfile
from typing import Any, NamedTuple

from tilewright import _native
from tilewright.autotuner._candidates import Candidate

_FORMAT = 1


class Verdict(NamedTuple):
    winner: int
    latency: float
    ref_latency: float | None


def _canonical(key: object) -> str:
    return json.dumps(key, sort_keys=True, separators=(",", ":"))


def _path(key: dict[str, Any]) -> pathlib.Path | None:
    folder = _native.cache_folder()
    digest = hashlib.sha256(_canonical(key).encode()).hexdigest()
    return pathlib.Path(folder, f"tuning-v{_FORMAT}", f"{digest}.json") if folder else None


def load(key: dict[str, Any]) -> Verdict | None:
    """The stored verdict, unless there is none or it is damaged."""
    path = _path(key)
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(path.read_text()) if path else {}
        winner, reference = record["winner"], record["ref_latency"]
        belongs = record["format"] == _FORMAT and _canonical(record["key"]) == _canonical(key)
        if belongs and winner >= 0 and key["programs"][winner] is not None:
            latency = float(record["trials"][winner]["latency"])
            return Verdict(winner, latency, None if reference is None else float(reference))
    return None


def store(key: dict[str, Any], verdict: Verdict, candidates: list[Candidate]) -> None:
    """Writes a record, whole or not at all. A cache that cannot be written is done without."""
    path = _path(key)
    if path is None:
        return
    record = {
        "format": _FORMAT,
        "key": key,
        "winner": verdict.winner,
        "ref_latency": verdict.ref_latency,
        "trials": [
            {"config": repr(c.config), "latency": c.latency, "error": c.failure()}
            for c in candidates
        ],
    }
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            draft = pathlib.Path(drafts, "record")
            draft.write_text(json.dumps(record, indent=1))
            os.replace(draft, path)
