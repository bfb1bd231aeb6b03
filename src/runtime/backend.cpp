#include "runtime/backend.h"

#include <cstring>
#include <new>

namespace tw {
namespace {

constexpr std::align_val_t kAlignment{256};

}  // namespace

void* Backend::allocate(int64_t bytes, Stream /*stream*/) {
  return operator new(static_cast<size_t>(bytes), kAlignment);
}

void Backend::release(void* memory, Stream /*stream*/) noexcept {
  operator delete(memory, kAlignment);
}

void Backend::copy(void* to, const void* from, int64_t bytes, Stream /*stream*/) {
  std::memcpy(to, from, bytes);
}

void* Backend::counter(Stream /*stream*/) {
  thread_local int32_t count = 0;
  count = 0;  // A simulated launch may have stopped at a fault.
  return &count;
}

std::unique_ptr<WatchedCall> Backend::watch_call() const { return nullptr; }

}  // namespace tw
