#pragma once

namespace tw::cuda {

/// An int32 on the device, zero at first, that only the launches of this stream use. A launch that
/// is being captured gets one to itself, since its graph may run in any stream. None is ever freed.
void* counter_for(void* context, void* stream);

}  // namespace tw::cuda
