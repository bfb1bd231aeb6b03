#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// The place where a producer tells its consumers which tile comes next.
Buffer make_mailbox();
void open_mailbox(Code& code, const Buffer& mailbox, const GpuEnv& env);

/// Writes the loops in which a block's roles go through its tiles.
class TileScheduler {
 public:
  /// `share` gives values to the variables of the kernel's TileShare.
  using Play = std::function<void(const Expr& tile, const Substitution& share)>;

  /// `tiles` is their number, an int32. `mailbox` is needed only if the scheduling is dynamic.
  TileScheduler(TileScheduling scheduling, const Launch& launch, Expr tiles, Buffer mailbox,
                Code& host, const GpuEnv& env);

  void run(Code& code, bool to_producer, const Play& play) const;

 private:
  void run_streaming(Code& code, const Play& play) const;
  void run_dynamically(Code& code, bool to_producer, const Play& play) const;

  TileScheduling scheduling_;
  Var block_, blocks_;
  int cluster_;
  Expr tiles_;
  Buffer mailbox_, counter_;
  Var has_counter_{"has_counter", DType::Bool};
  const GpuEnv& env_;
};

}  // namespace tw
