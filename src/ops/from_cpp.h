#pragma once

#include <algorithm>
#include <bit>

#include "api/caller.h"
#include "ops/call.h"
#include "runtime/core/gpu.h"
#include "runtime/core_call.h"
#include "support/integer.h"

/// How a function of the public headers calls an operation.
namespace tilewright::ops {

class CppCall final : public CallFromCpp<Caller> {
 public:
  using CallFromCpp::CallFromCpp;

  Tensor allocate(tw::DType /*dtype*/, const Shape& /*shape*/) override {
    throw tw::InternalError("a result has no array");
  }

  std::byte* borrow(int64_t bytes, tw::Device device) override {
    if (const Array* array = scratch_array()) return next_of(internal(*array), bytes, device);
    if (const std::optional<void*> memory = allocated(bytes))
      return static_cast<std::byte*>(*memory);
    const tw_gpu* gpu = tw::call_core({}, tw_open_gpu, device.ordinal);
    Stream on = stream(device);
    const auto release = [=](void* memory) { tw_gpu_release(gpu, on, memory); };
    return static_cast<std::byte*>(
        keep({tw::call_core(tw::call_in(on), tw_gpu_allocate, gpu, bytes), release}));
  }

 private:
  std::byte* next_of(const Tensor& scratch, int64_t bytes, tw::Device device) {
    if (scratch.device != device || scratch.read_only || !scratch.is_dense())
      refuse("'scratch' must be dense and writable, and on ", device);
    const auto start = std::bit_cast<int64_t>(scratch.data);
    const int64_t offset = tw::round_up(start + used_, 256) - start;
    used_ = offset + bytes;
    if (used_ > scratch.span_bytes())
      refuse("'scratch' has ", scratch.span_bytes(), " bytes, but at least ", used_, " are needed");
    return scratch.data + offset;
  }

  int64_t used_ = 0;
};

template <class Operation>
void run(const Execution& on, std::initializer_list<Array> results, Operation operation) {
  guarded([&] {
    CppCall call(on);
    std::ranges::transform(results, call.results.begin(),
                           [](const Array& a) { return internal(a); });
    operation(call);
  });
}

inline std::optional<Tensor> tensor_of(const std::optional<Array>& array) {
  return array ? std::optional(internal(*array)) : std::nullopt;
}

}  // namespace tilewright::ops
