#include "runtime/cuda_counters.h"

#include <map>
#include <mutex>

#include "runtime/cuda_driver.h"

namespace tw::cuda {
namespace {

/// The counters of one context, which must be current.
class Counters {
 public:
  void* of(void* stream) {
    int capturing = 0;
    driver().capture_status(stream, &capturing);
    if (capturing != 0) return nullptr;
    uint64_t id = 0;
    driver().stream_id(stream, &id);
    void*& counter = by_stream_[id];
    if (counter == nullptr) counter = fresh();
    return counter;
  }

 private:
  static constexpr size_t kPerPage = 4096;

  void* fresh() {
    if (taken_ == kPerPage) {
      page_ = zeros(kPerPage * sizeof(int32_t));
      taken_ = 0;
    }
    return static_cast<int32_t*>(page_) + taken_++;
  }

  /// In a stream of its own, so that no work of the user's is waited for and no capture is broken.
  static void* zeros(size_t bytes) {
    constexpr unsigned kNonBlocking = 1;
    const RelaxedCapture relaxed;
    void* memory = nullptr;
    void* stream = nullptr;
    driver().allocate(&memory, bytes);
    driver().create_stream(&stream, kNonBlocking);
    driver().fill_in_stream(memory, 0, bytes, stream);
    driver().synchronize(stream);
    driver().destroy_stream(stream);
    return memory;
  }

  std::map<uint64_t, void*> by_stream_;
  void* page_ = nullptr;
  size_t taken_ = kPerPage;
};

}  // namespace

void* counter_for(void* context, void* stream) {
  static std::mutex mutex;
  static std::map<void*, Counters> all;
  const InContext in_context(context);
  const std::lock_guard lock(mutex);
  return all[context].of(stream);
}

}  // namespace tw::cuda
