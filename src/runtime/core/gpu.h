// What the process keeps for each of NVIDIA's GPUs: a context, scratch memory and counters. None of
// it is ever given back, since a queued launch or a captured graph may outlive any kernel.
#pragma once

#include "libcuda.h"

enum { TW_MOST_GPUS = 64 };

typedef struct {
  const tw_libcuda* api;
  int ordinal, multiprocessors;
  int capability;  // 86 for 8.6.
  void* context;   // The primary one, which other libraries in the process use too.
} tw_gpu;

// Null if the call fails.
TW_API const tw_gpu* tw_open_gpu(tw_call* call, int ordinal);

// These do what a tw_device's functions do.
TW_API void* tw_gpu_allocate(tw_call* call, const tw_gpu* gpu, int64_t bytes);
TW_API void tw_gpu_release(const tw_gpu* gpu, void* stream, void* memory);
TW_API void* tw_gpu_counters(tw_call* call, const tw_gpu* gpu, int64_t count);

// A zero in the host's memory that kernels can write. The GPU's context must be current.
TW_API uint32_t* tw_mapped_word(tw_call* call, const tw_gpu* gpu);
