#include "runtime/cuda_spare.h"

#include <map>

#include "runtime/cuda_driver.h"

namespace tw::cuda {

Spare::Spare(Device device, void* stream) {
  constexpr size_t kMostStreams = 128;
  struct Kept {
    std::mutex mutex;
    void* memory = nullptr;
  };
  static std::mutex table;
  static auto& all = *new std::map<std::pair<int, uint64_t>, Kept>;

  const InContext in_context(primary_context(device));
  int capturing = 0;
  driver().capture_status(stream, &capturing);
  if (capturing != 0) return;
  uint64_t id = 0;
  driver().stream_id(stream, &id);

  std::unique_lock lock(table);
  if (all.size() == kMostStreams && !all.contains({device.ordinal, id})) return;
  Kept& kept = all[{device.ordinal, id}];
  lock.unlock();
  held_ = std::unique_lock(kept.mutex);
  if (kept.memory == nullptr) {
    const RelaxedCapture relaxed;
    driver().allocate(&kept.memory, kBytes);
  }
  memory_ = static_cast<std::byte*>(kept.memory);
}

}  // namespace tw::cuda
