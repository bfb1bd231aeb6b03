#include "runtime/backend.h"

namespace tw {
namespace {

class SimulatorBackend final : public Backend {
 public:
  SimulatorBackend(std::span<const LaunchSite> sites, GpuTarget target, const sim::Config& config)
      : sites_(sites), target_(std::move(target)), config_(config) {}

  void launch(size_t index, int64_t grid, void** arguments, Stream /*stream*/) override {
    const LaunchSite& site = sites_[index];
    std::vector<sim::Argument> values;
    for (size_t i = 0; i < site.maps.size(); ++i) {
      values.push_back(convert(site.launch->parameters[i], site.maps[i], arguments[i]));
    }
    sim::simulate(*site.launch, grid, values, target_, config_);
  }

 private:
  static sim::Argument convert(const Parameter& parameter, const MakeTensorMap* map,
                               const void* first) {
    if (map) {
      const TensorMapWords words(first, *map);
      return sim::TensorMap{map->tensor,
                            memory_at(first),
                            {words.extents().begin(), words.extents().end()},
                            {words.byte_strides().begin(), words.byte_strides().end()},
                            map->box,
                            map->swizzle_bytes};
    }
    if (std::holds_alternative<Buffer>(parameter)) return memory_at(first);
    const int unused = 64 - bits(std::get<Var>(parameter).dtype());
    return sim::Scalar{*static_cast<const uint64_t*>(first) << unused >> unused};
  }

  std::span<const LaunchSite> sites_;
  GpuTarget target_;
  const sim::Config& config_;
};

}  // namespace

std::unique_ptr<Backend> load_in_simulator(std::span<const LaunchSite> sites, GpuTarget target,
                                           const sim::Config& config) {
  return std::make_unique<SimulatorBackend>(sites, std::move(target), config);
}

}  // namespace tw
