/// The functions of an exported library: each checks its arguments, and picks a target and a
/// variant.

#include <algorithm>
#include <utility>

#include "driver/overlap.h"
#include "emit/identifiers.h"
#include "export/host_level.h"
#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {
namespace {

using Slot = Signature::Slot;

std::string dtype_constant(DType dtype) {
  std::string name = text(dtype);
  for (char& c : name) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return "TILEWRIGHT_" + name;
}

bool has_code_for(const Entry& entry, Machine::Kind kind) {
  return std::ranges::any_of(entry.builds,
                             [&](const auto& build) { return build.target.machine.kind == kind; });
}

/// Parameter `i` is `given<i>`, and if it is a tensor it becomes `tensor<i>`.
class EntryPrinter {
 public:
  EntryPrinter(CWriter& out, const Entry& entry)
      : out_(out), entry_(entry), slots_(entry.signature.slots()) {}

  void print() {
    for (const auto& [target, variants] : entry_.builds) {
      for (const ExportedCode& code : variants) print_globals(out_, code, target.machine.kind);
    }
    std::vector<std::string> names;
    for (size_t i = 0; i < slots_.size(); ++i) names.push_back(cat("given", i));
    out_.braces(prototype(entry_, names), [&] {
      out_.line("tw_call call[] = {{", string_literal(entry_.symbol),
                ", stream, 0, TW_NO_DEVICE}};");
      for (size_t i = 0; i < slots_.size(); ++i) accept(i);
      if (entry_.signature.needs_team()) out_.line("tw_join(call, team);");
      out_.line("if (call->status) return call->status;");
      if (entry_.signature.needs_team()) name_team();
      for (const Signature::Size& size : entry_.signature.sizes()) solve(size);
      for (size_t i = 0; i < slots_.size(); ++i) check_layout(i);
      for (const auto& [i, j] : entry_.signature.rivals()) check_overlap(i, j);
      out_.line("if (call->status) return call->status;");
      dispatch();
      out_.line("return call->status;");
    });
  }

 private:
  void accept(size_t i) {
    const Slot& slot = slots_[i];
    const std::string name =
        out_.declare(std::visit([](const auto& p) { return p.id(); }, slot.parameter));
    if (slot.is_tensor) {
      out_.line("const tw_tensor tensor", i, " = tw_accept(call, given", i, ", ",
                string_literal(slot.name), ", ", dtype_constant(slot.dtype), ", ",
                slot.shape.size(), ", ", slot.is_used, ");");
      out_.line("tw_memory ", name, " = tensor", i, ".memory;");
    } else if (is_float(slot.dtype)) {
      out_.line(c_type(slot.dtype), ' ', name, " = given", i, ';');
    } else {
      out_.line("int64_t ", name, " = (int64_t)given", i, ';');
    }
  }

  void name_team() {
    for (const auto& [var, field] :
         {std::pair(world().rank, "rank"), {world().size, "size"}, {world().link, "link"}})
      out_.line("int64_t ", out_.declare(var.id()), " = (int64_t)team->", field, ';');
  }

  void solve(const Signature::Size& size) {
    const std::string sources = join(size.sources, ", ", [&](const Signature::Source& s) {
      return cat("{&tensor", s.slot, ", ", s.axis, ", ", s.is_stride, ", ",
                 out_.value(s.scale.expr()), ", ", out_.value(s.offset.expr()), ", ", s.packing,
                 '}');
    });
    const DType type = size.var.dtype();
    const int64_t most = INT64_MAX >> std::max(0, 63 - bits(type) + (is_signed(type) ? 1 : 0));
    out_.line("int64_t ", out_.declare(size.var.id()), " = tw_solve(call, ",
              string_literal(size.var.name()), ", ", most, ", ", size.sources.size(),
              ", (tw_source[]){", sources, "});");
  }

  void check_layout(size_t i) {
    if (const auto* tensor = std::get_if<Buffer>(&slots_[i].parameter)) {
      out_.line("if (given", i, ") tw_check_layout(call, &tensor", i, ", ",
                out_.array((*tensor)->shape), ", ", out_.array((*tensor)->strides), ");");
    }
  }

  void check_overlap(int written, int other) {
    const auto tensor = [&](int i) { return std::get<Buffer>(slots_[i].parameter); };
    const std::string both = cat("(call, &tensor", written, ", &tensor", other);
    if (entry_.function.forbids_overlap) return out_.line("tw_check_apart", both, ");");
    const Sharing sharing = safe_sharing(entry_.function, tensor(written), tensor(other));
    if (sharing != Sharing::Any)
      out_.line("tw_check_sharing", both, ", ", sharing == Sharing::InPlace, ");");
  }

  /// Further terms of a condition.
  std::string tests_of(const Assumptions& assumptions) const {
    std::string test;
    if (any_stmt(entry_.function.body, is_communication))
      test = assumptions.is_mapped ? " && team->is_mapped" : " && !team->is_mapped";
    for (const Buffer& tensor : assumptions.aligned)
      test += cat(" && tw_is_aligned(", out_.name_of(tensor.id()), ')');
    for (const auto& [var, multiple_of, is_one] : assumptions.sizes) {
      const std::string& n = out_.name_of(var.id());
      test += is_one ? cat(" && ", n, " == 1")
                     : cat(" && ", n, " > 0 && ", n, " % ", multiple_of, " == 0");
    }
    if (assumptions.subscripts_fit) test += " && " + out_.value(assumptions.subscripts_fit);
    if (!assumptions.distinct) return test;
    for (const auto& [i, j] : entry_.signature.rivals())
      test += cat(" && tw_are_apart(tensor", i, ".memory, tensor", j, ".memory)");
    return test;
  }

  void dispatch() {
    const bool has_gpu = has_code_for(entry_, Machine::Cuda);
    if (has_gpu) out_.line("tw_enter_gpu(call);");
    std::string_view keyword = "if (";
    for (const Entry::Build& build : entry_.builds) {
      for (const ExportedCode& code : build.variants) {
        out_.braces(cat(std::exchange(keyword, "else if ("), build.target.test(),
                        tests_of(code.assumptions), ')'),
                    [&] { print_host_level(out_, code, build.target.machine.kind); });
      }
    }
    const auto target = [](const Entry::Build& build) { return build.target; };
    out_.line("else tw_lack_target(call, ", string_literal(join(entry_.builds, ", ", target)),
              ");");
    if (has_gpu) out_.line("tw_leave_gpu(call);");
  }

  CWriter& out_;
  const Entry& entry_;
  const std::vector<Slot>& slots_;
};

}  // namespace

std::string print_source(const std::string& library, const std::vector<Entry>& entries) {
  CWriter out;
  out.line("#pragma GCC visibility push(default)");
  out.line("#include \"library.h\"");
  out.line("#pragma GCC visibility pop");
  out.line("#include \"team.h\"");
  if (has_code_for(entries.front(), Machine::Cpu)) out.line("#include \"cpu.h\"");
  if (has_code_for(entries.front(), Machine::Cuda)) out.line("#include \"gpu.h\"");
  out.line("int ", library, "_format(void) { return TILEWRIGHT_EXPORT_FORMAT; }");
  out.line("const char* ", library, "_last_error(void) { return tw_message; }");
  for (const Entry& entry : entries) EntryPrinter(out, entry).print();
  return out.text();
}

}  // namespace tw
