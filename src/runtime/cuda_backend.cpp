#include <iostream>

#include "runtime/core/cuda_device.h"
#include "runtime/core_call.h"
#include "runtime/cuda_driver.h"
#include "runtime/host_program.h"

namespace tw {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(const HostProgram& program, const std::string& cubin, Device device)
      : program_(program),
        gpu_(call_core({}, tw_open_gpu, device.ordinal)),
        device_(call_core({}, tw_on_gpu, gpu_, &program.plan(), cubin.data()), tw_free_gpu_device) {
    call_core(call_in(nullptr), tw_load_module, device_.get());
  }

  /// Prints the failures that nobody has asked about.
  ~CudaBackend() override {
    while (const char* failure = tw_take_report(device_.get()))
      std::cerr << cat("tilewright: ", failure, '\n');
  }

  void* allocate(int64_t bytes, Stream stream) override {
    return call_core(call_in(stream), tw_gpu_allocate, gpu_, bytes);
  }

  void release(void* memory, Stream stream) noexcept override {
    tw_gpu_release(gpu_, stream, memory);
  }

  void copy(void* to, const void* from, int64_t bytes, Stream stream) override {
    const cuda::InContext in_context(gpu_->context);
    cuda::driver().copy_in_stream(to, from, bytes, stream);
  }

  void* counters(int64_t count, Stream stream) override {
    return call_core(call_in(stream), tw_gpu_counters, gpu_, count);
  }

  void launch(size_t index, int64_t grid, void** arguments, Stream stream) override {
    call_core(call_in(stream),
              [&](tw_call* call) { device_->launch(device_.get(), call, index, grid, arguments); });
  }

  void raise_report(bool is_from_earlier_call) override {
    if (const char* failure = tw_take_report(device_.get())) {
      throw program_.fault(
          failure, is_from_earlier_call ? " (in an earlier call; this one has not run)" : "");
    }
  }

 private:
  const HostProgram& program_;
  const tw_gpu* gpu_;
  std::unique_ptr<tw_device, void (*)(tw_device*)> device_;
};

}  // namespace

std::unique_ptr<Backend> load_on_gpu(const HostProgram& program, const std::string& cubin,
                                     Device device) {
  return std::make_unique<CudaBackend>(program, cubin, device);
}

}  // namespace tw
