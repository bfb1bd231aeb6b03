#pragma once

#include <map>
#include <mutex>

#include "driver/machine.h"

namespace tilewright::ops {

enum class Keep : uint8_t {
  ForGood,  ///< A captured graph may use a kernel at any time.
  Lately,   ///< There is no end to the shapes that a process may see.
};

/// What `make` gives, unless an earlier call from the same place in the source had that machine and
/// key. Threads that miss together each make it, and then agree on one.
template <Keep kKeep, class Key, class Make>
auto cached(const tw::Machine& machine, const Key& key, Make make) {
  constexpr size_t kMostKeptLately = 4096;
  static std::mutex mutex;
  static auto& known = *new std::map<std::pair<const tw::Machine*, Key>, decltype(make())>;
  const std::pair whole(&machine, key);
  std::unique_lock lock(mutex);
  if (const auto found = known.find(whole); found != known.end()) return found->second;
  lock.unlock();
  auto made = make();
  lock.lock();
  if (kKeep == Keep::Lately && known.size() == kMostKeptLately) known.clear();
  return known.try_emplace(whole, std::move(made)).first->second;
}

}  // namespace tilewright::ops
