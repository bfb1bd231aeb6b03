#include "runtime/staging.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "runtime/cuda_driver.h"

namespace tw {
namespace {

constexpr int64_t kAlignment = 256;

struct Staged {
  const Signature::Slot* slot;
  int64_t start, end;  ///< On the host.
};

void* pointer(int64_t address) { return std::bit_cast<void*>(address); }

}  // namespace

void run_staged(const Signature& signature, Frame frame, Device device,
                const std::function<void()>& run) {
  using cuda::driver;
  const auto allocate = [](size_t bytes) {
    void* memory = nullptr;
    driver().allocate(&memory, bytes);
    return memory;
  };
  const Ferry ferry{allocate, [](void* memory) { driver().release.status_of(memory); },
                    [](void* to, void* from, size_t bytes) { driver().upload(to, from, bytes); },
                    [](void* to, void* from, size_t bytes) { driver().download(to, from, bytes); },
                    [] { driver().synchronize(nullptr); }};
  const cuda::InContext in_context(cuda::primary_context(device));
  run_staged(signature, frame, ferry, run);
}

void run_staged(const Signature& signature, Frame frame, const Ferry& ferry,
                const std::function<void()>& run) {
  std::vector<Staged> tensors;
  for (const Signature::Slot& slot : signature.slots()) {
    if (!slot.is_used || frame[slot.word + 1] == 0) continue;
    tensors.push_back({&slot, frame[slot.word], frame[slot.word] + frame[slot.word + 1]});
  }
  std::ranges::sort(tensors, {}, &Staged::start);

  std::vector<std::unique_ptr<void, void (*)(void*)>> allocations;
  for (auto first = tensors.begin(), last = first; first != tensors.end(); first = last) {
    const int64_t start = first->start;
    int64_t end = first->end;
    for (; last != tensors.end() && last->start < end; ++last) end = std::max(end, last->end);

    void* memory =
        allocations.emplace_back(ferry.allocate(end - start + kAlignment), ferry.release).get();
    const int64_t copy = std::bit_cast<int64_t>(memory) + start % kAlignment;
    ferry.upload(pointer(copy), pointer(start), end - start);
    for (auto it = first; it != last; ++it) frame[it->slot->word] = copy + (it->start - start);
  }

  run();
  ferry.synchronize();
  for (const auto& [slot, start, end] : tensors) {
    if (slot->is_written) ferry.download(pointer(start), pointer(frame[slot->word]), end - start);
  }
}

}  // namespace tw
