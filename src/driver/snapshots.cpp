#include "driver/snapshots.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "export/runtime/strides.h"

namespace tw {
namespace {

using Slot = Signature::Slot;

class Strided {
 public:
  Strided(const Slot& slot, Frame frame)
      : view_{frame[slot.word], bytes(slot.dtype), static_cast<int>(slot.shape.size()),
              shape_.data(), strides_.data()} {
    for (int axis = 0; axis < view_.rank; ++axis) {
      shape_[axis] = slot.shape[axis](frame);
      strides_[axis] = slot.strides[axis](frame);
    }
  }
  Strided(const Strided&) = delete;
  Strided& operator=(const Strided&) = delete;

  const tw_strided* get() const { return &view_; }

 private:
  std::array<int64_t, Tensor::kMostAxes> shape_{}, strides_{};
  tw_strided view_;
};

}  // namespace

Sharing OverlapRules::allowed(const Slot& written, const Slot& other) const {
  const std::lock_guard lock(mutex_);
  const std::pair key(written.word, other.word);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  return known_[key] = safe_sharing(function_, std::get<Buffer>(written.parameter),
                                    std::get<Buffer>(other.parameter));
}

std::vector<const Slot*> OverlapRules::endangered(Frame frame) const {
  std::vector<const Slot*> inputs;
  for (const auto& [written, other] : signature_.rivals()) {
    const Slot& a = signature_.slots()[written];
    const Slot& b = signature_.slots()[other];
    if (Signature::are_apart(a, b, frame) || std::ranges::count(inputs, &b) > 0) continue;
    const Sharing sharing = allowed(a, b);
    const Strided x(a, frame), y(b, frame);
    if (sharing == Sharing::Any || (sharing == Sharing::InPlace && tw_coincide(x.get(), y.get())) ||
        tw_interleave(x.get(), y.get()))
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
