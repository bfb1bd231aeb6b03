#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "runtime/argument.h"

namespace tw::cuda {

/// A little scratch memory that a stream keeps for good, since asking any pool takes as long as a
/// launch. It is the holder's for as long as that queues its work.
class Spare {
 public:
  static constexpr int64_t kBytes = 64 << 10;

  Spare(Device device, void* stream);

  /// Null while the stream is being captured, or if many others have theirs already.
  std::byte* memory() const { return memory_; }

 private:
  std::unique_lock<std::mutex> held_;
  std::byte* memory_ = nullptr;
};

}  // namespace tw::cuda
