#pragma once

#include "ir/function.h"
#include "runtime/core/overlap.h"

namespace tw {

/// How much memory a tensor that a function writes may share with another of its tensors, if no
/// thread is to use an element that another is changing under the other name.
tw_sharing safe_sharing(const Function& function, const Buffer& written, const Buffer& other);

}  // namespace tw
