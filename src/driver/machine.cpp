#include "driver/machine.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <tuple>

#include "runtime/cuda_driver.h"
#include "runtime/hip.h"
#include "runtime/host_program.h"
#include "support/settings.h"
#include "support/text.h"
#include "target/target.h"
#include "toolchain/cuda_toolkit.h"

namespace tw {
namespace {

constexpr std::array<std::string_view, 4> kKinds{"cuda", "cpu", "sim", "hip"};
constexpr std::string_view kArchOption = "-arch=";
constexpr std::string_view kDefaultGpu = "sm_90a", kDefaultAmdGpu = "gfx942";

/// Calls `f`, and lays a bad value at the variable that it came from.
template <class F>
auto reading(std::string_view variable, F f) try {
  return f();
} catch (const std::invalid_argument& error) {
  throw std::invalid_argument(cat(variable, ": ", error.what()));
}

Machine hardware_for(const GpuTarget& gpu) {
  return {gpu.is_amd ? Machine::Hip : Machine::Cuda, gpu.arch};
}

/// The architecture of the settings, for the kind of hardware that its name says.
std::optional<Machine> preferred(const Settings& settings) {
  if (!settings.arch) return std::nullopt;
  const std::string& arch = *settings.arch;
  return reading("TILEWRIGHT_ARCH", [&] {
    return arch.starts_with("avx") || arch == "neon" || arch == "generic"
               ? Machine{Machine::Cpu, CpuTarget::named(arch).arch}
               : hardware_for(GpuTarget::named(arch));
  });
}

/// As in the name of an architecture: 86 for compute capability 8.6.
int capability(Device device) {
  return 10 * cuda::attribute(device, cuda::kCapabilityMajor) +
         cuda::attribute(device, cuda::kCapabilityMinor);
}

/// All that decides a machine: the call's target and device, and the settings' target and arch.
template <class Text>
using Where = std::tuple<Text, std::optional<int>, Text, Text>;

/// Lets a call look its machine up without making strings.
struct AsViews : std::less<> {
  bool operator()(const Where<std::string_view>& a, const Where<std::string_view>& b) const {
    return a < b;
  }
};

const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Machine Machine::parse(std::string_view text) {
  const std::vector<std::string> words = split(text, ' ');
  const auto* kind = words.empty() ? kKinds.end() : std::ranges::find(kKinds, words[0]);
  if (kind == kKinds.end() || words.size() > 2 ||
      (words.size() == 2 && !words[1].starts_with(kArchOption))) {
    throw std::invalid_argument(cat("unknown target '", text,
                                    "'; expected 'cuda', 'hip', 'cpu' or 'sim', ",
                                    "perhaps with an architecture, as in 'cuda -arch=sm_80'"));
  }
  Machine machine{static_cast<Kind>(kind - kKinds.begin())};
  if (words.size() == 2) {
    const std::string arch = words[1].substr(kArchOption.size());
    machine.arch = machine.kind == Cpu ? CpuTarget::named(arch).arch : GpuTarget::named(arch).arch;
    if (machine.kind == Cuda || machine.kind == Hip) {
      const Machine right = hardware_for(GpuTarget::named(arch));
      if (right != machine)
        throw std::invalid_argument(cat("there is no target '", text, "'; write '", right, "'"));
    }
  }
  return machine;
}

std::optional<Machine> Machine::from_settings() {
  const Settings settings = Settings::read();
  preferred(settings);
  if (!settings.target) return std::nullopt;
  return reading("TILEWRIGHT_TARGET", [&] { return parse(*settings.target); });
}

const Machine& Machine::chosen(std::string_view target, std::optional<Device> device) {
  static std::mutex mutex;
  static auto& known = *new std::map<Where<std::string>, Machine, AsViews>;
  const Where<std::string_view> where{target,
                                      device ? std::optional(device->ordinal) : std::nullopt,
                                      variable("TILEWRIGHT_TARGET"), variable("TILEWRIGHT_ARCH")};
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(where); found != known.end()) return found->second;
  const bool on_gpu = device ? !device->is_host() : cuda::has_gpu();
  const auto named = target.empty() ? from_settings() : parse(target);
  const Machine machine =
      named.value_or(Machine{on_gpu ? Cuda : Cpu}).resolved(device.value_or(Device::host()));
  return known.emplace(where, machine).first->second;
}

Machine Machine::resolved(Device device) const {
  if (!arch.empty()) return *this;
  const auto wanted = preferred(Settings::read());
  if (wanted && (wanted->kind == kind || (kind == Simulator && wanted->kind != Cpu)))
    return {kind, wanted->arch};
  if (kind == Hip)
    return {kind, GpuTarget::named(hip::installed_arch().value_or(text(kDefaultAmdGpu))).arch};
  if (kind == Cpu) return {kind, CpuTarget::host().arch};
  if (kind == Simulator || (device.is_host() && !cuda::has_gpu())) return {kind, text(kDefaultGpu)};
  const int has = capability(device.is_host() ? cuda::current_device() : device);
  return {kind, GpuTarget::for_capability(has).arch};
}

void Machine::check_runs_on(Device device) const {
  if (kind == Cpu && !CpuTarget::named(arch).runs_here()) {
    throw std::runtime_error(cat("this processor cannot run code for '", *this, "'"));
  }
  if (kind != Cuda) return;
  const int has = capability(device);
  if (const GpuTarget target = GpuTarget::named(arch);
      !target.cubin_runs_on(has) && !target.ptx_runs_on(has)) {
    throw std::runtime_error(cat(device, " has compute capability ", has / 10, '.', has % 10,
                                 ", and cannot run code for '", *this,
                                 "'; name no architecture, in the target or in TILEWRIGHT_ARCH"));
  }
}

bool Machine::needs_ptx(Device device) const {
  return kind == Cuda && !GpuTarget::named(arch).cubin_runs_on(capability(device));
}

std::unique_ptr<Backend> Machine::load(const HostProgram& program, const std::string& image,
                                       Device device) const {
  if (kind == Cpu) return load_on_cpu(program, image);
  if (kind == Hip) return hip::load(program.sites(), image);
  require_tools_for_driver();
  return load_on_gpu(program, image, device);
}

std::string to_string(const Machine& machine) {
  return cat(kKinds[machine.kind], machine.arch.empty() ? "" : cat(' ', kArchOption, machine.arch));
}

}  // namespace tw
