#include "runtime/cuda_reports.h"

#include <atomic>
#include <iostream>
#include <memory>
#include <mutex>

#include "runtime/cuda_driver.h"

namespace tw::cuda {
namespace {

/// It is never given back, since a queued launch or a graph may outlive its kernel.
uint32_t* fresh_word() {
  struct alignas(4096) Page {
    std::array<uint32_t, 1024> words{};
  };
  constexpr unsigned kMappedInAllContexts = 3;
  static std::mutex mutex;
  static Page* page = nullptr;
  static size_t taken = 0;
  const std::lock_guard lock(mutex);
  if (page == nullptr || taken == page->words.size()) {
    auto next = std::make_unique<Page>();
    driver().register_host_memory(next.get(), sizeof(Page), kMappedInAllContexts);
    page = next.release();
    taken = 0;
  }
  return &page->words[taken++];
}

}  // namespace

Reports::Reports(std::vector<Stmt> failures) : failures_(std::move(failures)), word_(fresh_word()) {
  driver().device_address(&on_device_, word_, 0);
}

Reports::~Reports() {
  if (const Stmt failure = take()) std::cerr << cat("tilewright: ", message_of(failure), '\n');
}

Stmt Reports::take() {
  const std::atomic_ref word(*word_);
  const uint32_t number = word.load(std::memory_order_relaxed) == 0 ? 0 : word.exchange(0);
  return number == 0 ? Stmt() : failures_[number - 1];
}

}  // namespace tw::cuda
