// A function of an exported library: it checks its arguments, and runs the first code that suits.
#pragma once

#include "cpu_device.h"
#include "gpu.h"
#include "signature.h"

typedef enum { TW_CPU_CODE, TW_CUBIN, TW_PTX } tw_code_kind;

// What a variant assumes of one of the signature's facts.
typedef struct {
  int64_t fact;
  tw_flag holds;
} tw_condition;

// One variant, compiled for one target.
typedef struct {
  const tw_program* program;
  const tw_condition* conditions;
  int64_t condition_count;
  tw_code_kind kind;

  bool (*runs_here)(void);  // For a CPU.
  tw_block* const* blocks;

  int capability;  // For a GPU.
  const char* image;
  tw_device* devices[TW_MOST_GPUS];  // Made when first needed.
} tw_code;

typedef struct {
  const char* name;
  const tw_signature* signature;
  const int64_t* sharings;  // The tw_sharing of each pair of rivals.
  tw_code* codes;           // The best first.
  int64_t code_count;
  const char* targets;  // For people.
} tw_entry;

// These two are all that the rest of an exported library sees of the core, under names of its own.
// The first returns a status of interface.h.
int tw_call_entry(const tw_entry* entry, const struct tilewright_team* team,
                  const tw_argument* arguments, void* stream);
const char* tw_entry_error(void);
