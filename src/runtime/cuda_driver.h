#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "runtime/argument.h"
#include "runtime/shared_library.h"

/// The part of the CUDA driver's interface that Tilewright uses, found with dlopen so that neither
/// building nor importing needs CUDA. Handles and device addresses are plain pointers here.
namespace tw::cuda {

enum DeviceAttribute : int { kMultiprocessors = 16, kCapabilityMajor = 75, kCapabilityMinor = 76 };
constexpr int kMaxDynamicSharedBytes = 8;
constexpr int kRelaxedCapture = 2;

struct alignas(128) TensorMap {
  std::array<uint64_t, 16> words;
};

/// A CUlaunchAttribute that gives the size of a cluster.
struct alignas(8) ClusterAttribute {
  int id = 4;
  int gap = 0;
  std::array<unsigned, 16> size{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void* stream;
  ClusterAttribute* attributes;
  unsigned attribute_count;
};

[[noreturn]] void fail(const char* function, int status);

/// A function of the driver. Calling it throws std::runtime_error if it fails.
template <class... Parameters>
class Entry {
 public:
  Entry(const SharedLibrary& library, const char* name)
      : name_(name), function_(library.find<int(Parameters...)>(name)) {}

  int status_of(Parameters... arguments) const noexcept { return function_(arguments...); }
  void operator()(Parameters... arguments) const {
    if (const int status = function_(arguments...)) fail(name_, status);
  }

 private:
  const char* name_;
  int (*function_)(Parameters...);
};

struct Driver {
  SharedLibrary library{"libcuda.so.1"};

  Entry<unsigned> init{library, "cuInit"};
  Entry<int*> version{library, "cuDriverGetVersion"};
  Entry<int, const char**> error_name{library, "cuGetErrorName"};
  Entry<int, const char**> error_text{library, "cuGetErrorString"};

  Entry<int*> device_count{library, "cuDeviceGetCount"};
  Entry<int*, int> device{library, "cuDeviceGet"};
  Entry<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};
  Entry<void**, int> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Entry<void**> current_context{library, "cuCtxGetCurrent"};
  Entry<int*> current_device{library, "cuCtxGetDevice"};
  Entry<void*> push_context{library, "cuCtxPushCurrent_v2"};
  Entry<void**> pop_context{library, "cuCtxPopCurrent_v2"};
  Entry<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  Entry<void*> synchronize{library, "cuStreamSynchronize"};

  Entry<void**, size_t> allocate{library, "cuMemAlloc_v2"};
  Entry<void*> release{library, "cuMemFree_v2"};
  Entry<void**, size_t, void*> allocate_in_stream{library, "cuMemAllocAsync"};
  Entry<void*, void*> release_in_stream{library, "cuMemFreeAsync"};
  Entry<void*, const void*, size_t> upload{library, "cuMemcpyHtoD_v2"};
  Entry<void*, const void*, size_t> download{library, "cuMemcpyDtoH_v2"};

  Entry<void**, const void*> load_module{library, "cuModuleLoadData"};
  Entry<void**, void*, const char*> find_function{library, "cuModuleGetFunction"};
  Entry<void*, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  Entry<int*, void*, int, size_t> resident_blocks{library,
                                                  "cuOccupancyMaxActiveBlocksPerMultiprocessor"};
  Entry<int*, void*, const LaunchConfig*> resident_clusters{library,
                                                            "cuOccupancyMaxActiveClusters"};
  Entry<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
        void**>
      launch{library, "cuLaunchKernel"};
  Entry<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**>
      launch_together{library, "cuLaunchCooperativeKernel"};
  Entry<TensorMap*, int, uint32_t, void*, const int64_t*, const int64_t*, const int*, const int*,
        int, int, int, int>
      encode_tensor_map{library, "cuTensorMapEncodeTiled"};
};

/// The driver, started. Throws std::runtime_error, with the reason, if there is no usable GPU.
const Driver& driver();
bool has_gpu();

/// The device of the calling thread's context, or else the first.
Device current_device();

int attribute(Device device, DeviceAttribute which);

/// The context that other libraries in the process use for the device too.
void* primary_context(Device device);

/// Makes a context current for as long as it lives.
class InContext {
 public:
  explicit InContext(void* context);
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();

 private:
  bool pushed_ = false;
};

}  // namespace tw::cuda
