#pragma once

#include <string>

#include "sim/rig.h"

namespace tw::sim {

bool has_nvrtc();

/// Whether there is a GPU that runs code for sm_90a.
bool has_hopper();

/// The rig's kernel, compiled for sm_90a.
std::string compile_for_hopper(const Rig& rig);

/// The tensors after a run on the GPU. A kernel that hangs ends the process.
Tensors run_on_hopper(const Rig& rig);

}  // namespace tw::sim
