#pragma once

#include "lower/gpu/schedule/warp_roles.h"

namespace tw {

/// Adds to `roles.setup` the place where a producer tells its consumers which tile comes next.
Buffer open_mailbox(Roles& roles, GpuContext& context);

/// Writes the loops in which a block's roles go through its tiles.
class TileScheduler {
 public:
  using Play = std::function<void(const Expr& tile)>;

  /// `tiles` is their number, an int32. `mailbox` is needed only if the scheduling is dynamic.
  TileScheduler(TileScheduling scheduling, const Launch& launch, Expr tiles, Buffer mailbox,
                GpuContext& context);

  void run(Code& code, bool to_producer, const Play& play) const;

 private:
  void run_dynamically(Code& code, bool to_producer, const Play& play) const;

  TileScheduling scheduling_;
  Var block_, blocks_;
  Expr tiles_;
  Buffer mailbox_, counter_;
  Var has_counter_{"has_counter", DType::Bool};
  GpuContext& context_;
};

}  // namespace tw
