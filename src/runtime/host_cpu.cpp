/// Which of the CPU's targets this machine runs.

#include "runtime/host_cpu.h"

#include "runtime/core/cpu_extensions.h"

namespace tw {
namespace {

/// Intel's dot products of bfloat16 are slower than its multiply-adds of float32.
bool gains_from_bfloat16_dots() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace

int extensions_of(const CpuTarget& target) {
  if (target.int8 == Multiplier::Tiles) return TW_AMX | TW_INT8_DOTS;
  return (target.int8 == Multiplier::Dots ? TW_INT8_DOTS : 0) |
         (target.bfloat16 == Multiplier::Dots ? TW_BFLOAT16_DOTS : 0);
}

CpuTarget CpuTarget::host() {
  for (const CpuTarget& target : all()) {
    if (target.runs_here() && (target.bfloat16 != Multiplier::Dots || gains_from_bfloat16_dots()))
      return target;
  }
  return all().back();
}

bool CpuTarget::runs_here() const {
#ifdef __x86_64__
  if (arch.starts_with("avx512")) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           tw_has_extensions(extensions_of(*this));
  }
  if (arch == "avx2") return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#elif defined(__aarch64__)
  if (arch == "neon") return true;
#endif
  return arch == "generic";
}

}  // namespace tw
