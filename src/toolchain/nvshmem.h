#pragma once

#include "toolchain/nvrtc.h"

namespace tw {

/// For kernels that call the library's functions of emit/communication.h. Only a shim with those
/// functions includes NVSHMEM's headers, which take seconds. It is cached by itself, and linked in.
class NvrtcWithNvshmem final : public Nvrtc {
 public:
  explicit NvrtcWithNvshmem(const GpuTarget& target) : Nvrtc(target), plain_(target) {}

  std::optional<std::string> identity(const TranslationUnit& unit) const override;
  Artifact compile(const TranslationUnit& unit) const override;

 private:
  Nvrtc plain_;
};

}  // namespace tw
