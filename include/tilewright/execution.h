#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>

#include "tilewright/array.h"

namespace tilewright {

/// Gives so many bytes on the arrays' device, which may be none. They are let go when the call has
/// been queued.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes)>;

/// Where and how a primitive or an operation runs.
struct Execution {
  std::string target{};  ///< "cuda", "cpu" or "sim". Without it, the settings or the arrays decide.
  Stream stream = nullptr;
  std::variant<std::monostate, Array, Allocator> scratch{};  ///< By default, the device's pool.
};

}  // namespace tilewright
