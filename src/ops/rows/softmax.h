#pragma once

#include "ops/rows/program.h"

namespace tilewright::ops {

/// A row's greatest element, and the sum of its exponentials relative to that.
Value exponentials(Row& row, Input X);

}  // namespace tilewright::ops
