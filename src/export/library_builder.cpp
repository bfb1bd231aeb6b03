#include "export/library_builder.h"

#include <algorithm>
#include <utility>

#include "driver/limits.h"
#include "driver/variant.h"
#include "export/runtime_files.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "runtime/comm/nvshmem.h"
#include "runtime/files.h"
#include "support/system.h"
#include "support/warnings.h"
#include "toolchain/c_compiler.h"
#include "toolchain/tool.h"

namespace tw {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

void require_identifier(std::string_view role, const std::string& name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto may_follow = [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9') || c == '_';
  };
  if (name.empty() || !is_letter(name[0]) || !std::ranges::all_of(name, may_follow)) {
    throw std::invalid_argument(cat("the name of ", role, " is part of C's names, so it must be a ",
                                    "letter and then letters, digits and underscores, not '", name,
                                    "'"));
  }
}

Words operator+(Words front, const Words& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// GCC would hand the file's path to the assembler unescaped, with each line of inline assembly.
void write_source(const fs::path& path, std::string_view text) {
  write_file(path, cat("#line 1 \"", path.filename().string(), "\"\n", text));
}

void run(const Words& command, const TemporaryFolder& folder) {
  const Outcome outcome = run_program(command, folder);
  if (outcome.succeeded) return;
  throw std::runtime_error(
      cat(command[0], " could not build the library:\n", outcome.output, kBlameForTools));
}

/// Compiles `source` in a folder, and returns the object's path.
std::string compile_object(const Words& command, std::string_view name, const std::string& source,
                           const TemporaryFolder& folder) {
  const std::string stem = cat(folder.path(), '/', name);
  write_source(stem + ".c", source);
  run(command + Words{"-fvisibility=hidden", "-c", stem + ".c", "-o", stem + ".o"}, folder);
  return stem + ".o";
}

std::string cpu_object(const ExportedCode& code, const CCompiler& compiler,
                       const Options& options) {
  check_code_size(code.lowered, compiler.traits().longest_unrolled);
  Words flags = compiler.flags(code.lowered, options);
  for_each<Launch>(code.lowered.body, [&](const Launch& launch) {
    flags.push_back(cat("-D", launch.name, '=', code.symbol_of(launch)));
  });
  return read_file(compile_object(compiler.command(flags), "blocks",
                                  compiler.emit(code.lowered).text, TemporaryFolder()));
}

std::string compile(Variant& variant, const ExportedCode& code, const ExportTarget& target,
                    const Options& options) {
  const auto& [kind, arch] = target.machine;
  if (kind == Machine::Cpu) return cpu_object(code, CCompiler(CpuTarget::named(arch)), options);
  return target.is_ptx ? variant.ptx() : variant.binary();
}

/// What the variants assume, from nothing up to the usual facts. The step between them keeps a size
/// that is no pitch, such as the length of a bias, from costing a GEMM its TMA.
std::vector<Assumptions> ladder(const Entry& entry) {
  Assumptions least;
  least.distinct = entry.function.forbids_overlap;
  Assumptions usual = entry.signature.assumptions(entry.signature.usual_facts());
  usual.is_mapped = true;
  Assumptions pitches = usual;
  std::erase_if(pitches.sizes, [&](const Assumptions::Size& size) {
    const auto has_it = [&](const Formula& stride) { return uses(stride.expr(), size.var); };
    return std::ranges::none_of(entry.signature.slots(), [&](const Signature::Slot& slot) {
      return std::ranges::any_of(slot.strides, has_it);
    });
  });
  return {least, pitches, usual};
}

/// Why code for a target cannot communicate through the library, if it cannot.
std::optional<std::string> obstacle_to_library(const ExportTarget& target) try {
  if (target.is_ptx) return "PTX cannot be linked";
  if (target.machine.kind == Machine::Cuda) comm::find_nvshmem(Settings::read());
  return std::nullopt;
} catch (const std::runtime_error& error) {
  return error.what();
}

std::string archiver() {
  if (const auto path = find_program("ar", Settings::read().program_folders)) return *path;
  throw std::runtime_error("a static library needs the program ar, which is not on PATH");
}

}  // namespace

LibraryBuilder::LibraryBuilder(const std::string& path, const std::vector<std::string>& targets)
    : name_(fs::path(path).filename()), targets_(export_targets(targets)) {
  require_identifier("a library", name_);
  if (cat(name_, '_').starts_with("tw_") || name_ == "tilewright")
    throw std::invalid_argument(cat("the name '", name_, "' is kept for Tilewright's own use"));
  folder_ = fs::absolute(path).parent_path();
}

void LibraryBuilder::add(const std::string& name, const Function& function,
                         const Options& options) {
  require_identifier("a kernel", name);
  Entry entry{cat(name_, '_', name), function, Signature(function, {}), {}};
  if (name == "format" || name == "last_error" ||
      std::ranges::count(entries_, entry.symbol, &Entry::symbol) > 0)
    throw std::invalid_argument(cat("the library already has a function '", entry.symbol, "'"));

  for (const ExportTarget& target : targets_) {
    try {
      entry.builds.push_back(build(entry, target, options));
    } catch (const CompileError& error) {
      if (!target.is_ptx) throw;
      const std::string remark = cat("'", name, "' has no PTX for later GPUs: ", error.what());
      if (admit_warning(function.loc, remark)) remarks_.push_back({function.loc, remark});
    }
  }
  entries_.push_back(std::move(entry));
}

Entry::Build LibraryBuilder::build(const Entry& entry, const ExportTarget& target,
                                   const Options& options) {
  const Machine& machine = target.machine;
  const Function& function = entry.function;
  if (const auto need =
          machine.kind == Machine::Cpu ? need_for_real_threads(function) : std::nullopt)
    throw CompileError(need->loc, need->text, ", so this kernel cannot be exported for a CPU");

  Entry::Build result{target, {}};
  std::string previous;
  std::vector<Remark> remarks;
  std::vector<Assumptions> all = ladder(entry);
  if (any_stmt(function.body, is_communication)) {
    if (const auto obstacle = obstacle_to_library(target)) {
      const std::string remark =
          cat("the code for ", target, " serves only ranks that are mapped: ", *obstacle);
      if (!target.is_ptx && admit_warning(function.loc, remark))
        remarks_.push_back({function.loc, remark});
    } else {
      for (Assumptions unmapped : ladder(entry)) {
        unmapped.is_mapped = false;
        all.push_back(unmapped);
      }
    }
  }
  for (const Assumptions& assumptions : all) {
    Variant variant(function, entry.signature.layout(), machine, assumptions, options);
    const std::string program = cat(variant.lowered(), variant.source());
    if (std::exchange(previous, program) == program) continue;
    ExportedCode code{assumptions, variant.lowered(), cat("tw_", name_, '_', codes_++), {}};
    code.image = compile(variant, code, target, options);
    result.variants.insert(result.variants.begin(), std::move(code));
    remarks = variant.take_remarks();
  }
  if (!target.is_ptx) remarks_.insert(remarks_.end(), remarks.begin(), remarks.end());
  return result;
}

std::pair<std::string, std::string> LibraryBuilder::write(bool is_static) const {
  if (entries_.empty()) throw std::invalid_argument("a library needs at least one kernel");
  fs::create_directories(folder_);
  // Beside the results, so that they can be renamed into place.
  const TemporaryFolder draft(folder_);
  const fs::path work = draft.path();
  for (const auto& [name, text] : runtime_files()) write_source(work / name, text);
  write_file(work / "library.h", print_header(name_, entries_));

  const Words command =
      c_compiler() + Words{"-std=gnu11", "-O1", "-fPIC", "-D_GNU_SOURCE", "-pthread"};
  Words objects{compile_object(command, "plans", print_source(name_, entries_), draft),
                compile_object(command, "core", print_core(name_), draft)};
  for (const Entry& entry : entries_) {
    for (const auto& [target, variants] : entry.builds) {
      if (target.machine.kind != Machine::Cpu) continue;
      for (const ExportedCode& code : variants)
        write_file(objects.emplace_back(work / cat(objects.size(), ".o")), code.image);
    }
  }

  const std::string file = cat("lib", name_, is_static ? ".a" : ".so");
  // Its threads outlive any call, so it is never unloaded. Its thread-locals tell macOS so.
  const Words naming = kIsMacOs ? Words{"-Wl,-install_name,@rpath/" + file}
                                : Words{"-Wl,-soname," + file, "-Wl,-z,nodelete"};
  const Words linking = naming + Words{"-shared", "-pthread", "-ldl", "-lm", "-o", work / file};
  run(is_static ? Words{archiver(), "rcs", work / file} + objects
                : c_compiler() + objects + linking,
      draft);

  // The tools have obeyed the umask, and `write_file` has not.
  fs::permissions(work / "library.h", fs::status(objects.front()).permissions());
  fs::rename(work / file, folder_ / file);
  fs::rename(work / "library.h", folder_ / (name_ + ".h"));
  return {folder_ / file, folder_ / (name_ + ".h")};
}

}  // namespace tw
