#include "lower/gpu/layout/digit_maps.h"

#include <algorithm>
#include <utility>

#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

std::vector<Digit> in_primes(const std::vector<Digit>& digits) {
  std::vector<Digit> primes;
  for (Digit rest : digits) {
    for (int64_t factor = 2; rest.extent > 1; ++factor) {
      for (; rest.extent % factor == 0; rest.extent /= factor, rest.stride *= factor)
        primes.push_back({factor, rest.axis, rest.stride});
    }
  }
  return primes;
}

/// Slots take all that the threads' digits leave of each axis, the last axis first.
std::optional<FragmentLayout> completed(const std::vector<int64_t>& shape,
                                        const std::vector<Digit>& thread) {
  std::vector<Digit> ascending = thread;
  std::ranges::sort(ascending, {}, &Digit::stride);
  std::vector<Digit> slot;
  for (int axis = static_cast<int>(shape.size()); axis-- > 0;) {
    int64_t reach = 1;
    for (const Digit& digit : ascending) {
      if (digit.axis != axis) continue;
      if (digit.stride <= 0 || digit.stride % reach != 0) return std::nullopt;
      slot.push_back({digit.stride / reach, axis, reach});
      reach = digit.stride * digit.extent;
    }
    slot.push_back({ceil_div(shape[axis], reach), axis, reach});
  }
  return FragmentLayout(shape, thread, slot);
}

/// Whether adding `rest` to an index leaves a digit of it alone.
bool skips(const Linear& rest, const Digit& digit, const Facts& facts) {
  const int64_t period = digit.stride * digit.extent;
  Linear below{rest.type, (rest.offset % period + period) % period};
  for (const auto& [term, factor] : rest.terms) {
    if (!facts.divides(period, term * factor)) below.add(term, factor);
  }
  return facts.range(below.expr()).within(0, digit.stride - 1);
}

}  // namespace

std::optional<FragmentLayout> image_of(const FragmentLayout& loop, const std::vector<Var>& vars,
                                       const std::vector<Expr>& indices,
                                       const std::vector<int64_t>& shape, const Facts& outer) {
  Facts facts = outer.branch();
  Substitution point;
  for (const Var& var : vars) point[var] = i32(0);
  const auto name = [&](const Digit& digit) {
    Var value("digit");
    facts.define_index(value, i32(digit.extent));
    if (!digit.replicates())
      point[vars[digit.axis]] = point[vars[digit.axis]] + value * digit.stride;
    return value;
  };
  std::vector<Digit> thread = in_primes(loop.thread_digits());
  std::vector<Var> names;
  for (Digit& digit : thread) names.push_back(name(std::exchange(digit, Digit{digit.extent})));
  for (const Digit& digit : in_primes(loop.slot_digits())) name(digit);

  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    if (indices[axis].type() != DType::I32) return std::nullopt;
    Linear rest = Linear::of(simplify(substitute(indices[axis], point), facts));
    for (size_t i = 0; i < thread.size(); ++i) {
      const int64_t stride = rest.coefficient(names[i]);
      if (stride < 0 || (stride > 0 && !thread[i].replicates())) return std::nullopt;
      if (stride > 0) thread[i] = {thread[i].extent, axis, stride};
      rest.terms.erase(names[i]);
    }
    const Expr others = rest.expr();
    const auto is_disturbed = [&](const Digit& d) {
      return d.axis == axis && !skips(rest, d, facts);
    };
    if (rest.overflowed || std::ranges::any_of(thread, is_disturbed) ||
        std::ranges::any_of(names, [&](const Var& digit) { return uses(others, digit); }))
      return std::nullopt;
  }
  return completed(shape, thread);
}

std::optional<FragmentLayout> preimage_of(const FragmentLayout& fragment,
                                          const std::vector<Var>& vars,
                                          const std::vector<Expr>& indices,
                                          const std::vector<int64_t>& shape) {
  std::vector<Digit> terms;
  for (size_t i = 0; i < vars.size(); ++i) {
    Digit& term = terms.emplace_back(Digit{shape[i]});
    for (int axis = 0; axis < std::ssize(indices); ++axis) {
      const bool is_sum = indices[axis].type() == DType::I32;
      if (const int64_t step = is_sum ? Linear::of(indices[axis]).coefficient(vars[i]) : 0;
          step > 0)
        term = {shape[i], axis, step};
    }
    if (term.replicates() && shape[i] > 1) return std::nullopt;
  }
  std::vector<Digit> thread = in_primes(fragment.thread_digits());
  for (Digit& digit : thread) {
    if (digit.replicates()) continue;
    const auto step = [&](const Digit& term) {
      return term.axis == digit.axis && digit.stride % term.stride == 0 ? term.stride : 0;
    };
    const auto owner = std::ranges::max_element(terms, {}, step);
    if (step(*owner) == 0) return std::nullopt;
    digit = {digit.extent, static_cast<int>(owner - terms.begin()), digit.stride / owner->stride};
  }
  return completed(shape, thread);
}

}  // namespace tw
