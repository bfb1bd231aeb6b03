#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// The large inputs of which threads read each element about once. If their lines leave L2 first,
/// they displace neither what is still to be read, nor dirty lines, which must be written back.
std::vector<Buffer> streamed_inputs(const Stmt& body, const GpuEnv& env);

}  // namespace tw
