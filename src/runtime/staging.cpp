#include "runtime/staging.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "runtime/cuda_driver.h"

namespace tw {
namespace {

constexpr int64_t kAlignment = 256;

struct Release {
  const cuda::Driver* api;
  void operator()(void* memory) const { api->release.status_of(memory); }
};

struct Staged {
  const Signature::Slot* slot;
  int64_t start, end;  ///< On the host.
};

void* pointer(int64_t address) { return std::bit_cast<void*>(address); }

}  // namespace

void run_staged(const Signature& signature, Frame frame, Device device,
                const std::function<void()>& run) {
  std::vector<Staged> tensors;
  for (const Signature::Slot& slot : signature.slots()) {
    if (!slot.is_used || frame[slot.word + 1] == 0) continue;
    tensors.push_back({&slot, frame[slot.word], frame[slot.word] + frame[slot.word + 1]});
  }
  std::ranges::sort(tensors, {}, &Staged::start);

  const cuda::Driver& api = cuda::driver();
  const cuda::InContext in_context(cuda::primary_context(device));
  std::vector<std::unique_ptr<void, Release>> allocations;
  for (auto first = tensors.begin(), last = first; first != tensors.end(); first = last) {
    const int64_t start = first->start;
    int64_t end = first->end;
    for (; last != tensors.end() && last->start < end; ++last) end = std::max(end, last->end);

    void* memory = nullptr;
    api.allocate(&memory, end - start + kAlignment);
    allocations.emplace_back(memory, Release{&api});
    const int64_t copy = std::bit_cast<int64_t>(memory) + start % kAlignment;
    api.upload(pointer(copy), pointer(start), end - start);
    for (auto it = first; it != last; ++it) frame[it->slot->word] = copy + (it->start - start);
  }

  run();
  api.synchronize(nullptr);
  for (const auto& [slot, start, end] : tensors) {
    if (slot->is_written) api.download(pointer(start), pointer(frame[slot->word]), end - start);
  }
}

}  // namespace tw
