/// The C source of an exported library: the tables of its plans, and for each entry a function that
/// hands them to the core.

#include <algorithm>
#include <array>
#include <bit>

#include "driver/overlap.h"
#include "emit/format.h"
#include "emit/identifiers.h"
#include "export/entry.h"
#include "export/runtime_files.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "runtime/core/entry.h"
#include "runtime/host_cpu.h"
#include "runtime/host_program.h"
#include "support/settings.h"

namespace tw {
namespace {

/// Gives the core's two visible functions names that no other library has.
std::string core_names(const std::string& library) {
  return fmt::format(
      "#define tw_call_entry tw_call_entry_of_{0}\n"
      "#define tw_entry_error tw_entry_error_of_{0}\n",
      library);
}

std::string literal(int64_t n) { return n == INT64_MIN ? "INT64_MIN" : text(n); }

/// An array of that type, with a line for each item.
template <class Items, class Print>
std::string array(std::string_view type, const Items& items, Print print) {
  if (items.empty()) return "NULL";
  return fmt::format("({}[]){{\n{}}}", type, join(items, ",\n", print));
}

template <class Row>
std::string table(std::string_view type, const std::vector<Row>& rows) {
  return array(cat("const ", type), rows, [](const Row& row) {
    return join(std::bit_cast<std::array<int64_t, sizeof row / sizeof(int64_t)>>(row), ", ",
                literal);
  });
}

/// Gathers the initialiser of a struct.
class Fields {
 public:
  template <class Value>
  Fields& operator()(std::string_view name, const Value& value) {
    text_ += fmt::format(".{} = {},\n", name, text(value));
    return *this;
  }

  std::string braced() const { return cat("{\n", text_, '}'); }
  std::string address(std::string_view type) const {
    return fmt::format("&(const {}){}", type, braced());
  }

 private:
  std::string text_;
};

std::string print_pool(const Pool& pool) {
  return fmt::format("{{{},\n{},\n{}}}", table("tw_term", pool.terms()),
                     table("int64_t", pool.lists()),
                     array("const char* const", pool.texts(), string_literal));
}

std::string print_signature(const Signature& signature) {
  const Signature::Tables& tables = signature.tables();
  const tw_signature& plan = signature.plan();
  // A C programmer has the names of sizes in the header, and gets only numbers in a message.
  std::vector<tw_parameter> parameters = tables.parameters;
  for (tw_parameter& p : parameters) p.shape_names = p.strides_names = 0;

  Fields field;
  field("pool", print_pool(tables.pool));
  field("parameters", table("tw_parameter", parameters));
  field("sizes", table("tw_size", tables.sizes));
  field("sources", table("tw_source", tables.sources));
  field("rivals", table("tw_rivals", tables.rivals));
  field("facts", table("tw_fact", tables.facts));
  field("parameter_count", plan.parameter_count);
  field("size_count", plan.size_count);
  field("rival_count", plan.rival_count);
  field("words", plan.words);
  field("team", plan.team);
  field("forbids_overlap", plan.forbids_overlap);
  field("null", string_literal("null"));
  return field.address("tw_signature");
}

std::string print_program(const HostProgram& program) {
  const HostProgram::Tables& tables = program.tables();
  const tw_program& plan = program.plan();
  Fields field;
  field("pool", print_pool(tables.pool));
  field("steps", table("tw_step", tables.steps));
  field("kernels", table("tw_kernel", tables.kernels));
  field("maps", table("tw_map", tables.maps));
  field("kernel_count", plan.kernel_count);
  field("body", fmt::format("{{{}, {}}}", plan.body.first, plan.body.count));
  field("given_words", plan.given_words);
  field("words", plan.words);
  return field.address("tw_program");
}

/// What a call must have for a variant, in terms of the signature's facts.
std::vector<tw_condition> conditions_of(const Entry& entry, const Assumptions& assumed) {
  const Signature& signature = entry.signature;
  const auto is_assumed = [&](const tw_fact& fact) {
    switch (fact.kind) {
      case TW_DISTINCT: return assumed.distinct;
      case TW_MAPPED: return any_stmt(entry.function.body, is_communication);
      case TW_HOLDS: return static_cast<bool>(assumed.subscripts_fit);
      case TW_ALIGNED:
        return std::ranges::count(assumed.aligned,
                                  std::get<Buffer>(signature.slots()[fact.subject].parameter)) > 0;
      default:
        return std::ranges::any_of(assumed.sizes, [&](const Assumptions::Size& size) {
          return size.var.id() == signature.sizes()[fact.subject].var.id() &&
                 size.is_one == (fact.kind == TW_ONE);
        });
    }
  };
  std::vector<tw_condition> conditions;
  const std::vector<tw_fact>& facts = signature.tables().facts;
  for (int i = 0; i < std::ssize(facts); ++i) {
    if (is_assumed(facts[i]))
      conditions.push_back({i, facts[i].kind != TW_MAPPED || assumed.is_mapped});
  }
  return conditions;
}

std::vector<int64_t> sharings_of(const Entry& entry) {
  const auto tensor = [&](int64_t i) { return std::get<Buffer>(entry.function.parameters[i]); };
  std::vector<int64_t> sharings;
  for (const auto& [written, other] : entry.signature.rivals())
    sharings.push_back(safe_sharing(entry.function, tensor(written), tensor(other)));
  return sharings;
}

/// A condition in C: whether the CPU has what the target's code uses.
std::string cpu_test(const CpuTarget& cpu) {
  std::string test = "true";
  for (const std::string& flag : split(cpu.compiler_flags, ' ')) {
    // Not every compiler can ask about F16C, which came before AVX2.
    if (flag.starts_with("-m") && flag.find('=') == std::string::npos && flag != "-mf16c")
      test += cat(" && __builtin_cpu_supports(\"", flag.substr(2), "\")");
  }
  return cat(test, " && tw_has_extensions(", extensions_of(cpu), ')');
}

/// A tw_code. What it refers to is added to `globals`.
std::string print_code(const Entry& entry, const ExportTarget& target, const ExportedCode& code,
                       std::string& globals) {
  const HostProgram program(code.lowered.body, entry.signature.layout());
  const std::vector<tw_condition> conditions = conditions_of(entry, code.assumptions);
  Fields field;
  field("program", print_program(program));
  field("conditions", table("tw_condition", conditions));
  field("condition_count", conditions.size());
  if (target.machine.kind == Machine::Cpu) {
    const auto block = [&](const LaunchSite& site) { return code.symbol_of(*site.launch); };
    for (const LaunchSite& site : program.sites()) globals += cat("tw_block ", block(site), ";\n");
    globals += fmt::format("static bool {}(void) {{ return {}; }}\n", code.symbol,
                           cpu_test(CpuTarget::named(target.machine.arch)));
    field("kind", "TW_CPU_CODE");
    field("runs_here", code.symbol);
    field("blocks", array("tw_block* const", program.sites(), block));
  } else {
    globals += fmt::format("static _Alignas(16) const char {}[] = {};\n", code.symbol,
                           string_literal(code.image));
    field("kind", target.is_ptx ? "TW_PTX" : "TW_CUBIN");
    field("capability", GpuTarget::named(target.machine.arch).capability);
    field("image", code.symbol);
  }
  return field.braced();
}

std::string print_argument(const Signature::Slot& slot, const std::string& name) {
  const std::string_view member = slot.is_tensor             ? "tensor = "
                                  : slot.dtype == DType::F32 ? "float32 = "
                                  : slot.dtype == DType::F64 ? "float64 = "
                                                             : "integer = (int64_t)";
  return fmt::format("{{.{}{}}}, ", member, name);
}

std::string print_entry(const Entry& entry) {
  std::string globals;
  std::vector<std::string> codes;
  for (const auto& [target, variants] : entry.builds) {
    for (const ExportedCode& code : variants)
      codes.push_back(print_code(entry, target, code, globals));
  }
  Fields field;
  field("name", string_literal(entry.symbol));
  field("signature", print_signature(entry.signature));
  field("sharings", table("int64_t", sharings_of(entry)));
  field("codes", array("tw_code", codes, std::identity()));
  field("code_count", codes.size());
  field("targets",
        string_literal(join(entry.builds, ", ", [](const Entry::Build& b) { return b.target; })));

  std::vector<std::string> names;
  std::string arguments;
  for (const Signature::Slot& slot : entry.signature.slots())
    arguments += print_argument(slot, names.emplace_back(cat("given", names.size())));
  return fmt::format(R"({globals}static const tw_entry tw_plan_of_{symbol} = {plan};
{prototype} {{
  const tw_argument arguments[] = {{{arguments}{{NULL}}}};
  return tw_call_entry(&tw_plan_of_{symbol}, {team}, arguments, stream);
}}
)",
                     "globals"_a = globals, "symbol"_a = entry.symbol, "plan"_a = field.braced(),
                     "prototype"_a = prototype(entry, names), "arguments"_a = arguments,
                     "team"_a = entry.signature.needs_team() ? "team" : "NULL");
}

}  // namespace

std::string print_source(const std::string& library, const std::vector<Entry>& entries) {
  return core_names(library) + fmt::format(R"(#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC visibility push(default)
#include "library.h"
#pragma GCC visibility pop
#include "cpu_extensions.h"
#include "entry.h"
int {library}_format(void) {{ return TILEWRIGHT_EXPORT_FORMAT; }}
const char* {library}_last_error(void) {{ return tw_entry_error(); }}
{entries})",
                                           "library"_a = library,
                                           "entries"_a = join(entries, "", print_entry));
}

std::string print_core(const std::string& library) {
  std::string source = core_names(library) + "#define TW_API static __attribute__((unused))\n";
  for (const RuntimeFile& file : runtime_files()) {
    if (file.name.ends_with(".c")) source += cat("#include \"", file.name, "\"\n");
  }
  return source;
}

}  // namespace tw
