"""Compiles with our back end or one of torch's, and keeps what ours reports."""

import contextlib
import logging
import os
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

import torch
from fuzz.compare import TARGETS

OURS = "tilewright"

# pytest would show hundreds of empty records from it with each failure.
logging.getLogger("torch.__trace").disabled = True


@dataclass
class Compiler:
    target: str
    backend: str = OURS
    graphs: int = 0
    kernels: int = 0
    foreign: Counter = field(default_factory=Counter)

    @property
    def device(self):
        return "cuda" if self.target.startswith("cuda") else "cpu"

    def _note(self, report):
        self.graphs += 1
        self.kernels += len(report.kernels)
        self.foreign.update(report.foreign)

    @contextlib.contextmanager
    def compiled(self, function, **arguments):
        """The compiled function, whose calls and backward passes belong within the block."""
        if self.backend == OURS:
            arguments["options"] = {"report": self._note}
        torch.compiler.reset()
        with mock.patch.dict(os.environ, TILEWRIGHT_TARGET=TARGETS[self.target]):
            yield torch.compile(function, backend=self.backend, **arguments)


def quietly(judge, *arguments):
    """For a campaign's workers."""
    logging.disable(logging.CRITICAL)
    return judge(*arguments)
