#include "lower/gpu/layout/split_axes.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// Smaller groups would shorten vectors, to spare only the scales a trip through shared memory.
constexpr int64_t kLeastGroupOfScales = 8;
constexpr int kMostSplits = 16;

/// An axis of a fragment; or a variable of a Parallel loop, with the number 0.
using Axis = std::pair<const void*, size_t>;

struct Split {
  std::set<Axis> axes;
  int64_t group;
};

/// Which axes go along which, and where they are used in groups.
class Survey {
 public:
  Survey(const Stmt& body, const Facts& facts) {
    std::set<Buffer> fixed;
    for_each_stmt(body, [&](const Stmt& s) {
      if (s.as<Gemm>() || s.as<Copy>() || s.as<Fill>() || s.as<Call>() || s.as<Instruction>())
        fixed.merge(effects_of(s).touched());
    });
    for_each<Allocate>(body, [&](const Allocate& op) {
      if (!op.buffer.in(Scope::Fragment) || op.buffer->fragment || fixed.contains(op.buffer))
        return;
      for (size_t axis = 0; axis < op.buffer->shape.size(); ++axis)
        extents_[{op.buffer.id(), axis}] = as_int(op.buffer->shape[axis]).value();
    });
    for_each<Parallel>(body, [&](const Parallel& op) {
      for (size_t i = 0; i < op.vars.size(); ++i)
        extents_[{op.vars[i].id(), 0}] = op.layout ? 1 : as_int(op.extents[i]).value_or(1);
      for (const Access& access : accesses_in(op.body)) {
        if (!access.buffer.in(Scope::Fragment)) continue;
        for (size_t axis = 0; axis < access.indices.size(); ++axis)
          note({access.buffer.id(), axis}, access.indices[axis], facts);
      }
    });
  }

  std::optional<Split> find_split() const {
    for (const auto& [axis, group] : wishes_) {
      const Split split{along(axis), group};
      const auto can_split = [&](const Axis& member) {
        const auto extent = extents_.find(member);
        return extent != extents_.end() && extent->second % split.group == 0;
      };
      if (std::ranges::all_of(split.axes, can_split) && extents_.at(axis) > group) return split;
    }
    return std::nullopt;
  }

 private:
  bool is_loop_variable(const Expr& e) const { return extents_.contains({e.id(), 0}); }

  void note(const Axis& axis, const Expr& index, const Facts& facts) {
    if (is_loop_variable(index)) {
      neighbours_.emplace(axis, Axis{index.id(), 0});
      neighbours_.emplace(Axis{index.id(), 0}, axis);
      return;
    }
    if (!is_index_type(index.type())) return;
    if (const auto* op = index.as<Binary>();
        op && op->op == BinaryOp::Div && is_loop_variable(op->a)) {
      if (const int64_t group = as_int(op->b).value_or(0); group >= kLeastGroupOfScales)
        wishes_.emplace_back(Axis{op->a.id(), 0}, group);
    }
    for (const auto& [term, factor] : Linear::of(index).terms) {
      // Pairs lie within any vector, which an axis of two would cut short.
      if (factor <= 2 || !is_loop_variable(term)) continue;
      Linear rest = Linear::of(index);
      rest.terms.erase(term);
      if (facts.range(rest.expr()).within(0, factor - 1)) wishes_.emplace_back(axis, factor);
    }
  }

  std::set<Axis> along(const Axis& first) const {
    std::set<Axis> found{first};
    for (std::vector<Axis> rest{first}; !rest.empty();) {
      const auto [begin, end] = neighbours_.equal_range(rest.back());
      rest.pop_back();
      for (auto link = begin; link != end; ++link) {
        if (found.insert(link->second).second) rest.push_back(link->second);
      }
    }
    return found;
  }

  std::map<Axis, int64_t> extents_;
  std::multimap<Axis, Axis> neighbours_;
  std::vector<std::pair<Axis, int64_t>> wishes_;
};

class Splitter final : public Mutator {
 public:
  Splitter(Split split, Facts& facts) : split_(std::move(split)), facts_(facts) {}

  Buffer mutate(const Buffer& buffer) override {
    if (!buffer.in(Scope::Fragment)) return buffer;
    Buffer& result = buffers_[buffer];
    if (result) return result;
    BufferInfo info = *buffer;
    info.shape = in_groups(buffer, info.shape, [&](const Expr&) { return i32(split_.group); });
    return result = info.shape.size() == buffer->shape.size() ? buffer : Buffer(info);
  }

  Expr mutate(const Expr& e) override {
    const auto* op = e.as<Load>();
    if (!op || mutate(op->buffer) == op->buffer) return mutate_children(e);
    return load(mutate(op->buffer),
                indices_for(op->buffer, mutate_children(e).as<Load>()->indices));
  }

  Stmt mutate(const Stmt& s) override {
    const Stmt result = mutate_children(s);
    if (s.as<Store>()) return with_indices<Store>(s, result);
    if (s.as<Update>()) return with_indices<Update>(s, result);
    return result.as<Parallel>() ? split_loop(*result.as<Parallel>(), s.loc()) : result;
  }

 private:
  template <class Within>
  std::vector<Expr> in_groups(const Buffer& buffer, const std::vector<Expr>& values,
                              Within within) const {
    std::vector<Expr> result;
    for (size_t axis = 0; axis < values.size(); ++axis) {
      if (split_.axes.contains({buffer.id(), axis})) {
        result.insert(result.end(), {values[axis] / split_.group, within(values[axis])});
      } else {
        result.push_back(values[axis]);
      }
    }
    return result;
  }

  std::vector<Expr> indices_for(const Buffer& buffer, const std::vector<Expr>& indices) const {
    return in_groups(buffer, indices, [&](const Expr& index) { return index % split_.group; });
  }

  template <class Op>
  Stmt with_indices(const Stmt& old, const Stmt& mutated) const {
    Op op = *mutated.as<Op>();
    op.indices = indices_for(old.as<Op>()->buffer, op.indices);
    return {old.loc(), op};
  }

  Stmt split_loop(Parallel loop, const SourceLoc& loc) const {
    for (auto i = std::ssize(loop.vars); i-- > 0;) {
      const Var whole = loop.vars[i];
      if (!split_.axes.contains({whole.id(), 0})) continue;
      const Var group(whole.name());
      const Var within(whole.name());
      loop.vars[i] = group;
      loop.extents[i] = loop.extents[i] / split_.group;
      loop.vars.insert(loop.vars.begin() + i + 1, within);
      loop.extents.insert(loop.extents.begin() + i + 1, i32(split_.group));
      facts_.define_index(group, loop.extents[i]);
      facts_.define_index(within, loop.extents[i + 1]);
      loop.body = clone(
          substitute(loop.body, {{whole, cast(whole.dtype(), group * split_.group + within)}}));
    }
    return {loc, loop};
  }

  Split split_;
  Facts& facts_;
  BufferMap buffers_;
};

}  // namespace

Stmt split_axes(const Stmt& body, const GpuEnv& env) {
  Stmt s = body;
  for (int count = 0; count < kMostSplits; ++count) {
    const std::optional<Split> split = Survey(s, env.facts).find_split();
    if (!split) break;
    s = Splitter(*split, env.facts).mutate(s);
    env.facts.learn(s);
    s = simplify(s, env.facts);
  }
  return s;
}

}  // namespace tw
