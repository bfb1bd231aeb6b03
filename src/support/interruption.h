#pragma once

#include <exception>
#include <functional>

/// Ctrl-C during a kernel on the host. A front end whose own handler of SIGINT only takes a note
/// would otherwise not see it until the kernel has ended.
namespace tw::interruption {

struct Interrupted : std::exception {
  const char* what() const noexcept override { return "the kernel was interrupted"; }
};

/// Goes in front of the process's handler of SIGINT, which is still called. After the first time it
/// does so only if that same handler has been put back.
void listen();

/// While one lasts, SIGINT interrupts the work of its thread. Only one thread may ever have them.
class Scope {
 public:
  Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();
};

/// Whether this thread has a Scope.
bool applies();

/// Whether the present Scope has been interrupted.
bool is_requested();

/// Throws Interrupted if this thread's Scope has been.
void check();

/// Does work for the Scope, on its thread or on another that lasts. Throws Interrupted in place of
/// the rest of the work, which must hold no lock and own nothing: it is left by a jump.
void run(const std::function<void()>& work);

}  // namespace tw::interruption
