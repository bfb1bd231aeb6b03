#pragma once

#include "ir/stmt.h"

namespace tw {

/// Throws CompileError for a kernel whose result would depend on how Parallel loops are dealt to
/// threads, where that is plain to see:
///
/// - several iterations change one element, each from its old value;
/// - a loop both updates a reducer and otherwise uses it;
/// - a thread's own variable or array, last written in such a loop, is read outside one, in a
///   kernel that has no other dealings with single threads.
void check_kernel(const Kernel& kernel);

}  // namespace tw
