#include "driver/variant.h"

#include <cstdio>

#include "emit/emit.h"
#include "runtime/toolchain.h"
#include "support/settings.h"

namespace tw {
namespace {

void print_ir(std::string_view heading, const std::string& ir) {
  std::fputs(cat("== ", heading, " ==\n", ir, '\n').c_str(), stderr);
}

Lowered lower_for(const Function& function, const Machine& machine, const Assumptions& assumptions,
                  Options options) {
  const bool printing = Settings::read().print_ir;
  if (printing) {
    print_ir(cat("traced, for ", machine), to_string(function));
    options.observer = [](std::string_view pass, const Stmt& kernel) {
      print_ir(cat("after ", pass), to_string(kernel));
    };
  }
  Lowered lowered = machine.kind == Machine::Cpu
                        ? lower(function, CpuTarget::named(machine.arch), assumptions, options)
                        : lower(function, GpuTarget::named(machine.arch), assumptions, options);
  if (printing) print_ir("lowered", to_string(lowered.function));
  return lowered;
}

}  // namespace

Variant::Variant(const Function& function, const FrameLayout& layout, Machine machine,
                 const Assumptions& assumptions, Options options)
    : machine_(std::move(machine)),
      fast_math_(options.fast_math),
      lowered_(lower_for(function, machine_, assumptions, std::move(options))),
      program_(lowered_.function.body, layout) {}

std::string Variant::source() const {
  return machine_.kind == Machine::Cpu ? emit_c(lowered()) : emit_cuda(lowered());
}

const std::string& Variant::binary() {
  if (!binary_.empty()) return binary_;
  Artifact artifact = machine_.kind == Machine::Cpu
                          ? compile_c(source(), CpuTarget::named(machine_.arch))
                          : compile_cuda(source(), GpuTarget::named(machine_.arch), fast_math_);
  // These are ptxas's notes that it had to serialise wgmma or ignore setmaxnreg.
  for (const std::string& line : split(artifact.log, '\n')) {
    const size_t code = line.find("(C75");
    if (code == std::string::npos) continue;
    lowered_.remarks.push_back({lowered().loc, "ptxas reports " + line.substr(code)});
  }
  return binary_ = std::move(artifact.image);
}

std::unique_ptr<Backend> Variant::load(Device device, const sim::Config& simulation) {
  if (machine_.kind == Machine::Simulator) {
    return load_in_simulator(program_.sites(), GpuTarget::named(machine_.arch), simulation);
  }
  if (machine_.kind == Machine::Cpu) {
    if (!CpuTarget::named(machine_.arch).runs_here()) {
      throw std::runtime_error(cat("this processor cannot run code for '", machine_, "'"));
    }
    return load_on_cpu(program_.sites(), binary());
  }
  return load_on_gpu(program_.sites(), binary(), device);
}

}  // namespace tw
