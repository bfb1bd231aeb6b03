#pragma once

#include "lower/code.h"

namespace tw {

/// Calls `body` with the start and size of each whole step through `extent`, and of the rest.
inline void in_steps(Code& code, std::string name, int64_t extent, int64_t step,
                     const std::function<void(const Expr&, int64_t)>& body) {
  const int64_t steps = extent / step;
  if (steps == 1) body(i32(0), step);
  if (steps > 1) {
    code.loop(std::move(name), i32(steps), LoopKind::Rolled,
              [&](const Var& i) { body(i * step, step); });
  }
  if (extent % step != 0) body(i32(steps * step), extent % step);
}

/// An extent that is not a constant must be a multiple of the step.
inline void in_steps(Code& code, std::string name, const Expr& extent, int64_t step,
                     const std::function<void(const Expr&, int64_t)>& body) {
  if (const auto known = as_int(extent)) return in_steps(code, std::move(name), *known, step, body);
  code.loop(std::move(name), cast(DType::I32, extent / step), LoopKind::Rolled,
            [&](const Var& i) { body(i * step, step); });
}

}  // namespace tw
