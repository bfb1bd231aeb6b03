#pragma once

#include "primitives/device/algorithms.h"

namespace tw::primitives::gpu {

/// Adds to int64 counts, which the caller has cleared.
void add_to_counts(Program& p, const Binning& binning, const Columns& counts);

}  // namespace tw::primitives::gpu
