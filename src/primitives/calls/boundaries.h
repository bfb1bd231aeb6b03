#pragma once

#include "primitives/calls/job.h"

/// The two ways to cut a sequence into parts: runs of equal keys, and offsets.
namespace tw::primitives {

/// For each key, whether it is the first or differs from the one before it.
Items heads_of(Program& p, const Items& keys);

/// An input of integers, with at least one.
Job::Input offsets_for(Job& job, const Sequence& offsets);

/// An offset as an int64 from 0 to `length`.
Expr offset_at(Program& p, const Items& offsets, const Expr& i, const Expr& length);

/// Reports a fall between two offsets; or between the one at `i` and that before it.
void require_rise(Program& p, const Expr& offset, const Expr& next);
void require_rise(Program& p, const Items& offsets, const Expr& i, const Expr& length);

}  // namespace tw::primitives
