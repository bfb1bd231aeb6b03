#include <cmath>
#include <limits>

#include "conformance/cases.h"

namespace tw::sim {
namespace {

constexpr std::array kIntegers{I8, I16, I32, I64, U8, U16, U32, U64};
constexpr std::array kTypes{Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Holds every value of every type.
using Exact = long double;

Exact least(DType type) { return is_signed(type) ? -std::ldexp(1.0L, bits(type) - 1) : 0; }
Exact greatest(DType type) { return least(type) + std::ldexp(1.0L, bits(type)) - 1; }

/// To nearest even, from the definition of the format.
Exact round_to(DType type, Exact x) {
  const auto [digits, max_exponent] = std::map<DType, std::pair<int, int>>{
      {F16, {11, 15}},
      {BF16, {8, 127}},
      {F32, {24, 127}},
      {F64, {53, 1023}}}.at(type);
  if (x == 0 || !std::isfinite(x)) return x;
  const int last_place = std::max(std::ilogb(x), 1 - max_exponent) - digits + 1;
  const Exact rounded = std::ldexp(std::nearbyint(std::ldexp(x, -last_place)), last_place);
  return std::abs(rounded) >= std::ldexp(1.0L, max_exponent + 1) ? x * kInfinity : rounded;
}

/// The low 64 bits of an integer.
int64_t low_bits(Exact x) {
  return x < 0 ? static_cast<int64_t>(x) : static_cast<int64_t>(static_cast<uint64_t>(x));
}

std::vector<Exact> edge_values(DType type) {
  if (type == Bool) return {0, 1};
  std::vector<Exact> values;
  if (is_float(type)) {
    // Ties of every rounding, the ends of float16's range, and subnormals.
    for (const double x :
         {0.0, 0.5, 1.0, 1.5, 2.5, 0.1, 100.7, 1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11,
          65519.0, 65520.0, 3e9, 0x1p-25, 0x3p-25, 1e-40, kInfinity}) {
      values.insert(values.end(), {round_to(type, x), round_to(type, -x)});
    }
    values.push_back(std::nanl(""));
    return values;
  }
  for (const Exact x : {0.0L, 1.0L, 2.0L, 7.0L, 100.0L, 259.0L, 16777219.0L, -1.0L, -2.0L, -7.0L,
                        least(type), least(type) + 1, greatest(type) - 1, greatest(type)}) {
    if (x >= least(type) && x <= greatest(type)) values.push_back(x);
  }
  return values;
}

void set(Tensor& tensor, DType type, int64_t index, Exact x) {
  if (is_float(type)) return tensor.set_number(index, static_cast<double>(round_to(type, x)));
  tensor.set_bits(index, type == Bool ? static_cast<uint64_t>(x != 0) : low_bits(std::trunc(x)));
}

/// Adds to an experiment the application of `f` to all pairs of edge values of `type` for which
/// `meaning` gives a result.
void apply(Experiment& e, const std::string& name, DType type,
           const std::function<Expr(Expr, Expr)>& f,
           const std::function<std::optional<Exact>(Exact, Exact)>& meaning) {
  std::vector<std::array<Exact, 3>> rows;
  for (const Exact a : edge_values(type)) {
    for (const Exact b : edge_values(type)) {
      if (const auto result = meaning(a, b)) rows.push_back({a, b, *result});
    }
  }
  const int64_t count = std::ssize(rows);
  const Buffer in = e.tensor("operands of " + name, type, {count, 2});
  const Expr i = e.block * e.launch.threads + e.thread;
  const Expr value = f(get(in, 2 * i), get(in, 2 * i + 1));
  const Buffer out = e.tensor(name, value.dtype(), {count});
  Tensor& expected = e.expected[out] = e.tensors.at(out);
  for (int64_t row = 0; row < count; ++row) {
    set(e.tensors.at(in), type, 2 * row, rows[row][0]);
    set(e.tensors.at(in), type, 2 * row + 1, rows[row][1]);
    set(expected, value.dtype(), row, rows[row][2]);
  }
  e.grid = std::max(e.grid, count / e.launch.threads + 1);
  e.body.push_back(when(lt(i, count), {put(out, i, value)}));
}

void apply(Experiment& e, const std::string& name, DType type, const std::function<Expr(Expr)>& f,
           const std::function<std::optional<Exact>(Exact)>& meaning) {
  apply(
      e, name, type, [&](const Expr& a, const Expr&) { return f(a); },
      [&](Exact a, Exact b) { return b == 1 ? meaning(a) : std::nullopt; });
}

void apply(Experiment& e, UnaryOp op, DType type,
           const std::function<std::optional<Exact>(Exact)>& meaning) {
  apply(
      e, to_string(op), type, [&](const Expr& a) { return unary(op, a); }, meaning);
}

void apply(Experiment& e, BinaryOp op, DType type,
           const std::function<std::optional<Exact>(Exact, Exact)>& meaning) {
  apply(
      e, to_string(op), type, [&](const Expr& a, const Expr& b) { return binary(op, a, b); },
      meaning);
}

/// The meaning is the constant folder's, which shares no code with the simulator.
Experiment integer_arithmetic(DType type) {
  using enum BinaryOp;
  const auto defined = [&](Exact x) {
    return (type != I32 && type != I64) || (x >= least(type) && x <= greatest(type));
  };
  Experiment e(128);
  for (const BinaryOp op : {Add, Sub, Mul, Div, Mod, TruncDiv, TruncMod, Min, Max, And, Or, Xor,
                            Shl, Shr, Eq, Ne, Lt, Le}) {
    apply(e, op, type, [&](Exact a, Exact b) -> std::optional<Exact> {
      const auto result = evaluate(op, type, low_bits(a), low_bits(b));
      const bool divides = op >= Div && op <= TruncMod;
      if (!result || (op == Add && !defined(a + b)) || (op == Sub && !defined(a - b)) ||
          (op == Mul && !defined(a * b)) || (divides && !defined(a / b)) ||
          (op == Shl && !defined(std::ldexp(a, static_cast<int>(b))))) {
        return std::nullopt;
      }
      return *result;
    });
  }
  const auto checked = [&](Exact x) { return defined(x) ? std::optional(x) : std::nullopt; };
  apply(e, UnaryOp::Not, type, [](Exact x) { return ~low_bits(x); });
  apply(e, UnaryOp::Abs, type, [&](Exact x) { return checked(std::abs(x)); });
  apply(e, UnaryOp::Neg, type, [&](Exact x) {
    return type == U64 ? static_cast<Exact>(0 - static_cast<uint64_t>(x)) : checked(-x);
  });
  return e;
}

Experiment logic() {
  Experiment e(32);
  apply(e, BinaryOp::And, Bool, [](Exact a, Exact b) { return a * b; });
  apply(e, BinaryOp::Or, Bool, [](Exact a, Exact b) { return a + b; });
  apply(e, BinaryOp::Xor, Bool, [](Exact a, Exact b) { return a - b; });
  apply(e, BinaryOp::Eq, Bool, [](Exact a, Exact b) { return a == b; });
  apply(e, UnaryOp::Not, Bool, [](Exact a) { return 1 - a; });
  return e;
}

template <class T>
Experiment float_arithmetic(DType type) {
  Experiment e(128);
  // Which zero is the lesser is left open.
  const auto unless_zeros = [](T a, T b, T result) {
    return a == 0 && b == 0 ? std::nullopt : std::optional<Exact>(result);
  };
  apply(e, BinaryOp::Add, type, [](T a, T b) { return a + b; });
  apply(e, BinaryOp::Sub, type, [](T a, T b) { return a - b; });
  apply(e, BinaryOp::Mul, type, [](T a, T b) { return a * b; });
  apply(e, BinaryOp::Div, type, [](T a, T b) { return a / b; });
  apply(e, BinaryOp::Min, type, [&](T a, T b) { return unless_zeros(a, b, std::fmin(a, b)); });
  apply(e, BinaryOp::Max, type, [&](T a, T b) { return unless_zeros(a, b, std::fmax(a, b)); });
  apply(e, BinaryOp::CopySign, type, [](T a, T b) { return std::copysign(a, b); });
  apply(e, BinaryOp::Eq, type, [](T a, T b) { return a == b; });
  apply(e, BinaryOp::Ne, type, [](T a, T b) { return a != b; });
  apply(e, BinaryOp::Lt, type, [](T a, T b) { return a < b; });
  apply(e, BinaryOp::Le, type, [](T a, T b) { return a <= b; });
  apply(e, UnaryOp::Neg, type, [](T x) { return -x; });
  apply(e, UnaryOp::Abs, type, [](T x) { return std::abs(x); });
  apply(e, UnaryOp::Floor, type, [](T x) { return std::floor(x); });
  apply(e, UnaryOp::Ceil, type, [](T x) { return std::ceil(x); });
  apply(e, UnaryOp::Trunc, type, [](T x) { return std::trunc(x); });
  apply(e, UnaryOp::Round, type, [](T x) { return std::rint(x); });
  apply(e, UnaryOp::Sqrt, type, [](T x) { return std::sqrt(x); });
  return e;
}

/// The libraries of the host and the GPU do not round these alike.
Experiment functions(DType type) {
  Experiment e(128);
  e.ulps = 4;
  apply(e, BinaryOp::Pow, type, [](Exact a, Exact b) { return std::pow(a, b); });
  apply(e, UnaryOp::Rsqrt, type, [](Exact x) { return 1 / std::sqrt(x); });
  apply(e, UnaryOp::Exp, type, [](Exact x) { return std::exp(x); });
  apply(e, UnaryOp::Exp2, type, [](Exact x) { return std::exp2(x); });
  apply(e, UnaryOp::Log, type, [](Exact x) { return std::log(x); });
  apply(e, UnaryOp::Log2, type, [](Exact x) { return std::log2(x); });
  apply(e, UnaryOp::Log1p, type, [](Exact x) { return std::log1p(x); });
  apply(e, UnaryOp::Sin, type, [](Exact x) { return std::sin(x); });
  apply(e, UnaryOp::Cos, type, [](Exact x) { return std::cos(x); });
  apply(e, UnaryOp::Tanh, type, [](Exact x) { return std::tanh(x); });
  apply(e, UnaryOp::Erf, type, [](Exact x) { return std::erf(x); });
  return e;
}

Experiment casts(DType from) {
  Experiment e(64);
  for (const DType to : kTypes) {
    const auto convert = [&](const Expr& x) { return cast(to, x); };
    apply(e, cat("to ", to), from, convert, [&](Exact x) {
      const bool fits = std::trunc(x) >= least(to) && std::trunc(x) <= greatest(to);
      return is_float(from) && is_integer(to) && !fits ? std::nullopt : std::optional(x);
    });
  }
  return e;
}

Experiment bitcasts() {
  Experiment e(1);
  const auto show = [&](DType from, double value, DType to, double result) {
    const Buffer in = e.tensor("in", from, {1}, {value});
    e.body.push_back(put(e.output(F64, {result}), 0, bitcast(to, get(in, 0))));
  };
  show(F32, -2, I32, -0x40000000);
  show(I32, -0x40000000, F32, -2);
  show(F16, -1, I16, -0x4400);
  show(U16, 0x3FC0, BF16, 1.5);
  show(I8, -1, U8, 255);
  show(F64, 2, U64, 0x1p62);
  return e;
}

Experiment vectors() {
  Experiment e(32);
  const Numbers source = tabulate(256, [](int i) { return i - 100; });
  const Buffer in = e.tensor("in", F16, {256}, source);
  for (const int lanes : {2, 4, 8}) {
    const Buffer r = e.local("r", F16, lanes);
    const int first = 256 - 20 * lanes;
    const Buffer out = e.output(
        F16, tabulate(32L * lanes, [&](int i) { return first + i < 256 ? source[first + i] : 0; }));
    // Where it is not chosen, the load is out of bounds.
    const Expr guarded = select(lt(e.thread, 20), get(in, e.thread * lanes + first, lanes),
                                constant({F16, lanes}, 0));
    e.body.insert(e.body.end(), {put(r, 0, guarded), put(out, e.thread * lanes, get(r, 0, lanes))});
  }
  return e;
}

/// Counts the odd members of Collatz sequences, up to a limit, and passes the counts on.
Experiment divergence() {
  const auto odd_steps = [](int n) {
    int count = 0;
    for (; n != 1 && count < 30; n = n % 2 == 0 ? n / 2 : 3 * n + 1) count += n % 2;
    return count;
  };
  Experiment e(64);
  const Buffer r = e.local("r", I32, 3);
  const Buffer out = e.output(I32, tabulate(64, [&](int i) { return odd_steps((i ^ 1) + 1) + i; }));
  const Expr n = get(r, 0);
  const Expr count = get(r, 1);
  const Stmt step =
      block({when(eq(n % 2, 0), {put(r, 0, n / 2), Stmt({}, Jump{false})}), put(r, 0, 3 * n + 1),
             put(r, 1, count + 1), when(eq(count, 30), {Stmt({}, Jump{true})})});
  const Stmt add_thread = loop(i32(100), [&](const Expr& i) -> Stmts {
    return {when(ge(i, e.thread), {Stmt({}, Jump{true})}), put(r, 2, get(r, 2) + 1)};
  });
  e.body = {put(r, 0, e.thread + 1),
            put(r, 1, i32(0)),
            Stmt({}, While{ne(n, 1), step}),
            op(Shuffle, {at(r, 2), at(r, 1), e.thread ^ 1}),
            add_thread,
            put(out, e.thread, get(r, 2))};
  return e;
}

}  // namespace

Cases scalar_cases() {
  Cases cases{{"logic", logic},
              {"arithmetic_float32", [] { return float_arithmetic<float>(F32); }},
              {"arithmetic_float64", [] { return float_arithmetic<double>(F64); }},
              {"functions_float32", [] { return functions(F32); }},
              {"functions_float64", [] { return functions(F64); }},
              {"bitcasts", bitcasts},
              {"vectors", vectors},
              {"divergence", divergence}};
  for (const DType type : kIntegers) {
    cases.push_back({cat("arithmetic_", type), [=] { return integer_arithmetic(type); }});
  }
  for (const DType type : kTypes) {
    cases.push_back({cat("casts_from_", type), [=] { return casts(type); }});
  }
  return cases;
}

}  // namespace tw::sim
