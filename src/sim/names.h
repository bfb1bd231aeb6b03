#pragma once

#include <string>
#include <vector>

#include "sim/place.h"
#include "sim/warp_step.h"

/// What reports call threads and places.
namespace tw::sim {

/// "threads 0-31, 40 of block 2". The numbers must ascend.
std::string name_threads(int block, const std::vector<int>& threads);
std::string name_threads(int block, int first_thread, Mask lanes);

/// " of rank 3", or nothing outside a world.
inline std::string name_rank(const Launched& launch) {
  return launch.rank < 0 ? "" : cat(" of rank ", launch.rank);
}

/// The buffer as the program had it, before lowering gave it stages or made it flat.
const BufferInfo& as_declared(const Buffer& buffer);

/// "A[3, 17]", in the program's own indices, for the element at a flat `index`; "A[209]" if they
/// cannot be known. For a local array it matters whose it is.
std::string name_element(const Program& program, const Array& array, int64_t index, int thread = 0);

/// The element at a shared address. Where tiles overlap, the one that `step` speaks of is meant.
std::string name_shared(const Program& program, const Step& step, int64_t address);

std::string name_place(const WarpStep& step, const Place& place);

}  // namespace tw::sim
