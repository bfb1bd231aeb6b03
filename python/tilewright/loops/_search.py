"""A beam search through the cost model's decisions, by the clock."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _tensors

Choices = tuple[int, ...]
Build = Callable[[Choices], tuple[list[int], Sequence[str], Callable[[], Any]]]
"""From choices to: how many options each decision had, the commands, and a maker of the kernel."""


def best_choices(build: Build, arguments: Sequence[Any], beam: int, device: str) -> Choices:
    """Settles one decision after another, and keeps the `beam` fastest ways after each."""
    from tqdm.auto import tqdm

    from tilewright.profiler import do_bench

    times: dict[Sequence[str], float] = {}
    build = functools.cache(build)

    def time_of(choices: Choices) -> float:
        _, commands, make = build(choices)
        if commands not in times:
            run = functools.partial(make(), *_tensors.copies(arguments))
            times[commands] = do_bench(run, 0, 20, return_mode="min", device=device)
        return times[commands]

    def successors(choices: Choices) -> list[Choices]:
        options = build(choices)[0][len(choices) : len(choices) + 1]
        return [(*choices, option) for option in range(options[0])] if options else [choices]

    ways: list[Choices] = [()]
    with tqdm(desc="timing schedules", total=len(build(())[0]), unit="decision") as bar:
        while (wider := [way for known in ways for way in successors(known)]) != ways:
            ways = sorted(wider, key=time_of)[:beam]
            bar.set_postfix_str(f"{time_of(ways[0]):.3g} ms")
            bar.update()
    return ways[0]
