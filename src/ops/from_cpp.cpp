/// The functions of tilewright/ops.h.

#include <algorithm>
#include <bit>

#include "api/caller.h"
#include "ops/operations.h"
#include "runtime/core/gpu.h"
#include "runtime/core_call.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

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

std::optional<Tensor> tensor_of(const std::optional<Array>& array) {
  return array ? std::optional(internal(*array)) : std::nullopt;
}

Extras extras_of(const Epilogue& epilogue) {
  return {tensor_of(epilogue.bias), epilogue.activation, tensor_of(epilogue.residual)};
}

FourBitWeight tensors_of(const QuantizedWeight& weight) {
  return {internal(weight.codes), internal(weight.scales), weight.format, weight.depth};
}

}  // namespace

void matmul(const Execution& on, const Array& a, const Array& b, const Array& out,
            const Epilogue& epilogue) {
  run(on, {out},
      [&](Caller& call) { matmul(call, internal(a), internal(b), extras_of(epilogue)); });
}

void linear(const Execution& on, const Array& x, const Array& weight, const Array& out,
            const Epilogue& epilogue) {
  run(on, {out},
      [&](Caller& call) { linear(call, internal(x), internal(weight), extras_of(epilogue)); });
}

void grouped_matmul(const Execution& on, const Array& x, const Array& weight, const Array& offsets,
                    const Array& out) {
  run(on, {out}, [&](Caller& call) {
    grouped_matmul(call, internal(x), internal(weight), internal(offsets));
  });
}

void conv2d(const Execution& on, const Array& x, const Array& weight, const Array& out,
            const Sweep& sweep, const Epilogue& epilogue) {
  run(on, {out}, [&](Caller& call) {
    conv2d(call, internal(x), internal(weight), sweep, extras_of(epilogue));
  });
}

void scaled_matmul(const Execution& on, const Array& a, const Array& b, const Array& a_scale,
                   const Array& b_scale, const Array& out, const std::optional<Array>& bias) {
  run(on, {out}, [&](Caller& call) {
    require_dtype("out", internal(out), kFloats);
    scaled_matmul(call, internal(a), internal(b), internal(a_scale), internal(b_scale),
                  tensor_of(bias), internal(out.dtype()));
  });
}

void quantize(const Execution& on, const Array& weight, const QuantizedWeight& out) {
  run(on, {out.codes, out.scales}, [&](Caller& call) {
    require_shape("weight", internal(weight), {kAny, out.depth});
    quantize(call, internal(weight), out.format, group_of(tensors_of(out)));
  });
}

void quantized_linear(const Execution& on, const Array& x, const QuantizedWeight& weight,
                      const Array& out, const std::optional<Array>& bias) {
  run(on, {out}, [&](Caller& call) {
    quantized_linear(call, internal(x), tensors_of(weight), tensor_of(bias));
  });
}

}  // namespace tilewright::ops
