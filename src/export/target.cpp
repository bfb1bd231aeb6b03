#include "export/target.h"

#include <algorithm>

#include "runtime/cuda_driver.h"
#include "support/settings.h"
#include "support/text.h"
#include "target/target.h"

namespace tw {
namespace {

int capability(const Machine& gpu) { return GpuTarget::named(gpu.arch).capability; }

std::pair<bool, int64_t> merit(const Machine& machine) {
  if (machine.kind == Machine::Cuda) return {false, capability(machine)};
  const std::vector<CpuTarget>& cpus = CpuTarget::all();
  return {true, cpus.end() - std::ranges::find(cpus, machine.arch, &CpuTarget::arch)};
}

}  // namespace

std::vector<ExportTarget> export_targets(const std::vector<std::string>& names) {
  std::vector<Machine> machines;
  for (const std::string& name : names) machines.push_back(Machine::parse(name));
  if (machines.empty()) {
    const auto named = Machine::from_settings();
    machines.push_back(named ? *named : Machine{cuda::has_gpu() ? Machine::Cuda : Machine::Cpu});
  }
  for (Machine& machine : machines) {
    if (machine.kind != Machine::Cpu && machine.kind != Machine::Cuda)
      throw std::invalid_argument(cat("a library can be built for 'cpu' and 'cuda', but not for '",
                                      Machine{machine.kind}, "'"));
    machine = machine.resolved(Device::host());
  }
  std::ranges::sort(machines, std::greater(), merit);
  machines.erase(std::unique(machines.begin(), machines.end()), machines.end());

  std::vector<ExportTarget> targets;
  for (const Machine& machine : machines) targets.push_back({machine});
  if (machines.back().kind == Machine::Cuda)
    targets.push_back({{Machine::Cuda, GpuTarget::portable().arch}, true});
  return targets;
}

std::string to_string(const ExportTarget& target) {
  return target.is_ptx ? cat("PTX from ", target.machine.arch, " on") : text(target.machine);
}

}  // namespace tw
