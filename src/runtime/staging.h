#pragma once

#include <functional>

#include "runtime/signature.h"

namespace tw {

/// How memory gets to a GPU and back.
struct Ferry {
  void* (*allocate)(size_t bytes);
  void (*release)(void* memory);
  void (*upload)(void* to, void* from, size_t bytes);
  void (*download)(void* to, void* from, size_t bytes);
  void (*synchronize)();
};

/// Copies the host tensors in `frame` to a GPU, points the frame at the copies, calls `run`, which
/// uses the default stream, and copies back what was written. The copies keep the tensors'
/// alignment and overlaps, so the same facts hold for them.
void run_staged(const Signature& signature, Frame frame, Device device,
                const std::function<void()>& run);

/// The same by other means than CUDA.
void run_staged(const Signature& signature, Frame frame, const Ferry& ferry,
                const std::function<void()>& run);

}  // namespace tw
