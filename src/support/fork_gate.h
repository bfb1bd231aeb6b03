#pragma once

#include <mutex>
#include <shared_mutex>

/// A child has only the thread that forked, so a lock that another held stays held for good: one of
/// a kernel's, or of NVRTC's. A fork therefore waits until no compilation is under way.
///
/// The front end calls these hooks, rather than pthread_atfork: some C libraries hold a lock during
/// those handlers that loading NVRTC needs, and the CUDA driver forks too.
namespace tw::fork_gate {

/// To be held while compiling or loading. A thread may hold one at a time.
[[nodiscard]] std::shared_lock<std::shared_mutex> pass();

void before_fork();
void after_fork_in_parent();
void after_fork_in_child();

}  // namespace tw::fork_gate
