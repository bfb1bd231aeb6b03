#pragma once

#include "loops/nest/nest.h"

namespace tw::loops {

/// A tile program that runs a nest. It must be compiled with exact products of float32.
///
/// Serial loops around parallel ones run on the host, and parallel ones are the grids of kernels.
Function generate(const Nest& nest, bool for_gpu);

}  // namespace tw::loops
