// The CPU as a device: each block is a task for a thread.
#pragma once

#include "program.h"

// As emit/emit.h describes.
typedef const char* tw_block(void* const* arguments, int32_t block, char* shared,
                             const void* failure);

// Does `work`, or returns false in place of the rest of it, which it may leave by a jump.
typedef bool tw_guard(void (*work)(void*), void* context);

typedef struct {
  tw_device device;
  const tw_program* program;
  tw_block* const* blocks;  // One for each kernel.
  tw_guard* guard;          // If set, blocks run under it, and it can stop the call.
} tw_cpu_device;

TW_API tw_cpu_device tw_on_cpu(const tw_program* program, tw_block* const* blocks);

// The host's memory, for this device and for others that work in it.
TW_API void* tw_host_allocate(tw_device* self, tw_call* call, int64_t bytes);
TW_API void tw_host_release(tw_device* self, tw_call* call, void* memory);
TW_API void* tw_host_counters(tw_device* self, tw_call* call, int64_t count);
