#pragma once

#include "analysis/effects.h"
#include "ir/traverse.h"
#include "lower/gpu/gpu_context.h"

namespace tw {

/// Which statements of a block must keep their order.
class Dependence {
 public:
  explicit Dependence(const GpuContext& context);

  /// As `effects_of`, with a fragment in place of the registers that hold it.
  Effects effects(const Stmt& s) const;

  /// Whether `later` needs what `earlier` defines, or either writes what the other touches.
  bool orders(const Stmt& earlier, const Stmt& later) const;

 private:
  const Facts& facts_;
  BufferMap fragments_;
};

/// Whether a statement only computes and moves values, in code that is straight but for branches,
/// so that its effects on buffers are all that can be seen of it.
bool is_plain_work(const Stmt& s);

inline bool is_warpgroup_product(const Stmt& s) {
  return s.as<Gemm>() && s.as<Gemm>()->unit == GemmUnit::Wgmma;
}

}  // namespace tw
