#include "emit/c_like.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>

#include "emit/communication.h"
#include "emit/identifiers.h"
#include "emit/rounding.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/float_mode.h"

namespace tw {
namespace {

constexpr std::string_view kScalarTypes = R"(typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef u8 e2m1;
typedef u8 e2m1x2;
typedef u8 e4m3;
typedef u8 e5m2;
typedef u8 e8m0;
typedef u16 f16;
typedef u16 bf16;
typedef float f32;
typedef double f64;
typedef union { u32 bits; f32 value; } tw_word;
)";

template <class Real>
std::string digits(Real value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr};
}

std::string atomic_name(const Update& op) {
  switch (op.kind) {
    case UpdateKind::Read: return "load";
    case UpdateKind::Replace: return op.previous ? "exchange" : "store";
    case UpdateKind::Swap: return "swap";
    case UpdateKind::Combine: break;
  }
  switch (op.op) {
    case BinaryOp::Add: return "add";
    case BinaryOp::And: return "and";
    case BinaryOp::Or: return "or";
    case BinaryOp::Xor: return "xor";
    default: return text(op.op);
  }
}

bool is_made_of_flags(const Expr& e) {
  return !any_expr(e,
                   [](const Expr& part) { return part.dtype() != DType::Bool || part.as<Load>(); });
}

}  // namespace

std::string CLikePrinter::print(const Function& lowered) {
  const StandardFloats mode;
  for_each<Launch>(lowered.body, [&](const Launch& launch) {
    marks_[body_.size()] = lowered.loc;
    for (const std::string& source : launch.sources) {
      if (defined_.insert(source).second) sources_ += foreign_source(source);
    }
    body_ += '\n';
    print_launch(launch);
    taken_.clear();
    in_scope_.clear();
  });
  head_ = cat("// Written by Tilewright.\n\n", kScalarTypes, preamble(), '\n', helpers_, sources_);
  return head_ + body_;
}

std::vector<SourceLoc> CLikePrinter::origins() const {
  std::vector<SourceLoc> lines(std::ranges::count(head_, '\n'));
  for (size_t at = 0; at < body_.size(); at = body_.find('\n', at) + 1) {
    lines.push_back(std::prev(marks_.upper_bound(at))->second);
  }
  return lines;
}

std::string CLikePrinter::type_name(Type type) {
  constexpr std::array kNames{"bool", "i4",   "i8",  "i16",  "i32",    "i64",      "u8",
                              "u16",  "u32",  "u64", "e2m1", "e4m3",   "e5m2",     "e8m0",
                              "f16",  "bf16", "f32", "f64",  "e2m1x2", "TensorMap"};
  return type.lanes == 1 ? kNames[static_cast<size_t>(type.element)] : vector_type(type);
}

const std::string& CLikePrinter::declare(const void* id, std::string_view name) {
  const std::string stem = identifier_like(name);
  std::string unique = stem;
  for (int n = 1; !taken_.insert(unique).second; ++n) unique = cat(stem, '_', n);
  in_scope_.push_back(unique);
  return names_[id] = unique;
}

const std::string& CLikePrinter::name_of(const void* id) const {
  const auto found = names_.find(id);
  ensure(found != names_.end(), "lowered code uses something that it does not define");
  return found->second;
}

std::string CLikePrinter::helper(const std::string& name,
                                 const std::function<std::string()>& definition) {
  if (defined_.insert(name).second) {
    const std::string text = definition();  // This may define other helpers, which come first.
    helpers_ += text + '\n';
  }
  return name;
}

void CLikePrinter::braces(const std::string& head, const std::function<void()>& inside) {
  line("{} {{", head);
  const size_t outer = in_scope_.size();
  ++depth_;
  inside();
  --depth_;
  for (; in_scope_.size() > outer; in_scope_.pop_back()) taken_.erase(in_scope_.back());
  line("}}");
}

std::string CLikePrinter::operand(const Expr& e, Binding loosest) {
  const Text piece = expression(e);
  return piece.binding <= loosest ? piece.text : cat('(', piece.text, ')');
}

std::string CLikePrinter::element(const Buffer& buffer, const Expr& offset, int lanes,
                                  bool writes) {
  std::string first = fmt::format("{}[{}]", name_of(buffer.id()), print(offset));
  if (lanes == 1) return first;
  return fmt::format("*({}{}*)&{}", writes ? "" : "const ", type_name({buffer->dtype, lanes}),
                     first);
}

CLikePrinter::Text CLikePrinter::print_load(const Load& op, Type type) {
  const std::string place = element(op.buffer, op.indices[0], type.lanes, false);
  // Copies keep the bytes of a caller's tensor, which may be any.
  if (type == DType::Bool) return {fmt::format("*(const u8*)&{} != 0", place), Binding::Comparison};
  return {place, type.lanes == 1 ? Binding::Atom : Binding::Prefix};
}

CLikePrinter::Text CLikePrinter::print_select(const Select& op) {
  const std::string condition = operand(op.condition, Binding::Logical);
  const std::string if_true = operand(op.if_true, Binding::Logical);
  return {fmt::format("{} ? {} : {}", condition, if_true, print(op.if_false)), Binding::Choice};
}

void CLikePrinter::print_store(const Store& op) {
  const std::string place = element(op.buffer, op.indices[0], op.value.type().lanes, true);
  // GCC vectorises no loop that stores a _Bool.
  const bool as_byte = op.value.type() == DType::Bool && !op.buffer.in(Scope::Local);
  line("{}{} = {};", as_byte ? "*(u8*)&" : "", place, print(op.value));
}

std::string CLikePrinter::reinterpret(Type from, Type to) {
  const std::string name = fmt::format("tw_{}_as_{}", type_name(from), type_name(to));
  return helper(name, [&] {
    return fmt::format(
        "{prefix}{to} {name}({from} x) {{ "
        "union {{ {from} from; {to} to; }} bits = {{x}}; return bits.to; }}",
        "prefix"_a = helper_prefix(), "name"_a = name, "from"_a = type_name(from),
        "to"_a = type_name(to));
  });
}

CLikePrinter::Text CLikePrinter::print_constant(const Expr& e) {
  const DType dtype = e.dtype();
  if (const auto value = as_int(e)) {
    if (dtype == DType::Bool) return {*value != 0 ? "true" : "false"};
    if (dtype == DType::U64) return {fmt::format("{:#x}ull", static_cast<uint64_t>(*value))};
    const char* suffix = dtype == DType::I64 ? "ll" : dtype == DType::U32 ? "u" : "";
    // The most negative number is not the negation of a literal.
    if (*value == INT64_MIN || (*value == INT32_MIN && dtype == DType::I32))
      return {fmt::format("({}{} - 1)", *value + 1, suffix)};
    return {cat(*value, suffix), *value < 0 ? Binding::Prefix : Binding::Atom};
  }

  const double value = e.as<FloatImm>()->value;
  const auto single = static_cast<float>(value);
  if (is_narrow_float(dtype)) {
    return {fmt::format("({}){:#x}", type_name(dtype), encode_float(dtype, value)),
            Binding::Prefix};
  }
  if (!std::isfinite(value)) {
    return {dtype == DType::F32 ? fmt::format("{}({:#x}u)", reinterpret(DType::U32, dtype),
                                              std::bit_cast<uint32_t>(single))
                                : fmt::format("{}({:#x}ull)", reinterpret(DType::U64, dtype),
                                              std::bit_cast<uint64_t>(value))};
  }
  std::string text = dtype == DType::F32 ? digits(single) : digits(value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return {dtype == DType::F32 ? text + 'f' : text,
          std::signbit(value) ? Binding::Prefix : Binding::Atom};
}

CLikePrinter::Text CLikePrinter::print_cast(DType to, const Expr& value) {
  if (is_narrow_float(to) || is_narrow_float(value.dtype())) {
    if (to != DType::F32 && value.dtype() != DType::F32 && value.type().lanes == 1) {
      return print_cast(to, Expr(DType::F32, Cast{value}));
    }
    return {
        fmt::format("{}({})", conversion(value.type(), {to, value.type().lanes}), print(value))};
  }
  ensure(value.type().lanes == 1, "a cast of ", value.type(), " to ", to, " in lowered code");
  if (is_float(value.dtype()) && is_integer(to))
    return {fmt::format("{}({})", truncation(value.dtype(), to), print(value))};
  return {fmt::format("({}){}", type_name(to), operand(value, Binding::Prefix)), Binding::Prefix};
}

/// C leaves it open what becomes of NaN, and of a number that does not fit.
std::string CLikePrinter::truncation(DType from, DType to) {
  const std::string name = fmt::format("tw_{}_to_{}", type_name(from), type_name(to));
  return helper(name, [&] {
    const double end = std::ldexp(1, bits(to) - (is_signed(to) ? 1 : 0));
    const auto number = [&](double x) { return print(float_constant(from, x)); };
    return fmt::format(
        "{prefix}{to} {name}({from} x) {{\n"
        "  return x >= {end} ? {most} : x > {start} ? ({to})x : x == x ? {least} : 0;\n"
        "}}",
        "prefix"_a = helper_prefix(), "name"_a = name, "from"_a = type_name(from),
        "to"_a = type_name(to), "start"_a = number(is_signed(to) ? -end : 0), "end"_a = number(end),
        "least"_a = print(identity_of(BinaryOp::Max, to)),
        "most"_a = print(identity_of(BinaryOp::Min, to)));
  });
}

std::string CLikePrinter::rounding(const Rounded& op) {
  if (op.rounding == Rounding::Roughly) return {};
  if (op.rounding != Rounding::Nearest) helper("fenv", [] { return "#include <fenv.h>"; });
  const DType dtype = op.operands.front().dtype();
  const auto define = [&](const std::string& name, const std::string& type, const auto& body) {
    return helper(name, [&] {
      std::vector<std::string> parameters;
      for (size_t i = 0; i < op.operands.size(); ++i)
        parameters.push_back(cat(type, ' ', "abc"[i]));
      return fmt::format("{}{} {}({}) {{\n{}}}", helper_prefix(), type, name, join(parameters),
                         body());
    });
  };
  const std::string type = type_name(dtype);
  const std::string name = fmt::format("tw_{}_{}_{}", text(op.op), text(op.rounding), type);
  if (!is_narrow_float(dtype))
    return define(name, type, [&] { return portable_rounding(op, type); });
  return define(name, type, [&] {
    const std::string wide =
        define("tw_fma_to_odd", "f32", [&] { return portable_rounding(op, "f32"); });
    const std::string widen = conversion(dtype, DType::F32);
    return own_narrow_fma(dtype) +
           fmt::format("  return {narrow}({fma}({widen}(a), {widen}(b), {widen}(c)));\n",
                       "narrow"_a = conversion(DType::F32, dtype), "fma"_a = wide,
                       "widen"_a = widen);
  });
}

/// C does the arithmetic of narrow integers in int.
CLikePrinter::Text CLikePrinter::narrowed(DType dtype, const Text& wide) {
  if (!is_integer(dtype) || bytes(dtype) >= 4) return wide;
  return {fmt::format("({})({})", type_name(dtype), wide.text), Binding::Prefix};
}

CLikePrinter::Text CLikePrinter::print_unary(const Unary& op) {
  const DType dtype = op.value.dtype();
  if (op.op == UnaryOp::Not || op.op == UnaryOp::Neg) {
    const char symbol = op.op == UnaryOp::Neg ? '-' : dtype == DType::Bool ? '!' : '~';
    return narrowed(dtype, {symbol + operand(op.value, Binding::Atom), Binding::Prefix});
  }
  if (op.op == UnaryOp::Popcount) return {fmt::format("{}({})", popcount(dtype), print(op.value))};
  if (!is_float(dtype)) {
    const std::string type = type_name(dtype);
    const std::string name = helper("tw_abs_" + type, [&] {
      return fmt::format("{0}{1} tw_abs_{1}({1} x) {{ return x > 0 ? x : 0 - ({2})x; }}",
                         helper_prefix(), type, type_name(unsigned_like(dtype)));
    });
    return {fmt::format("{}({})", name, print(op.value))};
  }
  const std::string name = op.op == UnaryOp::Abs     ? "fabs"
                           : op.op == UnaryOp::Round ? "rint"
                                                     : to_string(op.op);
  return {fmt::format("{}({})", math_function(name, dtype), print(op.value))};
}

CLikePrinter::Text CLikePrinter::print_binary(const Binary& op) {
  const DType dtype = op.a.dtype();
  const auto call = [&](const std::string& name) {
    const std::string a = print(op.a);
    return Text{fmt::format("{}({}, {})", name, a, print(op.b))};
  };
  // Operands of shifts and bitwise operators are bracketed more than C needs, for the reader.
  const auto infix = [&](std::string_view symbol, Binding own, Binding left, Binding right) {
    const std::string a = operand(op.a, left);
    const Text whole{fmt::format("{} {} {}", a, symbol, operand(op.b, right)), own};
    return is_comparison(op.op) ? whole : narrowed(dtype, whole);
  };
  const auto multiplicative = [&](std::string_view symbol) {
    return infix(symbol, Binding::Product, Binding::Product, Binding::Prefix);
  };
  switch (op.op) {
    case BinaryOp::Add:
    case BinaryOp::Sub: return infix(text(op.op), Binding::Sum, Binding::Sum, Binding::Product);
    case BinaryOp::Mul:
      return multiplicative(dtype == DType::U16 ? "* 1u *" : "*");  // Not in a signed int.
    case BinaryOp::Div:
      ensure(is_float(dtype), "a flooring division in lowered code");
      [[fallthrough]];
    case BinaryOp::TruncDiv: return multiplicative("/");
    case BinaryOp::Mod: throw InternalError("a flooring remainder in lowered code");
    case BinaryOp::TruncMod: return multiplicative("%");
    case BinaryOp::Min:
    case BinaryOp::Max: {
      if (is_float(dtype)) return call(math_function(cat('f', op.op), dtype));
      const std::string type = type_name(dtype);
      const std::string name = fmt::format("tw_{}_{}", text(op.op), type);
      return call(helper(name, [&] {
        return fmt::format("{0}{1} {2}({1} a, {1} b) {{ return a {3} b ? a : b; }}",
                           helper_prefix(), type, name, op.op == BinaryOp::Min ? '<' : '>');
      }));
    }
    case BinaryOp::Pow:
    case BinaryOp::Atan2:
    case BinaryOp::Hypot:
    case BinaryOp::Fmod:
    case BinaryOp::Ldexp:
    case BinaryOp::CopySign: return call(math_function(text(op.op), dtype));
    case BinaryOp::And:
    case BinaryOp::Or:
      // NVVM turns `&&` into a branch, and copies code for each later test of the same flag.
      if (dtype == DType::Bool && !is_made_of_flags(op.b)) {
        const auto* left = op.a.as<Binary>();
        return infix(op.op == BinaryOp::And ? "&&" : "||", Binding::Logical,
                     left && left->op == op.op ? Binding::Logical : Binding::Comparison,
                     Binding::Comparison);
      }
      [[fallthrough]];
    case BinaryOp::Xor:
      return infix(text(op.op), Binding::Bitwise, Binding::Prefix, Binding::Prefix);
    case BinaryOp::Shl:
    case BinaryOp::Shr: return infix(text(op.op), Binding::Shift, Binding::Prefix, Binding::Prefix);
    default: return infix(text(op.op), Binding::Comparison, Binding::Sum, Binding::Sum);
  }
}

CLikePrinter::Text CLikePrinter::expression(const Expr& e) {
  switch (e.kind()) {
    case ExprKind::IntImm:
    case ExprKind::FloatImm: return print_constant(e);
    case ExprKind::Variable: return {name_of(e.id())};
    case ExprKind::Cast: return print_cast(e.dtype(), e.as<Cast>()->value);
    case ExprKind::Bitcast: {
      const Expr& value = e.as<Bitcast>()->value;
      return {fmt::format("{}({})", reinterpret(value.type(), e.type()), print(value))};
    }
    case ExprKind::Unary: return print_unary(*e.as<Unary>());
    case ExprKind::Binary: return print_binary(*e.as<Binary>());
    case ExprKind::Rounded: {
      const Rounded& op = *e.as<Rounded>();
      const std::string function = rounding(op);
      if (function.empty()) return expression(unrounded(op));
      return {fmt::format("{}({})", function,
                          join(op.operands, ", ", [&](const Expr& x) { return print(x); }))};
    }
    case ExprKind::Select: return print_select(*e.as<Select>());
    case ExprKind::Broadcast: return print_broadcast(e);
    case ExprKind::Load: return print_load(*e.as<Load>(), e.type());
    case ExprKind::Address: return print_address(*e.as<Address>());
  }
  throw InternalError("an expression of unknown kind");
}

CLikePrinter::Text CLikePrinter::print_address(const Address& op) {
  return {op.buffer.in(Scope::Shared) ? fmt::format("(u32)((char*){} - shared)", pointer(op))
                                      : "(u64)" + pointer(op),
          Binding::Prefix};
}

std::string CLikePrinter::pointer(const Address& op) {
  return '&' + element(op.buffer, op.indices[0], 1, true);
}

std::string CLikePrinter::argument(const Expr& e) {
  return e.as<Address>() ? pointer(*e.as<Address>()) : print(e);
}

void CLikePrinter::print_instruction(const Instruction& op) {
  throw InternalError("this target has no instruction ", op.opcode);
}

void CLikePrinter::print_call(const Call& op) {
  throw InternalError("this target cannot call ", op.function);
}

void CLikePrinter::print_output(const Print& op) {
  std::string format;
  std::string values;
  for (size_t i = 0; i < op.texts.size(); ++i) {
    for (const char c : op.texts[i]) format.append(c == '%' ? 2 : 1, c);
    if (i == op.values.size()) break;
    const DType dtype = op.values[i].dtype();
    format += dtype == DType::F64 ? "%g" : dtype == DType::U64 ? "%llu" : "%lld";
    values += ", " + print(op.values[i]);
  }
  line("{}({}{});", output_function(), string_literal(format + '\n'), values);
}

void CLikePrinter::print_report(const Stmt& report) { print_failure(message_of(report), {}); }

void CLikePrinter::declare_shared(const Allocate& op) {
  ensure(op.offset >= 0, "the shared buffer ", op.buffer->name, " has no place");
  const std::string type = type_name(op.buffer->dtype);
  line("{0}* const {1} = ({0}*)(shared + {2});", type, declare(op.buffer.id(), op.buffer->name),
       op.offset);
}

void CLikePrinter::print_loop(const For& loop) {
  const std::string type = type_name(loop.var.type());
  std::string extent = operand(loop.extent, Binding::Sum);
  if (reads_memory(loop.extent)) {
    const std::string name = declare(&loop, "end");
    line("const {} {} = {};", type, name, extent);
    extent = name;
  }
  if (const std::string pragma = loop_pragma(loop); !pragma.empty()) line("#pragma {}", pragma);
  const std::string i = declare(loop.var.id(), loop.var.name());
  braces(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", type, i, extent),
         [&] { print(loop.body); });
  taken_.erase(i);
  in_scope_.pop_back();
}

std::string CLikePrinter::combination(const Update& op) {
  if (op.kind == UpdateKind::Replace) return "value";
  const DType dtype = op.buffer->dtype;
  const auto operand = [&](const char* name) {
    const Var var(name, dtype);
    names_[var.id()] = name;
    return cast(is_narrow_float(dtype) ? DType::F32 : dtype, var);
  };
  return print(cast(dtype, binary(op.op, operand("old"), operand("value"))));
}

std::string CLikePrinter::atomic_function(const Update& op) {
  const std::string type = type_name(op.buffer->dtype);
  const std::string name = fmt::format("tw_atomic_{}_{}{}", atomic_name(op), type,
                                       op.reach == Reach::Device ? "" : cat('_', op.reach));
  return helper(name, [&] {
    return fmt::format("{0}{1} {2}({1}* place, {1} value{3}) {{\n{4}}}", helper_prefix(), type,
                       name, op.expected ? cat(", ", type, " expected") : "", atomic_body(op));
  });
}

void CLikePrinter::print_update(const Update& op) {
  const std::string name = atomic_function(op);
  const std::string place = element(op.buffer, op.indices[0], 1, true);
  line("{}{}(&{}, {}{});", op.previous ? name_of(op.previous.id()) + "[0] = " : "", name, place,
       print(op.value), op.expected ? ", " + print(op.expected) : "");
}

void CLikePrinter::print(const Stmt& s) {
  if (s.loc().known()) marks_[body_.size()] = s.loc();
  if (const auto* sequence = s.as<Block>()) {
    for (const Stmt& child : sequence->stmts) {
      print(child);
      print_after(child);
    }
  } else if (const auto* let = s.as<Let>()) {
    const std::string value = print(let->value);
    line("const {} {} = {};", type_name(let->var.type()), declare(let->var.id(), let->var.name()),
         value);
  } else if (const auto* allocate = s.as<Allocate>()) {
    const Buffer& buffer = allocate->buffer;
    if (buffer.in(Scope::Shared)) return declare_shared(*allocate);
    line("{};",
         local_array(fmt::format("{} {}[{}]", type_name(buffer->dtype),
                                 declare(buffer.id(), buffer->name), buffer.storage_size())));
  } else if (const auto* store = s.as<Store>()) {
    print_store(*store);
  } else if (const auto* update = s.as<Update>()) {
    print_update(*update);
  } else if (const auto* branch = s.as<If>()) {
    braces(cat("if (", print(branch->condition), ')'), [&] { print(branch->then_body); });
    if (!branch->else_body) return;
    body_.resize(body_.size() - 2 * depth_ - 2);
    braces("} else", [&] { print(branch->else_body); });
  } else if (const auto* loop = s.as<For>()) {
    print_loop(*loop);
  } else if (const auto* repeat = s.as<While>()) {
    braces(cat("while (", print(repeat->condition), ')'), [&] { print(repeat->body); });
  } else if (const auto* jump = s.as<Jump>()) {
    line("{};", jump->leaves_loop ? "break" : "continue");
  } else if (is_communication(s)) {
    std::vector<std::string> operands;
    for (const Expr& e : s.as<Instruction>()->operands) operands.push_back(argument(e));
    line("{}", communication_statement(*s.as<Instruction>(), operands));
  } else if (const auto* instruction = s.as<Instruction>()) {
    print_instruction(*instruction);
  } else if (const auto* call = s.as<Call>()) {
    print_call(*call);
  } else if (const auto* output = s.as<Print>()) {
    if (!output->fails) return print_output(*output);
    if (output->goes_on) return print_report(s);
    print_failure(message_of(s), output->values.empty() ? Expr() : output->values[0]);
  } else {
    ensure(!s, "this is not thread-level code:\n", s);
  }
}

}  // namespace tw
