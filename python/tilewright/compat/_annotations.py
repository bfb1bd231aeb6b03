"""What a kernel may tell TileLang's passes. All but the first two are hints, and do nothing."""

import contextlib
import dataclasses
import enum
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tilewright._options import OWN_CONFIGS, OWN_FLAGS, Flags
from tilewright.compat._script import func_attr

__all__ = [
    "WSID",
    "WSInstr",
    "WSOpRef",
    "WSPipeline",
    "WSRole",
    "WSSchedule",
    "WSScope",
    "WSSync",
    "WSSyncKind",
    "annotate_compile_flags",
    "annotate_l2_hit_ratio",
    "annotate_pass_configs",
    "annotate_restrict_buffers",
    "annotate_ws_pipeline_depth",
    "annotate_ws_schedule",
    "block_name_suffix_context",
    "reads",
    "sblock_attr",
    "writes",
    "ws_op",
]


def annotate_compile_flags(flags: Flags) -> None:
    """Flags that come before those of `tw.jit` or `tw.compile`."""
    func_attr({OWN_FLAGS: flags})


def annotate_pass_configs(configs: Mapping[str, Any]) -> None:
    """Configs that those of `tw.jit` or `tw.compile` may override."""
    func_attr({OWN_CONFIGS: dict(configs)})


def _hint(*args: object, **kwargs: object) -> contextlib.AbstractContextManager[None]:
    """It may head a `with`, whose body runs as it is written."""
    return contextlib.nullcontext()


annotate_l2_hit_ratio = _hint
annotate_restrict_buffers = _hint  # Each call finds which tensors overlap.
sblock_attr = block_name_suffix_context = reads = writes = _hint
annotate_ws_pipeline_depth = annotate_ws_schedule = ws_op = _hint

# The parts of a schedule for warps. It only shares out work, as the compiler does itself.

WSID = "tl.ws_op_id"


class WSSyncKind(enum.Enum):
    PRODUCER_ACQUIRE, PRODUCER_COMMIT, CONSUMER_WAIT, CONSUMER_RELEASE = range(4)


class WSInstr:
    pass


@dataclasses.dataclass
class WSOpRef(WSInstr):
    id: str


@dataclasses.dataclass
class WSSync(WSInstr):
    kind: WSSyncKind
    pipeline: str
    stage: int = 0


for _kind in WSSyncKind:
    setattr(WSSync, _kind.name.lower(), staticmethod(functools.partial(WSSync, _kind)))


@dataclasses.dataclass
class WSRole:
    name: str
    warps_lo: int
    warps_hi: int
    max_nreg: int = 0


@dataclasses.dataclass
class WSPipeline:
    name: str
    buffers: Sequence[Any]
    depth: int


@dataclasses.dataclass
class WSScope:
    ROOT: ClassVar[str] = "tl.ws_scope_root"

    id: str
    bodies: Mapping[str, Sequence[WSInstr | str]]


@dataclasses.dataclass
class WSSchedule:
    num_warps: int
    roles: Sequence[WSRole]
    pipelines: Sequence[WSPipeline]
    scopes: Sequence[WSScope]
