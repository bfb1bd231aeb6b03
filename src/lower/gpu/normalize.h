#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Brings a kernel into the form that the GPU passes expect:
///
/// - The only copies left are between global and shared memory, and no fills are.
/// - A Parallel has constant extents.
/// - A wish for a layout is granted if the program could tell, as it can if it has no automatic
///   barriers. Otherwise it is gone.
/// - A While reads memory only in its body, where a barrier can come before the read.
/// - A fragment that is indexed outside Parallel, where no thread can be said to own the access,
///   lives in shared memory if it is large or if single threads write it. So does one that two
///   roles use.
/// - Where all threads would store the same thing to the same memory, one does.

Stmt normalize(const Stmt& body, const GpuEnv& env, Report& report);

/// The fragments that are indexed outside any Parallel.
std::set<Buffer> fragments_indexed_serially(const Stmt& body);

}  // namespace tw
