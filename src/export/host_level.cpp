#include "export/host_level.h"

#include "emit/identifiers.h"
#include "ir/counters.h"
#include "ir/traverse.h"
#include "runtime/crew.h"
#include "runtime/tensor_maps.h"

namespace tw {
namespace {

class HostPrinter {
 public:
  HostPrinter(CWriter& out, const ExportedCode& code, Machine::Kind kind)
      : out_(out), code_(code), on_gpu_(kind == Machine::Cuda) {}

  void print_block(const Stmt& body) {
    std::vector<std::string> scratch;
    for (const Stmt& s : statements(body)) {
      const auto* op = s.as<Allocate>();
      if (op == nullptr) {
        print(s);
      } else if (const std::string memory = existing_memory(*op); !memory.empty()) {
        out_.line("tw_memory ", out_.declare(op->buffer.id()), " = ", memory, ';');
      } else {
        scratch.insert(scratch.begin(), print_scratch(op->buffer));
      }
    }
    for (const std::string& name : scratch) out_.line(runtime("release"), "(call, ", name, ");");
  }

 private:
  std::string runtime(std::string_view function) const {
    return cat(on_gpu_ ? "tw_gpu_" : "tw_cpu_", function);
  }

  /// Empty for scratch memory.
  std::string existing_memory(const Allocate& op) const {
    if (op.buffer->is_all_memory) return "{NULL, INT64_MAX / 16}";
    if (op.buffer->is_counter) return runtime("counter(call)");
    if (op.buffer->role == TeamRole::State) return "{call->team->state, 0}";
    if (op.buffer->role == TeamRole::Routes)
      return cat("tw_routes(call, ", string_literal(op.over->name), ", ",
                 out_.name_of(op.over.id()), ')');
    if (op.buffer->role == TeamRole::Staging && on_gpu_)
      return cat("tw_staging(call, ", bytes_of(op.buffer), ')');
    if (!op.over) return "";
    return cat("tw_view(call, ", string_literal(op.buffer->name), ", ", out_.name_of(op.over.id()),
               ", ", bytes(op.buffer->dtype), ')');
  }

  std::string bytes_of(const Buffer& buffer) const {
    return cat("tw_scratch_bytes(call, ", string_literal(buffer->name), ", ", bytes(buffer->dtype),
               ", ", buffer.rank(), ", ", out_.array(buffer->shape), ')');
  }

  std::string print_scratch(const Buffer& buffer) {
    const std::string name = out_.declare(buffer.id());
    out_.line("tw_memory ", name, " = ", runtime("allocate"), "(call, ", bytes_of(buffer), ");");
    return name;
  }

  void print(const Stmt& s) {
    if (const auto* op = s.as<Let>()) {
      out_.line("int64_t ", out_.declare(op->var.id()), " = ", out_.value(op->value), ';');
    } else if (const auto* op = s.as<If>()) {
      out_.braces(cat("if (", out_.value(op->condition), ')'), [&] { print_block(op->then_body); });
      if (op->else_body) out_.braces("else", [&] { print_block(op->else_body); });
    } else if (const auto* op = s.as<For>()) {
      const std::string i = out_.declare(op->var.id());
      out_.braces(cat("for (int64_t ", i, " = 0, turns = ", out_.value(op->extent), "; ", i,
                      " < turns && !call->status; ++", i, ')'),
                  [&] { print_block(op->body); });
    } else if (const auto* op = s.as<MakeTensorMap>()) {
      out_.line("tw_map ", out_.declare(op->map.id()), " = {", out_.name_of(op->tensor.id()), ", ",
                cuda::map_type(*op), ", ", cuda::map_swizzle(*op), ", ", op->extents.size(), ", ",
                out_.list(op->extents), ", ", out_.list(op->byte_strides), ", {", join(op->box),
                "}};");
    } else {
      ensure(s.as<Launch>() != nullptr, "the host level cannot run ", s);
      print_launch(*s.as<Launch>());
    }
  }

  std::string argument(const Parameter& parameter) const {
    const std::string address =
        '&' + std::visit([&](const auto& p) { return out_.name_of(p.id()); }, parameter);
    const auto* var = std::get_if<Var>(&parameter);
    return var && var->dtype() == DType::TensorMap ? cat("tw_encode(call, ", address, ')')
                                                   : address;
  }

  void print_launch(const Launch& launch) {
    const std::string grid = out_.declare(&launch);
    out_.line("const int64_t ", grid, " = ", out_.value(launch.grid), ';');
    out_.braces(cat("if (tw_should_launch(call, ", grid, "))"), [&] {
      const auto item = [&](const Parameter& p) { return argument(p) + ", "; };
      out_.line("void* arguments[] = {", join(launch.parameters, "", item), "NULL};");
      if (!on_gpu_) {
        return out_.line("tw_cpu_launch(call, ", code_.symbol_of(launch), ", ", launch.shared_bytes,
                         launch.cooperative     ? ", TW_WAITING, "
                         : polls_memory(launch) ? ", TW_POLLING, "
                                                : ", TW_APART, ",
                         grid, ", arguments);");
      }
      const std::vector<Stmt> reports = reports_in(launch.body);
      const auto message = [](const Stmt& s) { return string_literal(message_of(s)); };
      if (!reports.empty())
        out_.line("static const char* const failures[] = {", join(reports, ", ", message), "};");
      out_.line("static const tw_kernel kernel = {&", code_.symbol, "_module, ", code_.symbol,
                "_image, ", string_literal(launch.name), ", ", launch.threads, ", ",
                launch.shared_bytes, ", ", launch.cluster, ", ", launch.persistent, ", ",
                launch.cooperative, ", ", contains(launch.body, Opcode::AwaitEarlierKernels), ", ",
                launch.uses_library, ", ", launch.parameters.size(), ", ",
                counter_of(launch).value_or(-1), ", ", reports.empty() ? "NULL" : "failures", "};");
      out_.line("static tw_loaded_kernel loaded[TW_MOST_GPUS];");
      out_.line("tw_gpu_launch(call, &kernel, loaded, ", grid, ", arguments);");
    });
  }

  CWriter& out_;
  const ExportedCode& code_;
  bool on_gpu_;
};

}  // namespace

void print_globals(CWriter& out, const ExportedCode& code, Machine::Kind kind) {
  if (kind == Machine::Cpu) {
    return for_each<Launch>(code.lowered.body, [&](const Launch& launch) {
      out.line("tw_block ", code.symbol_of(launch), ';');
    });
  }
  out.line("static tw_module ", code.symbol, "_module;");
  out.line("static _Alignas(16) const char ", code.symbol,
           "_image[] = ", string_literal(code.image), ';');
}

void print_host_level(CWriter& out, const ExportedCode& code, Machine::Kind kind) {
  HostPrinter(out, code, kind).print_block(code.lowered.body);
}

}  // namespace tw
