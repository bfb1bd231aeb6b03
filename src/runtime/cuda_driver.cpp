#include "runtime/cuda_driver.h"

#include "runtime/core/gpu.h"
#include "runtime/core_call.h"

namespace tw::cuda {

void fail(const char* function, int status) {
  tw_call call{};
  tw_cuda_fail(&call, function, status);
  throw_failure(call.status);
}

const Driver& driver() {
  static const auto* const driver = new Driver{*call_core({}, tw_cuda)};
  return *driver;
}

bool has_gpu() { return tw_has_gpu(); }

Device current_device() { return {call_core({}, tw_current_gpu)}; }

int attribute(Device device, DeviceAttribute which) {
  return call_core({}, tw_gpu_attribute, device.ordinal, which);
}

void* primary_context(Device device) { return call_core({}, tw_open_gpu, device.ordinal)->context; }

InContext::InContext(void* context) : was_pushed_(call_core({}, tw_enter_context, api_, context)) {}

}  // namespace tw::cuda
