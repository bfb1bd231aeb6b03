#pragma once

#include "toolchain/toolchain.h"

namespace tw {

/// NVIDIA's compiler. Unless the settings say otherwise, its code has a table of the source's
/// lines.
class Nvrtc : public Toolchain {
 public:
  enum class Output : uint8_t {
    Cubin,
    Ptx,  ///< A driver can compile it for that GPU and later ones.
  };

  explicit Nvrtc(const GpuTarget& target, Output output = Output::Cubin);

  TranslationUnit emit(const Function& lowered) const override;
  std::vector<std::string> flags(const Function& lowered, const Options& options) const override;
  std::optional<std::string> identity(const TranslationUnit& unit) const override;
  Artifact compile(const TranslationUnit& unit) const override;
  std::vector<std::string> remarks(const std::string& log) const override;

 private:
  struct Invocation;
  Invocation invocation(const TranslationUnit& unit) const;

  int capability_;
};

}  // namespace tw
