#include "toolchain/toolchain.h"

#include "ir/world.h"
#include "toolchain/c_compiler.h"
#include "toolchain/hip_clang.h"
#include "toolchain/line_table.h"
#include "toolchain/nvrtc.h"
#include "toolchain/nvshmem.h"

namespace tw {

Artifact compile_cached(const Toolchain& toolchain, const TranslationUnit& unit) {
  const auto compile = [&] { return toolchain.compile(unit); };
  const std::optional<std::string> identity = toolchain.identity(unit);
  const std::string label = cat(unit.name, ' ', toolchain.traits().target);
  Artifact artifact =
      identity ? DiskCache(Settings::read()).get(label, cat(*identity, '\n', unit.text), compile)
               : compile();
  if (!unit.origins.empty()) artifact.image = with_user_lines(artifact.image, unit.origins);
  return artifact;
}

std::unique_ptr<Toolchain> toolchain_for(const CpuTarget& target, const Function& /*lowered*/) {
  return std::make_unique<CCompiler>(target);
}

std::unique_ptr<Toolchain> toolchain_for(const GpuTarget& target, const Function& lowered) {
  if (target.is_amd) return std::make_unique<HipClang>(target);
  if (uses_library(lowered)) return std::make_unique<NvrtcWithNvshmem>(target);
  return std::make_unique<Nvrtc>(target);
}

}  // namespace tw
