/// The `to_string` of expressions, statements and functions.

#include <array>
#include <charconv>
#include <map>

#include "ir/function.h"

namespace tw {
namespace {

class Printer {
 public:
  std::string print(const Expr& e) {
    if (!e) return "<none>";
    switch (e.kind()) {
      case ExprKind::IntImm:
        return e.dtype() == DType::I32 ? text(*as_int(e)) : cat(e.type(), '(', *as_int(e), ')');
      case ExprKind::FloatImm: return cat(e.type(), '(', digits(e.as<FloatImm>()->value), ')');
      case ExprKind::Variable: return name(e.id(), e.as<Variable>()->name);
      case ExprKind::Cast: return call(text(e.type()), {e.as<Cast>()->value});
      case ExprKind::Bitcast: return call(cat("bitcast_", e.type()), {e.as<Bitcast>()->value});
      case ExprKind::Broadcast: return call(text(e.type()), {e.as<Broadcast>()->value});
      case ExprKind::Unary: return call(text(e.as<Unary>()->op), {e.as<Unary>()->value});
      case ExprKind::Binary: {
        const Binary& op = *e.as<Binary>();
        const std::string symbol = text(op.op);
        if (symbol.size() > 2) return call(symbol, {op.a, op.b});
        const std::string left = print(op.a);
        return cat('(', left, ' ', symbol, ' ', print(op.b), ')');
      }
      case ExprKind::Rounded: {
        const Rounded& op = *e.as<Rounded>();
        return call(cat(op.op, '_', op.rounding), op.operands);
      }
      case ExprKind::Select: {
        const Select& op = *e.as<Select>();
        return call("select", {op.condition, op.if_true, op.if_false});
      }
      case ExprKind::Load: {
        const int lanes = e.type().lanes;
        return element(*e.as<Load>()) + (lanes > 1 ? cat('x', lanes) : "");
      }
      case ExprKind::Address: return '&' + element(*e.as<Address>());
    }
    return "<unknown>";
  }

  std::string print(const Stmt& s) {
    write(s);
    return out_;
  }

  std::string print(const Function& function) {
    nest(cat("function ", function.name, '(', parameters(function.parameters), ')'), function.body);
    return out_;
  }

 private:
  static std::string digits(double value) {
    std::array<char, 32> buffer{};
    return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr};
  }

  /// Namesakes are numbered in order of appearance.
  const std::string& name(const void* id, const std::string& given) {
    auto [entry, is_new] = names_.try_emplace(id, given);
    if (is_new) {
      if (const int earlier = uses_[given]++) entry->second += cat('.', earlier);
    }
    return entry->second;
  }

  std::string name(const Buffer& buffer) { return name(buffer.id(), buffer->name); }

  std::string list(const std::vector<Expr>& items) {
    return join(items, ", ", [&](const Expr& e) { return print(e); });
  }

  std::string call(const std::string& callee, const std::vector<Expr>& arguments) {
    return cat(callee, '(', list(arguments), ')');
  }

  template <class Access>
  std::string element(const Access& access) {
    return cat(name(access.buffer), '[', list(access.indices), ']');
  }

  std::string print(const Region& region) {
    if (region.is_whole()) return name(region.buffer);
    std::vector<std::string> spans;
    for (const Expr& start : region.origin) spans.push_back(print(start));
    for (int i = 0; i < region.rank(); ++i) spans[region.axes[i]] += cat(" +: ", region.shape[i]);
    return cat(name(region.buffer), '[', join(spans), ']');
  }

  std::string declare(const Buffer& buffer) {
    std::string result =
        cat(name(buffer), ": ", buffer->scope, ' ', buffer->dtype, '[', list(buffer->shape), ']');
    if (!buffer->strides.empty()) result += cat(" strides [", list(buffer->strides), ']');
    if (buffer->fragment) result += cat(" {", *buffer->fragment, '}');
    if (buffer->panels) result += cat(" {", *buffer->panels, '}');
    return result;
  }

  std::string parameters(const std::vector<Parameter>& items) {
    return join(items, ", ", [&](const Parameter& parameter) {
      if (const auto* tensor = std::get_if<Buffer>(&parameter)) return declare(*tensor);
      return cat(print(std::get<Var>(parameter)), ": ", std::get<Var>(parameter).type());
    });
  }

  std::string ranges(const std::vector<Var>& vars, const std::vector<Expr>& extents) {
    const std::string left = list({vars.begin(), vars.end()});
    return cat(left, " in (", list(extents), ')');
  }

  template <class... Parts>
  void line(const Parts&... parts) {
    out_ += cat(std::string(2 * depth_, ' '), parts..., '\n');
  }

  void nest(const std::string& head, const Stmt& body) {
    line(head, ':');
    ++depth_;
    write(body);
    --depth_;
  }

  void write(const Stmt& s) {
    if (!s) return line("pass");
    switch (s.kind()) {
      case StmtKind::Block:
        for (const Stmt& child : s.as<Block>()->stmts) write(child);
        return;
      case StmtKind::Let:
        return line("let ", print(s.as<Let>()->var), " = ", print(s.as<Let>()->value));
      case StmtKind::Allocate: {
        const Allocate& op = *s.as<Allocate>();
        return line("allocate ", declare(op.buffer), op.offset < 0 ? "" : cat(" at ", op.offset),
                    op.over ? " over " + name(op.over) : "");
      }
      case StmtKind::Store:
        return line(element(*s.as<Store>()), " = ", print(s.as<Store>()->value));
      case StmtKind::Update: {
        const Update& op = *s.as<Update>();
        const std::string how = op.kind == UpdateKind::Read ? " by nothing"
                                : op.kind == UpdateKind::Swap
                                    ? cat(" from ", print(op.expected), " to ", print(op.value))
                                : op.kind == UpdateKind::Replace
                                    ? " to " + print(op.value)
                                    : cat(" by ", op.op, ' ', print(op.value));
        return line("update ", element(op), how,
                    op.reach == Reach::Device ? "" : cat(" in the ", op.reach),
                    op.previous ? " giving " + name(op.previous) : "");
      }
      case StmtKind::If: {
        const If& op = *s.as<If>();
        nest("if " + print(op.condition), op.then_body);
        if (op.else_body) nest("else", op.else_body);
        return;
      }
      case StmtKind::For: return write(*s.as<For>());
      case StmtKind::While:
        return nest("while " + print(s.as<While>()->condition), s.as<While>()->body);
      case StmtKind::Jump: return line(s.as<Jump>()->leaves_loop ? "break" : "continue");
      case StmtKind::Parallel: {
        const Parallel& op = *s.as<Parallel>();
        const std::string layout = op.layout ? cat(" {", *op.layout, '}') : "";
        return nest(
            cat(op.asynchronous ? "start " : "", "parallel ", ranges(op.vars, op.extents), layout),
            op.body);
      }
      case StmtKind::Copy: {
        const Copy& op = *s.as<Copy>();
        return line(op.asynchronous ? "start " : "", "copy ", print(op.source), " -> ",
                    print(op.destination), op.barrier ? " on " + print(op.barrier) : "");
      }
      case StmtKind::Fill:
        return line("fill ", print(s.as<Fill>()->destination), " with ",
                    print(s.as<Fill>()->value));
      case StmtKind::Gemm: return write(*s.as<Gemm>());
      case StmtKind::Instruction: return write(*s.as<Instruction>());
      case StmtKind::Team: {
        const Team& op = *s.as<Team>();
        return nest(cat("threads ", op.threads.first, " to ", op.threads.end() - 1), op.body);
      }
      case StmtKind::Call: {
        const Call& op = *s.as<Call>();
        return line(op.result ? name(op.result) + " = " : "", "extern ",
                    call(op.function, op.arguments));
      }
      case StmtKind::Print: {
        const Print& op = *s.as<Print>();
        return line(op.goes_on ? "report '"
                    : op.fails ? "fail '"
                               : "print '",
                    join(op.texts, "{}"), "' ", list(op.values));
      }
      case StmtKind::Kernel: {
        const Kernel& op = *s.as<Kernel>();
        return nest(cat("kernel ", ranges(op.blocks, op.grid), " on ", op.threads, " threads"),
                    op.body);
      }
      case StmtKind::MakeTensorMap: {
        const MakeTensorMap& op = *s.as<MakeTensorMap>();
        return line("let ", print(op.map), " = tensor_map(", name(op.tensor), ", [",
                    list(op.extents), "], [", list(op.byte_strides), "], box [", join(op.box),
                    "], swizzle ", op.swizzle_bytes, ')');
      }
      case StmtKind::Launch: return write(*s.as<Launch>());
    }
  }

  void write(const For& op) {
    constexpr std::array kKinds{"", "rolled ", "unrolled ", "vectorized "};
    nest(cat(kKinds[static_cast<size_t>(op.loop_kind)], "for ", ranges({op.var}, {op.extent}),
             op.stages == For::kAnyStages ? " with any stages"
             : op.stages > 0              ? cat(" with ", op.stages, " stages")
                                          : "",
             op.splits > 0 ? cat(" in ", op.splits, " splits") : ""),
         op.body);
  }

  void write(const Gemm& op) {
    constexpr std::array kUnits{"", "mma", "wgmma", "mfma"};
    constexpr std::array kPolicies{"", " full-row", " full-column"};
    const std::string plan =
        op.unit == GemmUnit::Undecided
            ? kPolicies[static_cast<size_t>(op.policy)]
            : cat(" on ", kUnits[static_cast<size_t>(op.unit)], ' ', op.warps_m, 'x', op.warps_n);
    if (op.finishes_before)
      return line("finish gemm ", print(op.c), " before ", *op.finishes_before, " others");
    line(op.asynchronous ? "start " : "", "gemm ", print(op.c), " += ", print(op.a),
         op.transpose_a ? "^T " : " ", print(op.b), op.transpose_b ? "^T" : "",
         is_int(op.clear, 0) ? "" : " clear " + print(op.clear), plan);
  }

  void write(const Instruction& op) {
    const Modifiers& m = op.modifiers;
    const std::string suffix =
        cat(m.count != 0 ? cat('.', m.count) : "", m.dtype != DType::U32 ? cat('.', m.dtype) : "",
            m.transpose_a ? ".ta" : "", m.transpose_b ? ".tb" : "");
    line(call(cat(op.opcode, suffix), op.operands));
  }

  void write(const Launch& op) {
    nest(cat(op.persistent ? "persistent " : "", "launch ", op.name, '(', parameters(op.parameters),
             ") grid ", print(op.grid), " cluster ", op.cluster, " threads ", op.threads,
             " shared ", op.shared_bytes),
         op.body);
  }

  std::map<const void*, std::string> names_;
  std::map<std::string, int> uses_;
  std::string out_;
  size_t depth_ = 0;
};

}  // namespace

std::string to_string(const Expr& e) { return Printer().print(e); }
std::string to_string(const Stmt& s) { return Printer().print(s); }
std::string to_string(const Function& function) { return Printer().print(function); }

}  // namespace tw
