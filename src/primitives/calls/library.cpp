#include "primitives/calls/library.h"

#include <cstdlib>
#include <map>
#include <tuple>

#include "runtime/cuda_driver.h"

namespace tw::primitives {
namespace {

/// Guards the tables of all libraries, and is never held while a program is written.
std::mutex tables;

sim::Config simulation;

/// All that decides a machine: the call's target and device, and the settings' target and arch.
template <class Text>
using Where = std::tuple<Text, std::optional<int>, Text, Text>;

/// Lets a call look its library up without making strings.
struct AsViews : std::less<> {
  bool operator()(const Where<std::string_view>& a, const Where<std::string_view>& b) const {
    return a < b;
  }
};

/// They are never destroyed, as launches may outlive `main`.
auto& libraries() {
  static auto& all = *new std::map<Where<std::string>, std::unique_ptr<Library>, AsViews>;
  return all;
}

const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Machine machine_for(const Caller& caller) {
  const Device device = caller.device.value_or(Device::host());
  const bool on_gpu = caller.device ? !device.is_host() : cuda::has_gpu();
  const auto named =
      caller.target.empty() ? Machine::from_settings() : Machine::parse(caller.target);
  return named.value_or(Machine{on_gpu ? Machine::Cuda : Machine::Cpu}).resolved(device);
}

}  // namespace

Library::Library(Machine machine)
    : machine(std::move(machine)), tuning(Tuning::for_arch(this->machine.arch)) {}

Library& Library::of(const Caller& caller) {
  const Where<std::string_view> where{
      caller.target, caller.device ? std::optional(caller.device->ordinal) : std::nullopt,
      variable("TILEWRIGHT_TARGET"), variable("TILEWRIGHT_ARCH")};
  const std::lock_guard lock(tables);
  auto found = libraries().find(where);
  if (found == libraries().end())
    found = libraries().emplace(where, std::make_unique<Library>(machine_for(caller))).first;
  return *found->second;
}

void Library::retune(const std::map<std::string, int64_t>& values) {
  const std::lock_guard lock(tables);
  Tuning::override_with(values);
  libraries().clear();
}

void Library::configure_simulator(const sim::Config& config) {
  const std::lock_guard lock(tables);
  simulation = config;
  for (const auto& [where, library] : libraries()) {
    for (const auto& [key, kernel] : library->kernels_) kernel->configure_simulator(config);
  }
}

CompiledKernel& Library::kernel(const std::string& key,
                                const std::function<std::unique_ptr<CompiledKernel>()>& make) {
  {
    const std::lock_guard lock(tables);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return *found->second;
  }
  std::unique_ptr<CompiledKernel> made = make();
  const std::lock_guard lock(tables);
  made->configure_simulator(simulation);
  return *kernels_.try_emplace(key, std::move(made)).first->second;
}

}  // namespace tw::primitives
