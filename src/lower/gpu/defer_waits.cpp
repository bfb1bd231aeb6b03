#include "lower/gpu/defer_waits.h"

#include <algorithm>
#include <deque>
#include <span>

#include "ir/traverse.h"
#include "lower/gpu/dependence.h"
#include "lower/gpu/expand_gemm.h"

namespace tw {
namespace {

bool only_multiplies(const For& loop) {
  return std::ranges::all_of(statements(loop.body), [](const Stmt& s) {
    return s.as<Let>() || s.as<Copy>() ||
           (is_warpgroup_product(s) && s.as<Gemm>()->a.buffer.in(Scope::Shared));
  });
}

/// Goes through one block, and knows which of its products are running.
class Schedule {
 public:
  Schedule(const Dependence& dependence, GpuContext& context)
      : dependence_(dependence), context_(context) {}

  void add(const Stmt& s) {
    const bool may_pass = is_warpgroup_product(s) || is_plain_work(s);
    size_t needed = running_.size();
    while (may_pass && needed > 0 && !must_wait(s, running_[needed - 1].product)) --needed;
    finish(needed);

    if (is_warpgroup_product(s)) {
      const Stmt pins = pin_idle_registers(s);
      running_.push_back({s, pins, done_.size()});
    }
    done_.push_back(s);
  }

  Stmt end() {
    finish(running_.size());
    return block(done_);
  }

 private:
  struct Running {
    Stmt product, pins;
    size_t place;  ///< In `done_`.
  };

  /// Products that add to the same sums follow each other without a wait.
  bool must_wait(const Stmt& s, const Stmt& running) const {
    const bool chains =
        is_warpgroup_product(s) && s.as<Gemm>()->c.buffer == running.as<Gemm>()->c.buffer;
    return !chains && dependence_.orders(running, s);
  }

  bool is_idle_fragment(const Buffer& buffer) const {
    return buffer.in(Scope::Fragment) && std::ranges::none_of(running_, [&](const Running& r) {
             return effects_of(r.product).touches(buffer);
           });
  }

  /// Pins those of a product's fragments that no running one has.
  Stmt pin_idle_registers(const Stmt& product) const {
    Code code(product.loc(), context_.facts);
    for (const Buffer& operand : {product.as<Gemm>()->c.buffer, product.as<Gemm>()->a.buffer}) {
      if (is_idle_fragment(operand)) pin(code, context_.registers(operand));
    }
    return code.finish();
  }

  bool overlaps_nothing(const Running& running) const {
    return std::ranges::all_of(std::span(done_).subspan(running.place + 1),
                               [](const Stmt& s) { return s.as<Let>() || s.as<Allocate>(); });
  }

  /// Waits for the oldest products.
  void finish(size_t count) {
    if (count == 1 && running_.size() == 1 && overlaps_nothing(running_[0]))
      return running_.clear();

    for (; count > 0; --count) {
      const Running oldest = running_.front();
      running_.pop_front();
      Gemm start = *oldest.product.as<Gemm>();
      Gemm end = start;
      start.asynchronous = true;
      end.clear = boolean(false);
      end.finishes_before = static_cast<int>(running_.size());
      const SourceLoc loc = oldest.product.loc();
      done_[oldest.place] = block({oldest.pins, {loc, start}});
      done_.push_back(block({{loc, end}, pin_idle_registers(oldest.product)}));
    }
  }

  const Dependence& dependence_;
  GpuContext& context_;
  std::vector<Stmt> done_;
  std::deque<Running> running_;  ///< The oldest first.
};

Stmt defer_in(const Stmt& body, const Dependence& dependence, GpuContext& context) {
  if (!any_stmt(body, is_warpgroup_product)) return body;
  const auto inside = [&](const Stmt& part) { return defer_in(part, dependence, context); };
  Schedule schedule(dependence, context);
  for (const Stmt& s : statements(body)) {
    if (const auto* op = s.as<For>(); op && !only_multiplies(*op)) {
      For loop = *op;
      loop.body = inside(op->body);
      schedule.add({s.loc(), loop});
    } else if (const auto* branch = s.as<If>()) {
      schedule.add(
          {s.loc(), If{branch->condition, inside(branch->then_body), inside(branch->else_body)}});
    } else {
      schedule.add(s);
    }
  }
  return schedule.end();
}

}  // namespace

Stmt defer_waits(const Stmt& body, GpuContext& context) {
  return defer_in(body, Dependence(context), context);
}

}  // namespace tw
