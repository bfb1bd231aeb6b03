#include "driver/variant.h"

#include "driver/explain.h"
#include "driver/limits.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "support/log.h"
#include "support/settings.h"
#include "support/warnings.h"
#include "toolchain/nvrtc.h"

namespace tw {
namespace {

/// A remark that is an error leaves no variant behind, so it stays one however often it is met.
void admit(std::vector<Remark>& remarks) {
  std::erase_if(remarks, [](const Remark& r) { return !admit_warning(r.loc, r.text); });
}

bool is_of_library(const Function& function) {
  constexpr std::string_view kHere = __FILE__;
  return function.loc.file().starts_with(kHere.substr(0, kHere.rfind("driver/")));
}

/// The GPU that a CPU pretends to be: a plain one, with no limit on its tiles.
GpuTarget stand_in_gpu(const Function& function) {
  const bool needs_hopper = any_stmt(function.body, [](const Stmt& s) {
    return (s.as<Kernel>() && !s.as<Kernel>()->cluster.empty()) || is_wgmma(s) ||
           is_instruction(s, Opcode::TmaLoad) || is_instruction(s, Opcode::MbarrierExpect) ||
           is_instruction(s, Opcode::MbarrierArriveExpect);
  });
  GpuTarget target = GpuTarget::named(needs_hopper ? "sm_90a" : "sm_89");
  target.shared_bytes_per_block = target.shared_bytes_per_sm = int64_t{1} << 30;
  return target;
}

std::variant<CpuTarget, GpuTarget> target_of(const Machine& machine) {
  if (machine.kind == Machine::Cpu) return CpuTarget::named(machine.arch);
  return GpuTarget::named(machine.arch);
}

void refuse_cuda_source(const Function& function) {
  for_each_stmt(function.body, [](const Stmt& s) {
    if (s.as<Call>())
      throw CompileError(s.loc(), "'", s.as<Call>()->function,
                         "' is CUDA source, which only a GPU can run, through CUDA");
  });
}

}  // namespace

Variant::Variant(const Function& function, const FrameLayout& layout, Machine machine,
                 const Assumptions& assumptions, const Options& options)
    : machine_(std::move(machine)),
      need_for_threads_(machine_.kind == Machine::Cpu ? need_for_real_threads(function)
                                                      : std::nullopt),
      target_(need_for_threads_ ? stand_in_gpu(function) : target_of(machine_)),
      transcript_(function.name, machine_, Settings::read()),
      lowered_(run_passes(function, assumptions, options)),
      toolchain_(std::visit([&](const auto& t) { return toolchain_for(t, lowered()); }, target_)),
      flags_(toolchain_->flags(lowered(), options)),
      program_(lowered_.function.body, layout) {
  if (transcript_.keeps_files())
    transcript_.keep(cat("kernel", toolchain_->traits().source_suffix), source());
}

Lowered Variant::run_passes(const Function& function, const Assumptions& assumptions,
                            Options options) {
  log(Level::Info, "compiling ", transcript_.subject(), ", from ", function.loc);
  transcript_.show(cat("traced, for ", machine_), function);
  if (machine_.kind != Machine::Cuda) refuse_cuda_source(function);
  if (const auto& need = need_for_threads_) {
    if (any_stmt(function.body, is_communication))
      throw CompileError(need->loc, need->text,
                         ", which a kernel that communicates cannot do on a CPU");
    options.exact_float32 = true;
  }
  options.fixed_order = Settings::read_batch_invariant();
  options.observer = [&, callers = options.observer](std::string_view pass, const Stmt& kernel) {
    if (callers) callers(pass, kernel);
    transcript_.finish(cat("lower, ", pass));
    transcript_.show(cat("after ", pass), kernel);
  };
  Lowered lowered = std::visit(
      [&](const auto& target) { return lower(function, target, assumptions, options); }, target_);
  if (const auto& need = need_for_threads_) {
    lowered.remarks = {
        {need->loc,
         cat(need->text, ", so the CPU runs this kernel thread by thread, which is very slow")}};
  }
  transcript_.show("lowered", lowered.function);
  // No user can change the library's own programs, so only its tests hear of their slow forms.
  if (is_of_library(function) && !options.verify) lowered.remarks.clear();
  admit(lowered.remarks);
  return lowered;
}

Artifact Variant::compile(const Toolchain& toolchain) {
  check_code_size(lowered(), toolchain.traits().longest_unrolled);
  transcript_.start();
  TranslationUnit unit = toolchain.emit(lowered());
  unit.flags = flags_;
  transcript_.finish("emit");
  Artifact artifact = compile_cached(toolchain, unit);
  transcript_.finish("compile");
  transcript_.keep(cat("kernel", toolchain.traits().binary_suffix), artifact.image);
  return artifact;
}

const std::string& Variant::binary() {
  if (!binary_.empty()) return binary_;
  Artifact artifact = compile(*toolchain_);
  for (const std::string& text : toolchain_->remarks(artifact.log)) {
    if (admit_warning(lowered().loc, text)) lowered_.remarks.push_back({lowered().loc, text});
  }
  log_ = std::move(artifact.log);
  return binary_ = std::move(artifact.image);
}

std::string Variant::ptx() {
  if (uses_library(lowered())) {
    throw std::runtime_error(
        cat("code for '", machine_,
            "' must be linked with NVSHMEM, and so runs only on GPUs of its own generation"));
  }
  return compile(Nvrtc(std::get<GpuTarget>(target_), Nvrtc::Output::Ptx)).image;
}

std::vector<Remark> Variant::explanation() {
  if (machine_.kind == Machine::Cuda) binary();
  std::vector<Remark> notes = explain(lowered(), log_);
  notes.insert(notes.end(), lowered_.decisions.begin(), lowered_.decisions.end());
  return notes;
}

void Variant::build() {
  if (!is_simulated()) binary();
}

std::unique_ptr<Backend> Variant::load(Device device, const sim::Config& simulation) {
  if (is_simulated()) {
    static constexpr sim::Config kUnchecked{.sanitizes = false};
    return load_in_simulator(program_.sites(), std::get<GpuTarget>(target_),
                             need_for_threads_ ? kUnchecked : simulation);
  }
  const std::string image = machine_.needs_ptx(device) ? ptx() : binary();
  transcript_.start();
  auto backend = machine_.load(program_, image, device);
  transcript_.finish("load");
  return backend;
}

}  // namespace tw
