#include "support/interruption.h"

#include <pthread.h>

#include <atomic>
#include <csetjmp>
#include <csignal>

namespace tw::interruption {
namespace {

/// A thread that has worked for a Scope. A handler finds it in a list, since touching a
/// thread-local variable may allocate.
struct Worker {
  pthread_t thread = pthread_self();
  std::atomic<sigjmp_buf*> way_out = nullptr;
  std::atomic<bool> is_told = false;  ///< Its next SIGINT is one that was passed on to it.
  Worker* next = nullptr;
};

std::atomic<Worker*> workers = nullptr;
std::atomic<void (*)(int)> earlier_handler = nullptr;
std::atomic<bool> is_open = false, was_requested = false;
thread_local bool has_scope = false;
thread_local Worker* own = nullptr;

Worker& enlisted() {
  if (own == nullptr) {
    own = new Worker;
    own->next = workers;
    while (!workers.compare_exchange_weak(own->next, own)) continue;
  }
  return *own;
}

void handle(int number) {
  Worker* self = workers;
  while (self != nullptr && pthread_equal(self->thread, pthread_self()) == 0) self = self->next;
  if (self == nullptr || !self->is_told.exchange(false)) {
    earlier_handler.load()(number);
    if (!is_open) return;
    was_requested = true;
    for (Worker* other = workers; other != nullptr; other = other->next) {
      if (other != self && other->way_out && !other->is_told.exchange(true))
        pthread_kill(other->thread, number);
    }
  }
  if (self == nullptr || !was_requested) return;
  if (sigjmp_buf* way_out = self->way_out.exchange(nullptr)) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, number);
    pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
    siglongjmp(*way_out, 1);
  }
}

void forget_other_threads() {
  if (own != nullptr) own->next = nullptr;
  workers = own;
  is_open = has_scope;
}

}  // namespace

void listen() {
  struct sigaction action {};
  sigaction(SIGINT, nullptr, &action);
  void (*const present)(int) = action.sa_handler;
  if ((action.sa_flags & SA_SIGINFO) != 0 || present == SIG_DFL || present == SIG_IGN) return;
  if (earlier_handler == nullptr) {
    earlier_handler = present;
    pthread_atfork(nullptr, nullptr, forget_other_threads);
  }
  if (present != earlier_handler) return;
  action.sa_handler = handle;
  sigaction(SIGINT, &action, nullptr);
}

Scope::Scope() {
  has_scope = true;
  was_requested.store(false, std::memory_order_relaxed);
  is_open.store(true, std::memory_order_release);
}

Scope::~Scope() {
  has_scope = false;
  is_open.store(false, std::memory_order_release);
}

bool applies() { return has_scope; }
bool is_requested() { return was_requested && is_open; }

void check() {
  if (is_requested() && has_scope) throw Interrupted();
}

void run(const std::function<void()>& work) {
  Worker& self = enlisted();
  sigjmp_buf way_out;
  if (sigsetjmp(way_out, 0) == 0) {
    self.way_out = &way_out;
    if (!was_requested) work();
    self.way_out.store(nullptr, std::memory_order_release);
  }
  if (was_requested) throw Interrupted();
}

}  // namespace tw::interruption
