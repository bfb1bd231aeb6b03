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

struct alignas(8) LaunchAttribute {
  enum Id : int { kClusterSize = 4, kMayStartEarly = 6 };

  Id id;
  int gap = 0;
  std::array<unsigned, 16> value{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// Memory of one device, not to be shared with other processes.
struct alignas(8) PoolProperties {
  int is_pinned = 1, handle_types = 0, is_on_device = 1, ordinal;
  std::array<char, 72> rest{};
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
  Entry<void**, unsigned> create_stream{library, "cuStreamCreate"};
  Entry<void*> destroy_stream{library, "cuStreamDestroy_v2"};
  Entry<void*, uint64_t*> stream_id{library, "cuStreamGetId"};
  Entry<void*, int*> capture_status{library, "cuStreamIsCapturing"};

  Entry<void**, size_t> allocate{library, "cuMemAlloc_v2"};
  Entry<void*> release{library, "cuMemFree_v2"};
  Entry<void**, const PoolProperties*> create_pool{library, "cuMemPoolCreate"};
  Entry<void*, int, void*> set_pool_attribute{library, "cuMemPoolSetAttribute"};
  Entry<void**, size_t, void*, void*> allocate_in_stream{library, "cuMemAllocFromPoolAsync"};
  Entry<void*, void*> release_in_stream{library, "cuMemFreeAsync"};
  Entry<void*, unsigned char, size_t, void*> fill_in_stream{library, "cuMemsetD8Async"};
  Entry<void*, const void*, size_t, void*> copy_in_stream{library, "cuMemcpyDtoDAsync_v2"};
  Entry<void*, size_t, unsigned> register_host_memory{library, "cuMemHostRegister_v2"};
  Entry<void**, void*, unsigned> device_address{library, "cuMemHostGetDevicePointer_v2"};
  Entry<void*, const void*, size_t> upload{library, "cuMemcpyHtoD_v2"};
  Entry<void*, const void*, size_t> download{library, "cuMemcpyDtoH_v2"};

  Entry<void**, const void*> load_module{library, "cuModuleLoadData"};
  Entry<void**, void*, const char*> find_function{library, "cuModuleGetFunction"};
  Entry<void*, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  Entry<int*, void*, int, size_t> resident_blocks{library,
                                                  "cuOccupancyMaxActiveBlocksPerMultiprocessor"};
  Entry<int*, void*, const LaunchConfig*> resident_clusters{library,
                                                            "cuOccupancyMaxActiveClusters"};
  Entry<const LaunchConfig*, void*, void**, void**> launch{library, "cuLaunchKernelEx"};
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

/// 13010 for CUDA 13.1.
int driver_version();

/// The context that other libraries in the process use for the device too.
void* primary_context(Device device);

/// Where scratch memory comes from. The device's own pool would give its memory back at every
/// synchronisation; this one does when another allocation of the process needs it.
void* scratch_pool(Device device);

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

/// Lets this thread load code or take memory while a graph is being captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { api_.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { api_.exchange_capture_mode.status_of(&mode_); }

 private:
  const Driver& api_ = driver();
  int mode_ = kRelaxedCapture;
};

}  // namespace tw::cuda
