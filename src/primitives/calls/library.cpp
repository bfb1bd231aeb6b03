#include "primitives/calls/library.h"

#include <map>

namespace tw::primitives {
namespace {

/// Guards the tables of all libraries, and is never held while a program is written.
std::mutex tables;

sim::Config simulation;

/// They are never destroyed, as launches may outlive `main`.
auto& libraries() {
  static auto& all = *new std::map<const Machine*, Library>;
  return all;
}

}  // namespace

Library::Library(Machine machine)
    : machine(std::move(machine)), tuning(Tuning::for_arch(this->machine.arch)) {}

Library& Library::of(const Caller& caller) {
  const Machine& machine = Machine::chosen(caller.target, caller.device);
  const std::lock_guard lock(tables);
  return libraries().try_emplace(&machine, machine).first->second;
}

void Library::retune(const std::map<std::string, int64_t>& values) {
  const std::lock_guard lock(tables);
  Tuning::override_with(values);
  libraries().clear();
}

void Library::configure_simulator(const sim::Config& config) {
  const std::lock_guard lock(tables);
  simulation = config;
  for (const auto& [machine, library] : libraries()) {
    for (const auto& [key, kernel] : library.kernels_) kernel->configure_simulator(config);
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
