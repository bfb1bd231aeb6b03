#pragma once

#include "runtime/argument.h"
#include "runtime/core/libcuda.h"
#include "runtime/shared_library.h"

/// The CUDA driver of core/libcuda.h, with exceptions and destructors.
namespace tw::cuda {

enum DeviceAttribute : int {
  kMultiprocessors = TW_MULTIPROCESSORS,
  kMemoryKilohertz = 36,
  kMemoryBusBits = 37,
  kCapabilityMajor = TW_CAPABILITY_MAJOR,
  kCapabilityMinor = TW_CAPABILITY_MINOR,
};

[[noreturn]] void fail(const char* function, int status);

/// A function of the driver. Calling it throws std::runtime_error if it fails.
template <class... Parameters>
class Entry {
 public:
  Entry(const char* name, int (*function)(Parameters...)) : name_(name), function_(function) {}
  Entry(const SharedLibrary& library, const char* name)
      : Entry(name, library.find<int(Parameters...)>(name)) {}

  int status_of(Parameters... arguments) const noexcept { return function_(arguments...); }
  void operator()(Parameters... arguments) const {
    if (const int status = function_(arguments...)) fail(name_, status);
  }

 private:
  const char* name_;
  int (*function_)(Parameters...);
};

struct Driver {
  const tw_libcuda& table;
  SharedLibrary library{"libcuda.so.1"};  ///< For the functions that the table lacks.

#define TW_ENTRY(field, symbol, ...) Entry<__VA_ARGS__> field{table.field.name, table.field.call};
  TW_LIBCUDA(TW_ENTRY)
#undef TW_ENTRY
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
  ~InContext() { tw_leave_context(api_, was_pushed_); }

 private:
  const tw_libcuda* api_ = &driver().table;
  bool was_pushed_;
};

/// Lets this thread load code or take memory while a graph is being captured.
class RelaxedCapture {
 public:
  RelaxedCapture() = default;
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { tw_restore_capture(api_, mode_); }

 private:
  const tw_libcuda* api_ = &driver().table;
  int mode_ = tw_relax_capture(api_);
};

}  // namespace tw::cuda
