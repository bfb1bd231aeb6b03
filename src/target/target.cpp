#include "target/target.h"

#include <stdexcept>
#include <vector>

#include "support/text.h"

namespace tw {
namespace {

constexpr int64_t kKiB = 1024;

GpuTarget gpu(int version, int64_t shared_kib, int sms) {
  const bool hopper = version == 90;
  // The driver keeps 1 KiB of each block's share for itself.
  return {.arch = cat("sm_", version, hopper ? "a" : ""),
          .shared_bytes_per_block = (shared_kib - 1) * kKiB,
          .shared_bytes_per_sm = shared_kib * kKiB,
          .typical_sms = sms,
          .has_float8_mma = version >= 89,
          .has_tma = hopper,
          .has_wgmma = hopper};
}

const std::vector<GpuTarget>& gpus() {
  static const std::vector<GpuTarget> all{gpu(80, 164, 108), gpu(86, 100, 84), gpu(89, 100, 128),
                                          gpu(90, 228, 132)};
  return all;
}

/// Best first.
const std::vector<CpuTarget>& cpus() {
  static const std::string avx512 =
      "-mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c -mprefer-vector-width=512";
  static const std::vector<CpuTarget> all{{"avx512bf16", 64, 32, avx512 + " -mavx512bf16", true},
                                          {"avx512", 64, 32, avx512},
                                          {"avx2", 32, 16, "-mavx2 -mfma -mf16c"},
                                          {"generic", 16, 16, ""}};
  return all;
}

/// Intel's processors multiply bfloat16 sooner by widening it than with their instruction for it.
bool dots_slowly() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

template <class Target>
Target find(const std::vector<Target>& all, std::string_view arch, std::string_view what) {
  for (const Target& target : all) {
    if (target.arch == arch) return target;
  }
  throw std::invalid_argument(cat("unknown ", what, " architecture '", arch,
                                  "'; the known ones are ",
                                  join(all, ", ", [](const Target& t) { return t.arch; })));
}

}  // namespace

GpuTarget GpuTarget::named(std::string_view arch) {
  return find(gpus(), arch == "sm_90" ? "sm_90a" : arch, "GPU");
}

GpuTarget GpuTarget::for_capability(int major, int minor) {
  return named(cat("sm_", major, minor));
}

CpuTarget CpuTarget::named(std::string_view arch) { return find(cpus(), arch, "CPU"); }

CpuTarget CpuTarget::host() {
  for (const CpuTarget& target : cpus()) {
    if (target.runs_here() && !(target.has_bfloat16_dot && dots_slowly())) return target;
  }
  return cpus().back();
}

bool CpuTarget::runs_here() const {
#ifdef __x86_64__
  if (has_bfloat16_dot && !__builtin_cpu_supports("avx512bf16")) return false;
  if (arch.starts_with("avx512")) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  }
  if (arch == "avx2") return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
  return arch == "generic";
}

}  // namespace tw
