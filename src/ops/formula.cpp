#include "ops/formula.h"

#include <sstream>

#include "builder/arithmetic.h"
#include "ir/traverse.h"
#include "ops/checks.h"

namespace tilewright::ops {
namespace {

namespace language = tw::language;
using tw::BinaryOp;
using tw::Expr;
using tw::UnaryOp;

template <class Op>
std::optional<Op> named(const std::string& name, Op last) {
  for (int op = 0; op <= static_cast<int>(last); ++op) {
    if (to_string(static_cast<Op>(op)) == name) return static_cast<Op>(op);
  }
  return std::nullopt;
}

Expr as_number(const Expr& e) { return e.dtype() == tw::DType::Bool ? cast(tw::DType::I32, e) : e; }

Expr apply(UnaryOp op, const Expr& x) {
  if (op >= UnaryOp::Floor && op <= UnaryOp::Round && !is_float(x.dtype())) return x;
  return language::apply(op, op >= UnaryOp::Floor ? cast(tw::DType::F32, x) : x);
}

Expr apply(BinaryOp op, const Expr& a, const Expr& b) {
  if (op >= BinaryOp::And && op <= BinaryOp::Xor) return language::apply(op, a, b);
  if (op == BinaryOp::Pow && as_int(a) == 2 && !is_float(b.dtype()) && b.dtype() != tw::DType::Bool)
    return select(lt(b, 0), tw::i64(0), language::apply(BinaryOp::Shl, tw::i64(1), max(b, 0)));
  if (op == BinaryOp::Pow) return language::power(as_number(a), as_number(b));
  if (takes_floats(op))
    return language::apply(op, cast(tw::DType::F32, a), cast(tw::DType::F32, b));
  if (op == BinaryOp::Div && (is_float(a.dtype()) || is_float(b.dtype())))
    return language::divide(a, b);
  return language::apply(op, as_number(a), as_number(b));
}

Expr parse_line(const std::string& line, const std::vector<Expr>& values,
                std::span<const tw::Buffer> captured) {
  std::istringstream words(line);
  std::string op, detail;
  words >> op;
  const std::optional<tw::DType> literal = tw::parse_dtype(op);
  if (literal || op == "load" || op == "cast") words >> detail;
  if (literal == tw::DType::F32)
    return tw::float_constant(*literal, std::bit_cast<double>(std::stoll(detail)));
  if (literal) return tw::constant(*literal, std::stoll(detail));

  std::vector<Expr> operands;
  for (size_t number = 0; words >> number;) operands.push_back(values.at(number));
  if (op == "load" && std::stoul(detail) < captured.size())
    return read_captured(captured[std::stoul(detail)], operands);
  if (op == "cast" && operands.size() == 1) {
    const tw::DType to = tw::parse_dtype(detail).value();
    return to == tw::DType::Bool ? language::truth(operands[0]) : cast(to, operands[0]);
  }
  if (op == "select" && operands.size() == 3)
    return language::choose(language::truth(operands[0]), operands[1], operands[2]);
  if (const auto unary = named(op, UnaryOp::Erf); unary && operands.size() == 1)
    return apply(*unary, operands[0]);
  if (const auto binary = named(op, BinaryOp::Le); binary && operands.size() == 2)
    return apply(*binary, operands[0], operands[1]);
  refuse("a formula cannot have the line '", line, '\'');
}

}  // namespace

std::vector<tw::Buffer> captured_buffers(std::span<const tw::Tensor> tensors) {
  std::vector<tw::Buffer> buffers;
  for (const tw::Tensor& tensor : tensors) {
    tw::BufferInfo info{tw::cat("captured_", buffers.size()), tensor.dtype, tw::Scope::Global, {}};
    while (std::ssize(info.shape) < std::max(tensor.rank, 1))
      info.shape.push_back(tw::Var("extent"));
    buffers.emplace_back(info);
  }
  return buffers;
}

Expr read_captured(const tw::Buffer& captured, const std::vector<Expr>& indices) {
  std::vector<Expr> at;
  for (const Expr& index : indices) at.push_back(language::as_index(index, "an index"));
  if (at.empty()) at.push_back(tw::i32(0));
  if (std::ssize(at) != captured.rank())
    refuse("a captured tensor has ", captured.rank(), " axes, but is given ", at.size(),
           " indices");
  const tw::DType dtype = captured->dtype;
  return cast(is_float(dtype)                               ? tw::DType::F32
              : dtype == tw::DType::Bool                    ? dtype
              : bytes(dtype) < 4 || dtype == tw::DType::I32 ? tw::DType::I32
                                                            : tw::DType::I64,
              load(captured, at));
}

Expr parse_formula(std::string_view text, std::span<const tw::Var> parameters,
                   std::span<const tw::Buffer> captured) {
  std::vector<Expr> values(parameters.begin(), parameters.end());
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);)
    values.push_back(parse_line(line, values, captured));
  return values.back();
}

void require_small(std::string_view name, const Expr& formula) {
  constexpr int kMostNodes = 2000;
  int nodes = 0;
  if (tw::any_expr(formula, [&](const Expr&) { return ++nodes > kMostNodes; }))
    refuse('\'', name, "' has over ", kMostNodes, " operations, once each use of a value counts");
}

}  // namespace tilewright::ops
