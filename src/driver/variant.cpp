#include "driver/variant.h"

#include "driver/explain.h"
#include "driver/limits.h"
#include "driver/tool_flags.h"
#include "emit/emit.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "runtime/comm/nvshmem.h"
#include "runtime/cuda_toolkit.h"
#include "runtime/hip.h"
#include "runtime/line_table.h"
#include "runtime/toolchain.h"
#include "support/log.h"
#include "support/settings.h"
#include "support/warnings.h"

namespace tw {
namespace {

/// A remark that is an error leaves no variant behind, so it stays one however often it is met.
void admit(std::vector<Remark>& remarks) {
  std::erase_if(remarks, [](const Remark& r) { return !admit_warning(r.loc, r.text); });
}

/// The GPU that a CPU pretends to be: a plain one, with no limit on its tiles.
GpuTarget stand_in_gpu(const Function& function) {
  const bool needs_hopper = any_stmt(function.body, [](const Stmt& s) {
    return is_wgmma(s) || is_instruction(s, Opcode::TmaLoad) ||
           is_instruction(s, Opcode::MbarrierExpect) ||
           is_instruction(s, Opcode::MbarrierArriveExpect);
  });
  GpuTarget target = GpuTarget::named(needs_hopper ? "sm_90a" : "sm_89");
  target.shared_bytes_per_block = target.shared_bytes_per_sm = int64_t{1} << 30;
  return target;
}

Lowered lower_for_engine(const Function& function, const Remark& need,
                         const Assumptions& assumptions, Options options) {
  if (any_stmt(function.body, is_communication))
    throw CompileError(need.loc, need.text,
                       ", which a kernel that communicates cannot do on a CPU");
  options.exact_float32 = true;
  Lowered lowered = lower(function, stand_in_gpu(function), assumptions, options);
  lowered.remarks = {
      {need.loc,
       cat(need.text, ", so the CPU runs this kernel thread by thread, which is very slow")}};
  return lowered;
}

Lowered lower_for(const Function& function, const Machine& machine,
                  const std::optional<Remark>& need_for_threads, const Assumptions& assumptions,
                  Options options, Transcript& transcript) {
  log(Level::Info, "compiling ", transcript.subject(), ", from ", function.loc);
  transcript.show(cat("traced, for ", machine), function);
  for_each_stmt(machine.kind == Machine::Cuda ? Stmt() : function.body, [](const Stmt& s) {
    if (s.as<Call>())
      throw CompileError(s.loc(), "'", s.as<Call>()->function,
                         "' is CUDA source, which only a GPU can run, through CUDA");
  });
  options.observer = [&, callers = options.observer](std::string_view pass, const Stmt& kernel) {
    if (callers) callers(pass, kernel);
    transcript.finish(cat("lower, ", pass));
    transcript.show(cat("after ", pass), kernel);
  };
  Lowered lowered = need_for_threads
                        ? lower_for_engine(function, *need_for_threads, assumptions, options)
                    : machine.kind == Machine::Cpu
                        ? lower(function, CpuTarget::named(machine.arch), assumptions, options)
                        : lower(function, GpuTarget::named(machine.arch), assumptions, options);
  transcript.show("lowered", lowered.function);
  admit(lowered.remarks);
  return lowered;
}

/// ptxas's notes that it had to serialise wgmma or ignore setmaxnreg.
std::vector<Remark> remarks_in(const std::string& log, const SourceLoc& at) {
  std::vector<Remark> remarks;
  for (const std::string& line : split(log, '\n')) {
    const size_t code = line.find("(C75");
    if (code != std::string::npos) remarks.push_back({at, "ptxas reports " + line.substr(code)});
  }
  admit(remarks);
  return remarks;
}

}  // namespace

Variant::Variant(const Function& function, const FrameLayout& layout, Machine machine,
                 const Assumptions& assumptions, Options options)
    : machine_(std::move(machine)),
      need_for_threads_(machine_.kind == Machine::Cpu ? need_for_real_threads(function)
                                                      : std::nullopt),
      transcript_(function.name, machine_, Settings::read()),
      flags_(machine_.kind == Machine::Cpu ? c_flags(options)
             : is_for_amd()                ? hip_flags(options)
                                           : cuda_flags(function, options)),
      lowered_(lower_for(function, machine_, need_for_threads_, assumptions, std::move(options),
                         transcript_)),
      program_(lowered_.function.body, layout) {
  if (!transcript_.keeps_files()) return;
  transcript_.keep(is_native_cpu() ? "kernel.c"
                   : is_for_amd()  ? "kernel.hip"
                                   : "kernel.cu",
                   source());
}

std::string Variant::source() const {
  return is_native_cpu() ? emit_c(lowered())
         : is_for_amd()  ? emit_hip(lowered())
                         : emit_cuda(lowered());
}

const std::string& Variant::binary() {
  if (!binary_.empty()) return binary_;
  const bool on_cpu = machine_.kind == Machine::Cpu;
  const std::string& name = lowered().name;
  check_code_size(lowered(), on_cpu ? kLongestUnrolledInC : INT64_MAX);
  transcript_.start();
  if (is_for_amd()) {
    binary_ = compile_hip(name, source(), GpuTarget::named(machine_.arch), flags_).image;
    transcript_.finish("compile");
    transcript_.keep("kernel.hsaco", binary_);
    return binary_;
  }
  std::vector<SourceLoc> origins;
  const std::string text = on_cpu ? emit_c(lowered()) : emit_cuda(lowered(), &origins);
  transcript_.finish("emit");

  Artifact artifact = on_cpu
                          ? compile_c(name, text, CpuTarget::named(machine_.arch), flags_)
                          : (uses_library(lowered()) ? comm::compile_with_nvshmem : compile_cuda)(
                                name, text, GpuTarget::named(machine_.arch), flags_);
  if (!on_cpu) artifact.image = with_user_lines(artifact.image, origins);
  transcript_.finish("compile");
  transcript_.keep(on_cpu ? "kernel.so" : "kernel.cubin", artifact.image);

  for (Remark& remark : remarks_in(artifact.log, lowered().loc)) {
    lowered_.remarks.push_back(std::move(remark));
  }
  log_ = std::move(artifact.log);
  return binary_ = std::move(artifact.image);
}

std::string Variant::ptx() const {
  if (uses_library(lowered())) {
    throw std::runtime_error(
        cat("code for '", machine_,
            "' must be linked with NVSHMEM, and so runs only on GPUs of its own generation"));
  }
  return compile_ptx(lowered().name, source(), GpuTarget::named(machine_.arch), flags_).image;
}

std::vector<Remark> Variant::explanation() {
  if (machine_.kind == Machine::Cuda) binary();
  std::vector<Remark> notes = explain(lowered(), log_);
  notes.insert(notes.end(), lowered_.hints.begin(), lowered_.hints.end());
  return notes;
}

void Variant::build() {
  if (machine_.kind != Machine::Simulator && !need_for_threads_) binary();
}

std::unique_ptr<Backend> Variant::load(Device device, const sim::Config& simulation) {
  if (machine_.kind == Machine::Simulator) {
    return load_in_simulator(program_.sites(), GpuTarget::named(machine_.arch), simulation);
  }
  if (need_for_threads_) {
    static constexpr sim::Config kUnchecked{.sanitizes = false};
    return load_in_simulator(program_.sites(), stand_in_gpu(lowered_.function), kUnchecked);
  }
  if (machine_.kind == Machine::Cuda) require_tools_for_driver();
  const std::string image = machine_.needs_ptx(device) ? ptx() : binary();
  transcript_.start();
  auto backend = machine_.kind == Machine::Cpu   ? load_on_cpu(program_.sites(), image)
                 : machine_.kind == Machine::Hip ? hip::load(program_.sites(), image)
                                                 : load_on_gpu(program_.sites(), image, device);
  transcript_.finish("load");
  return backend;
}

}  // namespace tw
