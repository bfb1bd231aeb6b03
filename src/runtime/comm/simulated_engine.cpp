#include "runtime/comm/engine.h"
#include "sim/world.h"

namespace tw::comm {
namespace {

class SimulatedEngine final : public Engine {
 public:
  SimulatedEngine(std::shared_ptr<sim::World> world, bool maps) : world_(std::move(world)) {
    ranks = {sim::World::seat().rank, world_->size(),
             [this](const std::string& text) { return world_->gather(text); }};
    device = Device::simulated();
    is_mapped = maps;
  }

  Segment allocate(int64_t bytes) override {
    const std::vector<std::byte*> copies = world_->allocate(bytes);
    Segment segment{copies[ranks.rank], bytes};
    for (std::byte* copy : copies) segment.distances.push_back(copy - segment.data);
    return segment;
  }

  void release(const Segment& segment) override { world_->release(segment.data); }

 private:
  std::shared_ptr<sim::World> world_;
};

}  // namespace

std::unique_ptr<Engine> simulated_engine(std::shared_ptr<sim::World> world, bool is_mapped) {
  return std::make_unique<SimulatedEngine>(std::move(world), is_mapped);
}

}  // namespace tw::comm
