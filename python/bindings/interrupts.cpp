#include "interrupts.h"

#include <chrono>
#include <csignal>

#include "bindings.h"
#include "support/interruption.h"

namespace tw::python {

bool is_interruptible() {
  using Clock = std::chrono::steady_clock;
  // Asking takes longer than a small kernel. A handler that is set meanwhile displaces ours.
  thread_local Clock::time_point next_look;
  thread_local bool is_main = false;
  if (const Clock::time_point now = Clock::now(); now >= next_look) {
    next_look = now + std::chrono::milliseconds(2);
    const nb::object threading = nb::module_::import_("threading");
    const nb::object signal = nb::module_::import_("_signal");
    is_main = threading.attr("main_thread")().attr("ident").equal(threading.attr("get_ident")());
    if (is_main && signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler")))
      interruption::listen();
  }
  return is_main;
}

}  // namespace tw::python
