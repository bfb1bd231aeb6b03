#include "target/target.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "support/text.h"

namespace tw {
namespace {

constexpr int64_t kKiB = 1024;

std::vector<const MmaAtom*> atoms_of(int version) {
  if (version < 75) return {};
  const MmaAtom* mma = &MmaAtom::named(version >= 89   ? "mma_sm89"
                                       : version >= 80 ? "mma_sm80"
                                                       : "mma_sm75");
  return version == 90 ? std::vector{&MmaAtom::named("wgmma"), mma} : std::vector{mma};
}

std::vector<const MmaAtom*> special_atoms_of(int version) {
  if (version < 80) return {};
  std::vector atoms{&MmaAtom::named(version >= 89 ? "sparse_mma_sm89" : "sparse_mma_sm80"),
                    &MmaAtom::named(version >= 90 ? "dmma_sm90" : "dmma_sm80"),
                    &MmaAtom::named("mma_in_parts")};
  if (version == 90) atoms.insert(atoms.begin(), &MmaAtom::named("sparse_wgmma"));
  return atoms;
}

GpuTarget gpu(int version, int64_t shared_kib, int threads, int sms) {
  const bool hopper = version == 90;
  const int64_t drivers_kib = version >= 80 ? 1 : 0;  // Of each block's share.
  return {.arch = cat("sm_", version, hopper ? "a" : ""),
          .capability = version,
          .threads_per_sm = threads,
          .shared_bytes_per_block = (shared_kib - drivers_kib) * kKiB,
          .shared_bytes_per_sm = shared_kib * kKiB,
          .typical_sms = sms,
          .atoms = atoms_of(version),
          .special_atoms = special_atoms_of(version),
          .has_matrix_loads = version >= 75,
          .has_pair_conversions = version >= 80,
          .has_warp_reductions = version >= 80,
          .has_async_copy = version >= 80,
          .has_tma = version >= 90,
          .has_wgmma = hopper,
          .has_multicast = hopper};
}

GpuTarget amd_gpu(std::string arch, int compute_units) {
  return {.arch = std::move(arch),
          .warp_size = 64,
          .shared_bytes_per_block = 64 * kKiB,
          .shared_bytes_per_sm = 64 * kKiB,
          .registers_per_sm = 131072,
          .typical_sms = compute_units,
          .is_amd = true,
          .atoms = {&MmaAtom::named("mfma")}};
}

/// Oldest first.
const std::vector<GpuTarget>& gpus() {
  static const std::vector<GpuTarget> all{gpu(70, 96, 2048, 80),    gpu(75, 64, 1024, 40),
                                          gpu(80, 164, 2048, 108),  gpu(86, 100, 1536, 84),
                                          gpu(89, 100, 1536, 128),  gpu(90, 228, 2048, 132),
                                          gpu(100, 228, 2048, 148), gpu(120, 100, 1536, 170),
                                          amd_gpu("gfx90a", 104),   amd_gpu("gfx942", 304)};
  return all;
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

GpuTarget GpuTarget::for_capability(int capability) {
  const auto best = std::find_if(gpus().rbegin(), gpus().rend(), [&](const GpuTarget& t) {
    return !t.is_amd && t.cubin_runs_on(capability);
  });
  if (best != gpus().rend()) return *best;
  if (portable().ptx_runs_on(capability)) return portable();
  throw std::runtime_error(cat("this GPU has compute capability ", capability / 10, '.',
                               capability % 10, ", but 7.0 is the least that Tilewright serves"));
}

bool GpuTarget::multiplies(DType input) const {
  return std::ranges::any_of(atoms, [&](const MmaAtom* atom) { return atom->takes(input); });
}

/// The products are inline assembly, which macros switch on. So only the kernels that have any need
/// tools that know them.
const std::vector<CpuTarget>& CpuTarget::all() {
  using enum Multiplier;
  static const std::string avx512 =
      "-mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c -mprefer-vector-width=512";
  static const std::vector<CpuTarget> all{
      {"avx512amx", 64, 32, avx512 + " -DTW_DOTS -DTW_TILES", Tiles, Tiles},
      {"avx512bf16", 64, 32, avx512 + " -DTW_DOTS", Dots, Dots},
      {"avx512vnni", 64, 32, avx512 + " -DTW_DOTS", Dots},
      {"avx512", 64, 32, avx512},
      {"avx2", 32, 16, "-mavx2 -mfma -mf16c"},
      {"neon", 16, 32, "-march=armv8-a"},
      {"generic", 16, 16, ""}};
  return all;
}

CpuTarget CpuTarget::named(std::string_view arch) { return find(all(), arch, "CPU"); }

}  // namespace tw
