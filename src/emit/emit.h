#pragma once

#include <string>

#include "ir/function.h"
#include "target/target.h"

namespace tw {

/// CUDA C++, header-free unless the user's own source needs some, for the launches of a lowered
/// function: one `extern "C"` kernel for each, with the launch's name and parameters, its shared
/// memory dynamic, and its cluster size built in.
/// Define TW_FAST_MATH where it is compiled with fast math. `origins` receives the user's line for
/// each line of the text, which does not depend on them.
std::string emit_cuda(const Function& lowered, std::vector<SourceLoc>* origins = nullptr);

/// The same in HIP, for clang and without headers. Where it calls a function `__ocml_...`, it needs
/// ROCm's device library.
std::string emit_hip(const Function& lowered);

/// C for the launches of a lowered function. Each becomes a function that runs one block:
///
///     const char* name(void* const* arguments, int32_t block, char* shared,
///                      const int64_t* failure);
///
/// `arguments[i]` points at the value of parameter i, which for a buffer is its address. The
/// result is null, or the message of an assertion that failed.
/// Compile it with `kCFlags` and the target's own flags, and link it with libm. Define TW_FAST_MATH
/// to let exponentials flush to zero.
std::string emit_c(const Function& lowered);

inline constexpr int64_t kLongestUnrolledInC = 64;

inline constexpr std::string_view kCFlags =
    "-std=gnu11 -O2 -fpeel-loops -fopenmp-simd -ffp-contract=fast -fno-math-errno "
    "-fno-trapping-math "
    "-fno-strict-aliasing";

}  // namespace tw
