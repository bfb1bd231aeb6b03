#pragma once

#include <type_traits>

#include "runtime/core/call.h"

namespace tw {

/// Throws the exception that stands for a failure of the core, with the thread's last message.
[[noreturn]] void throw_failure(tw_status status);

/// Calls a function of the core, whose first parameter is the call, and throws if that fails.
template <class Function, class... Arguments>
auto call_core(tw_call call, Function function, const Arguments&... arguments) {
  if constexpr (std::is_void_v<decltype(function(&call, arguments...))>) {
    function(&call, arguments...);
    if (call.status != TW_OK) throw_failure(call.status);
  } else {
    const auto result = function(&call, arguments...);
    if (call.status != TW_OK) throw_failure(call.status);
    return result;
  }
}

/// A call in that stream, by the current team if there is one.
tw_call call_in(void* stream);

}  // namespace tw
