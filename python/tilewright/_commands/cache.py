"""List or clear the disk cache."""

import argparse
import pathlib
import signal

from tilewright import _native


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(clears=False)
    actions = parser.add_subparsers(metavar="action")
    actions.add_parser("list", help="list the binaries, the last used first (the default)")
    clear = actions.add_parser("clear", help="remove the binaries, and keep the tuning records")
    clear.add_argument("--tuning", action="store_true", help="remove the tuning records too")
    clear.set_defaults(clears=True)


def execute(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    if not _native.settings().cache_folder:
        raise RuntimeError("there is no cache, as neither TILEWRIGHT_CACHE_DIR nor HOME is set")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A long list is often cut short by `head`.
    if given.clears:
        _clear(given.tuning)
    else:
        _list()
    return 0


def summary() -> str:
    settings, entries = _native.settings(), _native.cache_entries()
    size = _size(sum(size for _, _, size, _ in entries))
    return (
        f"{settings.cache_folder}: {_count(len(entries), 'binary', 'binaries')} of at most "
        f"{settings.cache_capacity} ({size}), and {_records(len(_tuning_records()))}"
    )


def _list() -> None:
    rows = [
        (key[:12], _size(size), _age(idle), "(damaged)" if label is None else label or "(unnamed)")
        for key, label, size, idle in _native.cache_entries()
    ]
    for key, size, age, label in [("Key", "Size", "Last used", "Kernel"), *rows] if rows else []:
        print(f"{key:12}  {size:>9}  {age:>12}  {label}")
    print(summary())


def _clear(tuning_too: bool) -> None:
    binaries, records = _count(_native.clear_cache(), "binary", "binaries"), _tuning_records()
    if tuning_too:
        for record in records:
            record.unlink(missing_ok=True)
        print(f"Removed {binaries} and {_records(len(records))}.")
    elif records:
        print(f"Removed {binaries}, and kept {_records(len(records))}; --tuning removes those too.")
    else:
        print(f"Removed {binaries}.")


def _tuning_records() -> list[pathlib.Path]:
    return list(pathlib.Path(_native.settings().cache_folder).glob("tuning-v[0-9]*/*.json"))


def _count(n: int, one: str, many: str) -> str:
    return f"{n} {one if n == 1 else many}"


def _records(n: int) -> str:
    return _count(n, "tuning record", "tuning records")


def _size(size: int) -> str:
    return f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{size / 2**10:.0f} KiB"


def _age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"
