#include "lower/gpu/gpu_context.h"

#include "support/integer.h"

namespace tw {

void GpuContext::barrier(Code& code) const {
  code.run(Opcode::BarrierSync, {i32(barrier_id), i32(round_up(threads(), target.warp_size))});
}

const Buffer& GpuContext::registers(const Buffer& fragment) {
  Buffer& array = register_arrays[fragment];
  if (!array) array = sibling(fragment, Scope::Local, {fragment.storage_size()});
  return array;
}

}  // namespace tw
