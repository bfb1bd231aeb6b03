#pragma once

#include "api/bridge.h"
#include "driver/caller.h"
#include "tilewright/execution.h"

namespace tilewright {

/// What every call from C++ does alike. `Base` is a tw::Caller.
template <class Base>
class CallFromCpp : public Base {
 public:
  explicit CallFromCpp(const Execution& on) : on_(on) { this->target = on.target; }

  tw::Stream stream(tw::Device /*device*/) override { return on_.stream; }

  const tw::CompiledKernel::Executable* prepare(
      tw::CompiledKernel& kernel, const tw::CompiledKernel::Placement& placement) override {
    const auto* executable = kernel.prepare(placement);
    finish_compiling(kernel.take_remarks());
    return executable;
  }

  void await(const std::function<std::vector<tw::sim::Warning>()>& run) override {
    for (const auto& [loc, message] : run()) report(loc, message);
  }

 protected:
  /// Bytes from the user's allocator, if there is one. They last as long as the call.
  std::optional<void*> allocated(int64_t bytes) {
    const auto* allocator = std::get_if<Allocator>(&on_.scratch);
    if (allocator == nullptr || !*allocator) return std::nullopt;
    void* memory = keep(calling_user([&] { return (*allocator)(bytes); }));
    if (memory == nullptr && bytes > 0)
      throw Error(tw::cat("the allocator gave null for ", bytes, " bytes"));
    return memory;
  }

  void* keep(std::shared_ptr<void> memory) { return kept_.emplace_back(std::move(memory)).get(); }
  const Array* scratch_array() const { return std::get_if<Array>(&on_.scratch); }

 private:
  const Execution& on_;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace tilewright
