#include "analysis/simplify.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/arithmetic.h"

namespace tw {
namespace {

/// Random index expressions over a few variables, and their values by a definition of their own.
class RandomIndices {
 public:
  explicit RandomIndices(unsigned seed) : random_(seed) {
    for (const char* name : {"a", "b", "c"}) {
      const int64_t extent = pick({2, 3, 4, 8, 12, 32, 100});
      const int64_t low = pick({0, 0, 0, -5});
      const int64_t step = pick({1, 1, 4});
      const Var index(name);
      const Var var(name);
      facts.define_index(index, i32(extent));
      facts.define(var, (index + low) * step);
      domains_.push_back({var, low, extent, step});
    }
  }

  Expr expression(int depth) {
    if (depth == 0) return below(4) == 0 ? i32(below(40) - 8) : domains_[below(3)].var;
    Expr x = expression(depth - 1);
    const int64_t c = pick({2, 3, 4, 6, 8, 16, 32});
    switch (below(14)) {
      case 0:
      case 1: return x + expression(depth - 1);
      case 2: return x - expression(depth - 1);
      case 3: return x * pick({c, -c});
      case 4: return x * c + expression(0) % c;
      case 5: return x / pick({c, c, c, -c});
      case 6: return x % pick({c, c, c, -c});
      case 7: return x / c * c + x % c;
      case 8: return x / c % 4 * c + x % c;
      case 9: return below(2) == 0 ? min(x, expression(depth - 1)) : max(x, expression(depth - 1));
      case 10:
        return binary(pick({BinaryOp::TruncDiv, BinaryOp::TruncMod, BinaryOp::And, BinaryOp::Xor}),
                      x, c);
      case 11: return cast(DType::I32, cast(pick({DType::I64, DType::U8, DType::I8}), x) + 3);
      case 12: return binary(BinaryOp::Shr, x, below(4)) * expression(0);
      default: {
        const BinaryOp op = pick({BinaryOp::Lt, BinaryOp::Le, BinaryOp::Eq, BinaryOp::Ne});
        const Expr test = binary(op, x, expression(1));
        return select(below(2) == 0 ? test : negation(test), expression(1), expression(1));
      }
    }
  }

  void draw_values() {
    for (const Domain& d : domains_) values_[d.var] = (d.low + below(d.extent)) * d.step;
  }

  int64_t value(const Expr& e) const {
    if (const auto constant = as_int(e)) return *constant;
    if (e.as<Variable>()) return values_.at(Var::from(e));
    if (const auto* op = e.as<Cast>()) return in_type(e, value(op->value));
    if (const auto* op = e.as<Unary>()) return value(op->value) == 0 ? 1 : 0;
    if (const auto* op = e.as<Select>())
      return value(value(op->condition) != 0 ? op->if_true : op->if_false);
    const Binary& op = *e.as<Binary>();
    return in_type(e, apply(op.op, value(op.a), value(op.b)));
  }

  Facts facts;

 private:
  struct Domain {
    Var var;
    int64_t low, extent, step;
  };

  static int64_t in_type(const Expr& e, int64_t x) {
    if (e.dtype() == DType::U8) return x & 255;
    return e.dtype() == DType::I8 ? ((x + 128) & 255) - 128 : x;
  }

  static int64_t apply(BinaryOp op, int64_t a, int64_t b) {
    const auto floor = [&] {
      return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
    };
    switch (op) {
      case BinaryOp::Add: return a + b;
      case BinaryOp::Sub: return a - b;
      case BinaryOp::Mul: return a * b;
      case BinaryOp::Div: return floor();
      case BinaryOp::Mod: return a - floor() * b;
      case BinaryOp::TruncDiv: return a / b;
      case BinaryOp::TruncMod: return a % b;
      case BinaryOp::Min: return std::min(a, b);
      case BinaryOp::Max: return std::max(a, b);
      case BinaryOp::And: return a & b;
      case BinaryOp::Xor: return a ^ b;
      case BinaryOp::Shr: return a >> b;
      case BinaryOp::Lt: return a < b ? 1 : 0;
      case BinaryOp::Le: return a <= b ? 1 : 0;
      case BinaryOp::Eq: return a == b ? 1 : 0;
      case BinaryOp::Ne: return a != b ? 1 : 0;
      default: throw InternalError("the test has no definition of ", op);
    }
  }

  int64_t below(int64_t n) { return static_cast<int64_t>(random_() % n); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  std::mt19937 random_;
  std::vector<Domain> domains_;
  std::map<Var, int64_t> values_;
};

TEST(Indices, KeepTheirValueAndStayWithinWhatIsKnown) {
  for (unsigned seed = 0; seed < 6000; ++seed) {
    RandomIndices random(seed);
    const Expr e = random.expression(1 + static_cast<int>(seed % 3));
    const Expr simple = simplify(e, random.facts);
    const Expr lowered =
        lower_arithmetic({{}, Let{Var("x"), simple}}, random.facts).as<Let>()->value;
    const Interval range = random.facts.range(e);
    const int64_t multiple = random.facts.multiple_of(e);
    for (int draw = 0; draw < 12; ++draw) {
      random.draw_values();
      const int64_t value = random.value(e);
      const auto story = [&] { return cat("seed ", seed, ": ", e, " became ", simple); };
      ASSERT_EQ(random.value(simple), value) << story();
      ASSERT_EQ(random.value(lowered), value) << story();
      ASSERT_TRUE(range.min <= value && value <= range.max) << story();
      ASSERT_EQ(multiple == 0 ? value : value % multiple, 0) << story();
    }
  }
}

TEST(Simplify, TakesDigitsApartAndPutsThemTogether) {
  Facts facts;
  const Var warp("warp");
  const Var lane("lane");
  facts.define_index(warp, i32(8));
  facts.define_index(lane, i32(32));
  const Expr thread = warp * 32 + lane;
  const auto simple = [&](const Expr& e) { return text(simplify(e, facts)); };
  EXPECT_EQ(simple(thread / 128), "(warp / 4)");
  EXPECT_EQ(simple(thread / 4 % 8), "(lane / 4)");
  EXPECT_EQ(simple(lane / 4 % 2 * 4 + lane % 4), "(lane % 8)");
  EXPECT_TRUE(can_prove(lt(thread, 256), facts));
  EXPECT_FALSE(can_prove(lt(thread, 255), facts));
}

TEST(Simplify, LeavesFloatsAloneSinceTheyMayBeNan) {
  const Var x("x", DType::F32);
  for (const Expr& e : {x * 0, x - x, x + 0, eq(x, x), negation(lt(x, 1))}) {
    EXPECT_TRUE(equal(simplify(e, {}), e)) << text(e);
  }
}

TEST(Simplify, MakesNoConstantThatOverflows) {
  const Var x("x");
  const Expr e = (x - (1 << 30)) * 4;
  EXPECT_TRUE(equal(simplify(e, {}), e));
}

TEST(Simplify, KeepsALoopThatIsLeftByABreak) {
  const Buffer out("out", DType::I32, Scope::Global, {1});
  const Stmt body = block(
      {{{}, If{lt(load(out, {i32(0)}), 0), {{}, Jump{true}}}}, {{}, Store{out, {i32(0)}, i32(1)}}});
  EXPECT_TRUE(contains<For>(simplify(Stmt({}, For{Var("i"), i32(1), body}), {})));
}

}  // namespace
}  // namespace tw
