#include "driver/tool_flags.h"

#include "ir/traverse.h"

namespace tw {

std::vector<std::string> c_flags(const Options& options) {
  std::vector<std::string> flags;
  if (options.fast_math) flags.emplace_back("-DTW_FAST_MATH");
  if (!options.contraction) flags.emplace_back("-ffp-contract=off");
  return flags;
}

std::vector<std::string> hip_flags(const Options& options) {
  std::vector<std::string> flags{options.contraction ? "-ffp-contract=fast" : "-ffp-contract=off"};
  if (options.fast_math)
    flags.insert(flags.end(), {"-fapprox-func", "-fgpu-flush-denormals-to-zero"});
  return flags;
}

std::vector<std::string> cuda_flags(const Function& function, const Options& options) {
  std::vector<std::string> flags;
  if (contains<Call>(function.body)) flags = options.foreign_flags;
  if (!options.contraction) flags.emplace_back("--fmad=false");
  if (options.explains) flags.emplace_back("--ptxas-options=-v");
  if (options.fast_math) flags.insert(flags.end(), {"--use_fast_math", "-DTW_FAST_MATH"});
  return flags;
}

}  // namespace tw
