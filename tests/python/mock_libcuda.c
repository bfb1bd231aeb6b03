// A stand-in for the CUDA driver that runs nothing, and prints what it is asked to do. It has one
// sm_90 device with 6 multiprocessors, whose memory is the host's. MOCK_MAJOR gives it another
// generation, and MOCK_VERSION another release. With MOCK_ARGUMENTS, it tells all about maps and
// launches, and so many of their arguments. MOCK_CAPTURING makes every stream a graph's, and with
// MOCK_REPORTS a launch stores 1 through its argument of that number.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201 };

static int primary;
static __thread int depth;

#define SAY(...) (getenv("MOCK_QUIET") ? 0 : (printf(__VA_ARGS__), puts(""), fflush(stdout)))
#define DETAIL(...) (getenv("MOCK_ARGUMENTS") ? SAY(__VA_ARGS__) : 0)
#define NEEDS_CONTEXT \
  if (depth == 0) return INVALID_CONTEXT

static int setting(const char* name, int otherwise) {
  return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int cuInit(unsigned flags) { return flags; }
int cuDriverGetVersion(int* version) { return *version = setting("MOCK_VERSION", 13000), 0; }
int cuGetErrorName(int status, const char** name) { return *name = "MOCK_ERROR", 0; }
int cuGetErrorString(int status, const char** text) { return *text = "refused", 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, ordinal != 0; }
int cuDeviceGetName(char* name, int size, int device) { return strncpy(name, "Mock", size), 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  *value = which == 16 ? 6 : which == 75 ? setting("MOCK_MAJOR", 9) : 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int device) { return *context = &primary, 0; }
int cuCtxGetCurrent(void** context) { return *context = depth ? &primary : NULL, 0; }
int cuCtxGetDevice(int* device) { return *device = 0, depth ? 0 : INVALID_CONTEXT; }
int cuCtxPushCurrent_v2(void* context) { return ++depth, context != &primary; }
int cuCtxPopCurrent_v2(void** context) { return --depth < 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { return 0; }
int cuStreamSynchronize(void* stream) { return SAY("synchronize"), 0; }
int cuStreamCreate(void** stream, unsigned flags) { return *stream = &primary, 0; }
int cuStreamDestroy_v2(void* stream) { return 0; }
int cuStreamGetId(void* stream, uint64_t* id) { return *id = (uint64_t)stream, 0; }
int cuStreamIsCapturing(void* stream, int* status) {
  return *status = setting("MOCK_CAPTURING", 0), 0;
}

int cuMemsetD8Async(void* memory, unsigned char byte, size_t size, void* stream) {
  return memset(memory, byte, size), 0;
}
int cuMemAlloc_v2(void** memory, size_t size) {
  NEEDS_CONTEXT;
  return posix_memalign(memory, 256, size);
}
int cuMemFree_v2(void* memory) { return free(memory), SAY("free"), 0; }
int cuMemPoolCreate(uint64_t** pool, const int* properties) {
  return *pool = calloc(1, sizeof **pool), properties[0] != 1 || properties[2] != 1;
}
int cuMemPoolSetAttribute(uint64_t* pool, int which, uint64_t* value) {
  return *pool = *value, which != 4;
}
int cuMemHostRegister_v2(void* memory, size_t size, unsigned flags) { return !(flags & 2); }
int cuMemHostGetDevicePointer_v2(void** mapped, void* memory, unsigned flags) {
  return *mapped = memory, 0;
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t size, void* stream) {
  return memcpy(to, from, size), SAY("copy %zu", size), 0;
}
int cuMemAllocFromPoolAsync(void** memory, size_t size, const uint64_t* pool, void* stream) {
  if (*pool < size) return INVALID_VALUE;  // It would give the memory back at the next wait.
  SAY("scratch %zu stream %zu", size, (size_t)stream);
  return cuMemAlloc_v2(memory, size);
}
int cuMemFreeAsync(void* memory, void* stream) { return cuMemFree_v2(memory); }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t size) {
  return memcpy(to, from, size), SAY("upload %zu", size), 0;
}
int cuMemcpyDtoH_v2(void* to, const void* from, size_t size) {
  return memcpy(to, from, size), SAY("download %zu", size), 0;
}

int cuModuleLoadData(void** module, const void* image) {
  NEEDS_CONTEXT;
  if (strstr(image, "\n.target sm_")) return *module = &primary, SAY("load PTX"), 0;
  return *module = &primary, SAY("load"), memcmp(image, "\177ELF", 4) != 0;
}
int cuModuleGetFunction(void** function, void* module, const char* name) {
  return *function = calloc(1, sizeof(int)), 0;
}
int cuFuncSetAttribute(int* function, int which, int value) {
  return *function = value, which != 8;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, void* function, int threads,
                                                size_t shared) {
  return *count = 1, 0;
}
int cuOccupancyMaxActiveClusters(int* count, void* function, const unsigned* config) {
  const unsigned* attribute;
  memcpy(&attribute, config + 10, sizeof attribute);
  if (config[12] != 1 || attribute[0] != 4 || config[0] % attribute[2] != 0) return INVALID_VALUE;
  return *count = 6 / attribute[2], 0;
}

int cuLaunchCooperativeKernel(void* function, unsigned x, unsigned y, unsigned z, unsigned threads,
                              unsigned ty, unsigned tz, unsigned shared, void* stream,
                              void** arguments) {
  NEEDS_CONTEXT;
  return SAY("launch together %u of %u stream %zu", x, threads, (size_t)stream),
         y * z * ty * tz != 1;
}

typedef struct {
  unsigned grid[3], block[3], shared;
  void* stream;
  const unsigned* attributes;
  unsigned attribute_count;
} Config;

int cuLaunchKernelEx(const Config* c, int* function, void** arguments, void** extra) {
  NEEDS_CONTEXT;
  if (c->grid[0] == 0 || c->grid[1] * c->grid[2] * c->block[1] * c->block[2] != 1 ||
      (int)c->shared > *function || extra)
    return INVALID_VALUE;
  DETAIL("threads %u shared %u attributes %u", c->block[0], c->shared, c->attribute_count);
  if (c->attribute_count) DETAIL("attribute %u is %u", c->attributes[0], c->attributes[2]);
  for (int i = 0; i < setting("MOCK_ARGUMENTS", 0); ++i)
    SAY("argument %u", *(unsigned*)arguments[i]);
  if (getenv("MOCK_REPORTS")) **(unsigned**)arguments[setting("MOCK_REPORTS", 0)] = 1;
  return SAY("launch %u stream %zu", c->grid[0], (size_t)c->stream), 0;
}

int cuTensorMapEncodeIm2col(void* map, int type, uint32_t rank, void* data, const uint64_t* extents,
                            const uint64_t* strides, const int* lower, const int* upper,
                            uint32_t channels, uint32_t pixels, const uint32_t* steps) {
  if ((size_t)map % 64 || (size_t)data % 16 || rank < 3 || rank > 5) return INVALID_VALUE;
  for (uint32_t i = 1; i + 1 < rank; ++i) {
    SAY("walk over %zu by %zu from %d to %d stride %u", extents[i], strides[i - 1], lower[i - 1],
        upper[i - 1], steps[i]);
  }
  SAY("im2col type %d channels %u pixels %u", type, channels, pixels);
  return 0;
}

int cuTensorMapEncodeTiled(void* map, int type, uint32_t rank, void* data, const uint64_t* extents,
                           const uint64_t* strides, const uint32_t* box, const uint32_t* steps,
                           int interleave, int swizzle, int promotion, int fill) {
  if ((size_t)map % 64 || (size_t)data % 16 || rank < 1 || rank > 5) return INVALID_VALUE;
  for (uint32_t i = 0; i < rank; ++i) {
    if (!extents[i] || box[i] < 1 || box[i] > 256 || steps[i] != 1) return INVALID_VALUE;
    if (i > 0 && strides[i - 1] % 16) return INVALID_VALUE;
    DETAIL("axis of %zu by %zu box %u", extents[i], i ? strides[i - 1] : 0, box[i]);
  }
  DETAIL("interleave %d swizzle %d promotion %d fill %d", interleave, swizzle, promotion, fill);
  memcpy(map, &data, sizeof data);
  SAY("map type %d extents %zu %zu pitch %zu", type, extents[0], extents[1], strides[0]);
  return 0;
}
