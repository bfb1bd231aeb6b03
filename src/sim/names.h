#pragma once

#include <string>
#include <vector>

#include "sim/program.h"

/// What reports call threads and places.
namespace tw::sim {

/// "threads 0-31, 40 of block 2". The numbers must ascend.
std::string name_threads(int block, const std::vector<int>& threads);
std::string name_threads(int block, int first_thread, Mask lanes);

/// "A[3, 17]" for a global whose shape is known, else "A[209]".
std::string name_element(const Program& program, const Array& array, int64_t index);

/// The element at a shared address. Where buffers overlap, the one that `step` speaks of is meant.
std::string name_shared(const Program& program, const Step& step, int64_t address);

}  // namespace tw::sim
