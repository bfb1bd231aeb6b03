#include "lower/gpu/memory/streaming.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "analysis/boxes.h"
#include "analysis/evaluator.h"

namespace tw {
namespace {

/// Counts are taken with this for every size that only the run decides.
constexpr int64_t kTypicalSize = 4096;
constexpr double kLeastStreamedBytes = 4 << 20;
constexpr double kAboutOnce = 1.4;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// Works out extents for a typical call, in its first block and in its last.
class Extents {
 public:
  Extents(const Stmt& body, const Facts& facts) : body_(body), facts_(facts) {
    for (const Buffer& buffer : effects_of(body).touched()) {
      for (const Expr& extent : buffer->shape)
        for_each_expr(extent, [&](const Expr& e) { sizes_.insert(e.id()); });
    }
  }

  double most(const Expr& extent) {
    double result = 0;
    for (const auto end : {&Interval::min, &Interval::max}) {
      evaluate_.guess = [&](const Expr& e) {
        const Interval range =
            sizes_.contains(e.id()) ? Interval{kTypicalSize, kTypicalSize} : facts_.range(e);
        return e.as<Load>() || range.min < 0 ? Evaluator::Number()
                                             : std::min(range.*end, kTypicalSize);
      };
      const Evaluator::Number value = evaluate_(extent);
      result = std::max(result, value ? static_cast<double>(*value) : kUnbounded);
    }
    return result;
  }

 private:
  Stmt body_;
  const Facts& facts_;
  Evaluator evaluate_{body_};
  std::set<const void*> sizes_;
};

/// How many elements of each buffer a thread loads, at most.
class LoadCounter final : public Visitor {
 public:
  explicit LoadCounter(Extents& extents) : extents_(extents) {}

  std::map<Buffer, double> counts;

  using Visitor::visit;
  void visit(const Expr& e) override {
    if (const auto* op = e.as<Load>()) counts[op->buffer] += times_ * e.type().lanes;
    visit_children(e);
  }

  void visit(const Stmt& s) override {
    if (const auto* op = s.as<If>(); op && op->then_body && op->else_body) {
      visit(op->condition);
      auto before = counts;
      visit(op->then_body);
      const auto first = std::exchange(counts, std::move(before));
      visit(op->else_body);
      for (const auto& [buffer, count] : first) counts[buffer] = std::max(counts[buffer], count);
      return;
    }
    const double outer = times_;
    if (const auto* op = s.as<For>()) times_ *= std::max(extents_.most(op->extent), 1.0);
    if (s.as<While>()) times_ = kUnbounded;
    visit_children(s);
    times_ = outer;
  }

 private:
  Extents& extents_;
  double times_ = 1;
};

}  // namespace

std::vector<Buffer> streamed_inputs(const Stmt& body, const GpuEnv& env) {
  const Effects effects = effects_of(body);
  Extents extents(body, env.facts);
  double threads = env.threads();
  for (const Expr& extent : env.kernel.grid) threads *= extents.most(extent);

  LoadCounter counter(extents);
  counter.visit(body);
  std::vector<Buffer> streamed;
  for (const auto& [buffer, count] : counter.counts) {
    if (!has_bounds(buffer) || env.facts.may_alias(effects.writes, buffer)) continue;
    double elements = 1;
    for (const Expr& extent : buffer->shape) elements *= extents.most(extent);
    if (elements * bytes(buffer->dtype) >= kLeastStreamedBytes && elements < kUnbounded &&
        threads * count < kAboutOnce * elements)
      streamed.push_back(buffer);
  }
  return streamed;
}

}  // namespace tw
