// The host level of a lowered function as a plan, and the devices that it runs on.
#pragma once

#include "formula.h"

enum { TW_SCRATCH_ALIGNMENT = 256, TW_MOST_MAP_AXES = 5 };

// A step defines the words from its `word` on. Those of a buffer last to the end of its block.
enum { TW_MOST_COUNTERS = 512 };

typedef enum {
  TW_LET,         // The value.
  TW_IF,          // Runs `body` or `otherwise`, as the value says.
  TW_FOR,         // Runs `body` that many times, and counts in its word.
  TW_TENSOR_MAP,  // The words of the operand, a buffer; then the values: extents and byte strides.
  TW_LAUNCH,      // Launches a kernel. The value is the grid, and the operands are the arguments.
  TW_VIEW,        // The operand's memory, for elements of another size.
  TW_ALL_MEMORY,
  TW_TEAM_STATE,
  TW_ROUTES,  // Those of the operand.
  // The values of the rest are a shape.
  TW_SCRATCH,
  TW_STAGING,
  TW_COUNTER,
} tw_step_kind;

typedef struct {
  int64_t kind;
  tw_word word;
  tw_list values;    // Formulas.
  tw_list operands;  // Words.
  tw_range body, otherwise;
  int64_t kernel;  // Of a launch.
  int64_t bytes;   // Of a buffer's element; or of all that the team gives.
  tw_text line, name, type;
} tw_step;

// How a parameter of a kernel is encoded for TMA, in the CUDA driver's numbers.
typedef struct {
  int64_t parameter, type, swizzle;
  tw_list box;    // As long as the tensor's rank.
  tw_list walks;  // In im2col mode, the three numbers of each PixelWalk of ir/stmt.h.
} tw_map;

// Its first fields are those of a Launch in ir/stmt.h.
typedef struct {
  tw_text name;
  int64_t threads, shared_bytes, cluster;
  tw_flag is_persistent, is_cooperative, communicates, uses_library;
  tw_flag is_dependent_launch;  // A programmatic one: it may start before the last kernel ends.
  tw_flag polls;  // A loop in it may be waiting, by atomic operations, for another block.
  int64_t parameter_count;
  int64_t counter;                // Which parameter is one; or -1.
  int64_t tiles_per_spare_block;  // Without that counter, it needs a further block for so many.
  tw_range maps;
  tw_list failures;  // The texts of those that it may report, and go on.
} tw_kernel;

typedef struct {
  tw_pool pool;
  const tw_step* steps;
  const tw_kernel* kernels;
  const tw_map* maps;
  int64_t kernel_count;
  tw_range body;
  int64_t given_words, words;  // Those of the signature's frame, and of the whole.
} tw_program;

// A program's kernels, loaded on one device. Work is ordered by the call's stream. Threads may
// share it.
typedef struct tw_device tw_device;
struct tw_device {
  void* (*allocate)(tw_device* self, tw_call* call, int64_t bytes);

  // It is called even if the call has failed.
  void (*release)(tw_device* self, tw_call* call, void* memory);

  // So many int32s that are zero between the launches of a stream, and that no other stream uses.
  // There are none for a graph, whose instances may run at once.
  void* (*counters)(tw_device* self, tw_call* call, int64_t count);

  // `arguments[i]` points at the words of parameter i in the frame. The array itself may be
  // overwritten, and has room for one more.
  void (*launch)(tw_device* self, tw_call* call, int64_t kernel, int64_t grid, void** arguments);
};

// `given` is a frame of the signature. Scratch buffers are cut from `arena` if that is set, and
// else come from the device.
TW_API void tw_run(tw_call* call, const tw_program* program, const int64_t* given,
                   tw_device* device, void* arena);

// How large an arena that call needs, wherever it starts.
TW_API int64_t tw_arena_bytes(tw_call* call, const tw_program* program, const int64_t* given);
