#include "driver/machine.h"

#include <algorithm>
#include <array>

#include "runtime/cuda_driver.h"
#include "support/settings.h"
#include "support/text.h"
#include "target/target.h"

namespace tw {
namespace {

constexpr std::array<std::string_view, 3> kKinds{"cuda", "cpu", "sim"};
constexpr std::string_view kArchOption = "-arch=";
constexpr std::string_view kDefaultGpu = "sm_90a";

}  // namespace

Machine Machine::parse(std::string_view text) {
  const std::vector<std::string> words = split(text, ' ');
  const auto* kind = words.empty() ? kKinds.end() : std::ranges::find(kKinds, words[0]);
  if (kind == kKinds.end() || words.size() > 2 ||
      (words.size() == 2 && !words[1].starts_with(kArchOption))) {
    throw std::invalid_argument(cat("unknown target '", text,
                                    "'; expected 'cuda', 'cpu' or 'sim', ",
                                    "perhaps with an architecture, as in 'cuda -arch=sm_80'"));
  }
  Machine machine{static_cast<Kind>(kind - kKinds.begin())};
  if (words.size() == 2) {
    const std::string arch = words[1].substr(kArchOption.size());
    machine.arch = machine.kind == Cpu ? CpuTarget::named(arch).arch : GpuTarget::named(arch).arch;
  }
  return machine;
}

Machine Machine::resolved(Device device) const {
  if (!arch.empty()) return *this;
  if (kind == Cpu) return {kind, CpuTarget::host().arch};
  if (kind == Simulator || (device.is_host() && !cuda::has_gpu())) return {kind, text(kDefaultGpu)};
  if (device.is_host()) device = cuda::current_device();
  return {kind, GpuTarget::for_capability(cuda::attribute(device, cuda::kCapabilityMajor),
                                          cuda::attribute(device, cuda::kCapabilityMinor))
                    .arch};
}

std::string to_string(const Machine& machine) {
  return cat(kKinds[machine.kind], machine.arch.empty() ? "" : cat(' ', kArchOption, machine.arch));
}

}  // namespace tw
