// A stand-in for the HIP runtime. It is compiled against the real headers, so it has their
// prototypes. It says what is launched. MOCK_POINTERS has the digits of the parameters that must
// point at its memory, and each launch adds 1 to the first int32 of those.

#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

/// Of the allocations, by their ends.
static auto& starts = *new std::map<void*, void*>;

hipError_t hipInit(unsigned flags) {
  return flags == 0 && !std::getenv("NO_GPU") ? hipSuccess : hipErrorNoDevice;
}
const char* hipGetErrorString(hipError_t status) {
  return status == hipErrorNoDevice ? "no device" : "bad call";
}
hipError_t hipDeviceSynchronize() { return hipSuccess; }

hipError_t hipMalloc(void** memory, size_t bytes) {
  *memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  starts[static_cast<char*>(*memory) + bytes] = *memory;
  return hipSuccess;
}

hipError_t hipFree(void* memory) {
  std::free(memory);
  return hipSuccess;
}

hipError_t hipMemcpyHtoD(hipDeviceptr_t to, void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

hipError_t hipMemcpyDtoD(hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes) {
  return hipMemcpyHtoD(to, from, bytes);
}
hipError_t hipMemcpyDtoH(void* to, hipDeviceptr_t from, size_t bytes) {
  return hipMemcpyHtoD(to, from, bytes);
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  constexpr int kMachineByte = 18, kAmdGpu = 224;
  *module = nullptr;
  return static_cast<const unsigned char*>(image)[kMachineByte] == kAmdGpu ? hipSuccess
                                                                           : hipErrorInvalidImage;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t, const char* name) {
  *function = reinterpret_cast<hipFunction_t>(strdup(name));
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz,
                                 unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                 hipStream_t stream, void** parameters, void** extra) {
  std::printf("%s %u %u %u %u %u %u %u\n", reinterpret_cast<char*>(function), gx, gy, gz, bx, by,
              bz, shared);
  std::fflush(stdout);
  for (const char* digit = std::getenv("MOCK_POINTERS"); digit && *digit; ++digit) {
    void* pointer = *static_cast<void**>(parameters[*digit - '0']);
    const auto end = starts.upper_bound(pointer);
    if (end == starts.end() || pointer < end->second) return hipErrorInvalidValue;
    ++*static_cast<int*>(pointer);
  }
  return stream == nullptr && extra == nullptr ? hipSuccess : hipErrorInvalidValue;
}
