#include "runtime/backend.h"
#include "sim/undefined_tracker.h"
#include "support/settings.h"

namespace tw {
namespace {

sim::Argument convert(const Parameter& parameter, const MakeTensorMap* map, const void* first) {
  if (map) {
    const TensorMapWords words(first, *map);
    return sim::TensorMap{map->tensor,
                          memory_at(first),
                          {words.extents().begin(), words.extents().end()},
                          {words.byte_strides().begin(), words.byte_strides().end()},
                          map->box,
                          map->swizzle_bytes,
                          map->walks};
  }
  if (std::holds_alternative<Buffer>(parameter)) return memory_at(first);
  const int unused = 64 - bits(std::get<Var>(parameter).dtype());
  return sim::Scalar{*static_cast<const uint64_t*>(first) << unused >> unused};
}

class SimulatorBackend final : public Backend {
 public:
  SimulatorBackend(std::span<const LaunchSite> sites, GpuTarget target, const sim::Config& config)
      : sites_(sites), target_(std::move(target)), config_(config) {}

  void launch(size_t index, int64_t grid, void** arguments, Stream /*stream*/) override {
    sim::UndefinedTracker tracker;
    run(index, grid, arguments, tracker);
  }

  std::unique_ptr<WatchedCall> watch_call() const override;
  uint64_t seed() const { return config_.seed; }

  void run(size_t index, int64_t grid, void** arguments, sim::UndefinedTracker& tracker) const {
    const LaunchSite& site = sites_[index];
    std::vector<sim::Argument> values;
    for (size_t i = 0; i < site.maps.size(); ++i) {
      values.push_back(convert(site.launch->parameters[i], site.maps[i], arguments[i]));
    }
    sim::simulate(*site.launch, grid, values, target_, config_, tracker);
  }

 private:
  std::span<const LaunchSite> sites_;
  GpuTarget target_;
  const sim::Config& config_;
};

class SimulatedCall final : public WatchedCall {
 public:
  explicit SimulatedCall(const SimulatorBackend& simulator) : simulator_(simulator) {}

  void add_output(const sim::Memory& memory) override { tracker_.add_output(memory); }

  void* allocate(int64_t bytes, Stream stream) override {
    const auto release = [&](void* memory) { Backend::release(memory, stream); };
    std::unique_ptr<void, decltype(release)> memory(Backend::allocate(bytes, stream), release);
    tracker_.add_scratch({static_cast<std::byte*>(memory.get()), bytes});
    return memory.release();
  }

  void release(void* memory, Stream stream) noexcept override {
    tracker_.remove(memory);
    Backend::release(memory, stream);
  }

  /// Every other interleaving stands for a graph's.
  void* counters(int64_t count, Stream stream) override {
    return simulator_.seed() % 2 == sim::Config().seed % 2 ? Backend::counters(count, stream)
                                                           : nullptr;
  }

  void launch(size_t index, int64_t grid, void** arguments, Stream /*stream*/) override {
    simulator_.run(index, grid, arguments, tracker_);
  }

  std::vector<sim::Warning> warnings() const override {
    const std::vector<sim::Warning>& all = tracker_.warnings();
    if (!all.empty() && Settings::read().warnings == Settings::Warnings::Fail) {
      throw KernelFault(all[0].loc, all[0].text,
                        " (a warning, and TILEWRIGHT_WARNINGS_AS_ERRORS is on)");
    }
    return all;
  }

 private:
  const SimulatorBackend& simulator_;
  sim::UndefinedTracker tracker_;
};

std::unique_ptr<WatchedCall> SimulatorBackend::watch_call() const {
  return config_.sanitizes ? std::make_unique<SimulatedCall>(*this) : nullptr;
}

}  // namespace

std::unique_ptr<Backend> load_in_simulator(std::span<const LaunchSite> sites, GpuTarget target,
                                           const sim::Config& config) {
  return std::make_unique<SimulatorBackend>(sites, std::move(target), config);
}

}  // namespace tw
