#pragma once

#include "toolchain/toolchain.h"

namespace tw {

/// ROCm's clang, or another that knows AMD's GPUs. It makes code objects.
class HipClang final : public Toolchain {
 public:
  explicit HipClang(const GpuTarget& target) : Toolchain({target.arch, ".hip", ".hsaco"}) {}

  TranslationUnit emit(const Function& lowered) const override;
  std::vector<std::string> flags(const Function& lowered, const Options& options) const override;
  std::optional<std::string> identity(const TranslationUnit& unit) const override;
  Artifact compile(const TranslationUnit& unit) const override;
};

}  // namespace tw
