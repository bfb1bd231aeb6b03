"""Loop nests: algorithms, and schedules for them that are checked."""

from tilewright.loops._algorithm import Algorithm
from tilewright.loops._errors import IllegalSchedule, Instance
from tilewright.loops._schedule import Schedule

__all__ = ["Algorithm", "IllegalSchedule", "Instance", "Schedule"]
