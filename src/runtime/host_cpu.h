#pragma once

#include "target/target.h"

namespace tw {

/// Those of core/cpu_extensions.h that code for this target uses.
int extensions_of(const CpuTarget& target);

}  // namespace tw
