#include "driver/snapshots.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "runtime/core_call.h"

namespace tw {

using Slot = Signature::Slot;

tw_sharing OverlapRules::allowed(const Slot& written, const Slot& other) const {
  const std::lock_guard lock(mutex_);
  const std::pair key(written.word, other.word);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  return known_[key] = safe_sharing(function_, std::get<Buffer>(written.parameter),
                                    std::get<Buffer>(other.parameter));
}

std::vector<const Slot*> OverlapRules::endangered(Frame frame) const {
  std::vector<const Slot*> inputs;
  for (const tw_rivals& rivals : signature_.rivals()) {
    const Slot& a = signature_.slots()[rivals.written];
    const Slot& b = signature_.slots()[rivals.other];
    if (signature_.are_apart(rivals, frame) || std::ranges::count(inputs, &b) > 0 ||
        !call_core({}, tw_would_race, &signature_.plan(), &rivals, allowed(a, b), frame.data()))
      continue;
    if (b.is_written) {
      throw std::invalid_argument(cat(signature_.about(a), "overlaps '", b.name,
                                      "', and threads would race to write both"));
    }
    inputs.push_back(&b);
  }
  return inputs;
}

void with_snapshots(std::span<const Slot* const> slots, Frame frame, Backend& backend,
                    Stream stream, const std::function<void()>& run) {
  if (slots.empty()) return run();
  constexpr int64_t kAlignment = 256;  // The copy lies as the original does, to suit its variant.
  const int word = slots.front()->word;
  const sim::Memory original = memory_at(&frame[word]);
  const auto release = [&](void* memory) { backend.release(memory, stream); };
  const std::unique_ptr<void, decltype(release)> memory(
      backend.allocate(original.bytes + kAlignment, stream), release);
  std::byte* copy = static_cast<std::byte*>(memory.get()) + frame[word] % kAlignment;
  backend.copy(copy, original.data, original.bytes, stream);
  frame[word] = std::bit_cast<int64_t>(copy);
  with_snapshots(slots.subspan(1), frame, backend, stream, run);
}

}  // namespace tw
