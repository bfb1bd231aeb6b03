// Whether two tensors of a call have memory in common, and whether that does harm.
#pragma once

#include "signature.h"

// How much memory a tensor that is written may share with another.
typedef enum {
  TW_SHARE_ANY,
  TW_SHARE_IN_PLACE,  // All of it, index for index.
  TW_SHARE_NONE,
} tw_sharing;

static inline bool tw_are_apart(const tw_signature* signature, const tw_rivals* rivals,
                                const int64_t* frame) {
  const int64_t* a = &frame[signature->parameters[rivals->written].word];
  const int64_t* b = &frame[signature->parameters[rivals->other].word];
  const int64_t start = tw_max(a[0], b[0]);
  return start - a[0] >= a[1] || start - b[0] >= b[1];
}

// Whether threads would race on rivals that are not apart.
TW_API bool tw_would_race(tw_call* call, const tw_signature* signature, const tw_rivals* rivals,
                          tw_sharing allowed, const int64_t* frame);
