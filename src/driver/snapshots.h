#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "driver/overlap.h"
#include "runtime/backend.h"
#include "runtime/signature.h"

namespace tw {

/// Says which inputs of a call must be copied first, because the kernel would overwrite them while
/// other threads read. Threads may share it.
class OverlapRules {
 public:
  OverlapRules(const Function& function, const Signature& signature)
      : function_(function), signature_(signature) {}

  /// Throws std::invalid_argument if no copy would help, since both tensors are written.
  std::vector<const Signature::Slot*> endangered(Frame frame) const;

 private:
  tw_sharing allowed(const Signature::Slot& written, const Signature::Slot& other) const;

  const Function& function_;
  const Signature& signature_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int, int>, tw_sharing> known_;
};

/// Calls `run` while copies stand in for some of a frame's tensors.
void with_snapshots(std::span<const Signature::Slot* const> slots, Frame frame, Backend& backend,
                    Stream stream, const std::function<void()>& run);

}  // namespace tw
