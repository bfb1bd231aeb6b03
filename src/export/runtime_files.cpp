#include "export/runtime_files.h"

namespace tw {

std::span<const RuntimeFile> runtime_files() {
  static constexpr RuntimeFile kFiles[]{
#include "runtime_files.inc"
  };
  return kFiles;
}

}  // namespace tw
