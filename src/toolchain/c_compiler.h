#pragma once

#include "toolchain/toolchain.h"

namespace tw {

/// The system's C compiler. It makes shared objects.
class CCompiler final : public Toolchain {
 public:
  explicit CCompiler(const CpuTarget& target);

  TranslationUnit emit(const Function& lowered) const override;
  std::vector<std::string> flags(const Function& lowered, const Options& options) const override;
  std::optional<std::string> identity(const TranslationUnit& unit) const override;
  Artifact compile(const TranslationUnit& unit) const override;

  /// The words that compile for the target with these flags, whatever kind of file is to be made.
  std::vector<std::string> command(const std::vector<std::string>& flags) const;

 private:
  std::string target_flags_;
};

/// The C compiler's path, and any words that go with it.
std::vector<std::string> c_compiler();

}  // namespace tw
