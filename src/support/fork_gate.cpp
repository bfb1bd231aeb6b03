#include "support/fork_gate.h"

namespace tw::fork_gate {
namespace {

struct Gate {
  std::mutex entrance;  ///< Keeps newcomers out, who could else hold a fork off for ever.
  std::shared_mutex inside;
};

Gate* gate = new Gate;

}  // namespace

std::shared_lock<std::shared_mutex> pass() {
  const std::lock_guard entering(gate->entrance);
  return std::shared_lock(gate->inside);
}

void before_fork() {
  gate->entrance.lock();
  gate->inside.lock();
}

void after_fork_in_parent() {
  gate->inside.unlock();
  gate->entrance.unlock();
}

void after_fork_in_child() { gate = new Gate; }

}  // namespace tw::fork_gate
