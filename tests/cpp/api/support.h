#pragma once

#include <gmock/gmock.h>

#include <random>

#include "runtime/cuda_driver.h"
#include "tilewright/tilewright.h"

namespace tilewright {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Runs on each target that can run here. All of them take the host's memory.
class OnEachTarget : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && !tw::cuda::has_gpu()) GTEST_SKIP() << "there is no GPU";
  }
};

#define INSTANTIATE_FOR_EACH_TARGET(Suite)                                    \
  INSTANTIATE_TEST_SUITE_P(Api, Suite, testing::Values("cpu", "sim", "cuda"), \
                           [](const auto& test) { return test.param; })

/// Whole numbers, so that sums of floats are exact in any order.
template <class T>
std::vector<T> random_numbers(size_t count, int low, int high) {
  static std::mt19937 generator;
  std::vector<T> numbers(count);
  for (T& x : numbers) x = static_cast<T>(std::uniform_int_distribution(low, high)(generator));
  return numbers;
}

inline constexpr int kPoison = -77777;

template <class T>
std::vector<T> poisoned(size_t count) {
  return std::vector<T>(count, kPoison);
}

/// A copy of a vector in the first GPU's memory.
template <class T>
class OnGpu {
 public:
  explicit OnGpu(const std::vector<T>& items) : size_(std::ssize(items)) {
    api_.allocate(&memory_, size_ * sizeof(T));
    api_.upload(memory_, items.data(), size_ * sizeof(T));
  }
  OnGpu(const OnGpu&) = delete;
  ~OnGpu() { api_.release.status_of(memory_); }

  Array array() const { return {static_cast<T*>(memory_), {size_}, Device::cuda()}; }

  std::vector<T> read(Stream stream) const {
    std::vector<T> items(size_);
    api_.synchronize(stream);
    api_.download(items.data(), memory_, size_ * sizeof(T));
    return items;
  }

 private:
  const tw::cuda::Driver& api_ = tw::cuda::driver();
  int64_t size_;
  void* memory_ = nullptr;
};

}  // namespace tilewright
