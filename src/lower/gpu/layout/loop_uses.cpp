#include "lower/gpu/layout/loop_uses.h"

#include <algorithm>

#include "analysis/boxes.h"
#include "analysis/linear.h"
#include "analysis/uniformity.h"
#include "lower/gpu/layout/digit_maps.h"

namespace tw {
namespace {

/// A loop variable that is always 0 no longer shows in indices, but a GEMM's layout may have
/// digits for its axis all the same.
void pair_single_axes(Use& use, const std::vector<int64_t>& loop) {
  if (use.source.size() > loop.size()) return;
  for (size_t axis = 0; axis < use.source.size(); ++axis) {
    if (use.source[axis] >= 0 || !is_int(use.fragment->shape[axis], 1)) continue;
    for (int other = 0; other < std::ssize(loop) && use.source[axis] < 0; ++other) {
      if (loop[other] == 1 && std::ranges::count(use.source, other) == 0) use.source[axis] = other;
    }
  }
}

LoopUses uses_of(const Parallel& op, const Facts& facts) {
  LoopUses loop{&op, shape_of(op)};
  const auto axis_of = [&](const Expr& e) {
    const auto var = std::ranges::find_if(op.vars, [&](const Var& v) { return e.same_as(v); });
    return var == op.vars.end() ? -1 : static_cast<int>(var - op.vars.begin());
  };
  const Taint varying(op.body, [&](const Expr& e) { return axis_of(e) >= 0; });
  const auto is_hidden = [&](const Expr& e) {
    return (e.as<Load>() || (e.as<Variable>() && axis_of(e) < 0)) && varying.reaches(e);
  };
  std::set<Buffer> follow_data;
  for (const Access& access : accesses_in(op.body)) {
    if (!access.buffer.in(Scope::Fragment)) continue;
    Use use{access.buffer, {access.indices}, {}, access.writes, access.update};
    for (const Expr& index : access.indices) {
      const int axis = axis_of(index);
      const bool plain =
          axis < 0 ? !varying.reaches(index) : std::ranges::count(use.source, axis) == 0;
      use.is_plain &= plain;
      use.source.push_back(plain ? axis : -1);
      if (any_expr(index, is_hidden)) follow_data.insert(use.fragment);
    }
    pair_single_axes(use, loop.shape);
    use.is_plain &= !use.written || loop.spans(use);

    const auto earlier = std::ranges::find(loop.uses, use.fragment, &Use::fragment);
    if (earlier == loop.uses.end()) {
      loop.uses.push_back(use);
      continue;
    }
    earlier->is_plain &= use.is_plain && use.source == earlier->source;
    earlier->written |= use.written;
    if (std::ranges::none_of(earlier->places,
                             [&](const auto& at) { return equal(at, access.indices); }))
      earlier->places.push_back(access.indices);
    for (size_t axis = 0; axis < use.source.size(); ++axis) {
      if (earlier->source[axis] != use.source[axis]) earlier->source[axis] = -1;
    }
  }
  for (Use& use : loop.uses) {
    // However an axis is indexed, a thread can keep partial results for all of it.
    use.is_plain |= use.reduction.has_value();
    if (follow_data.contains(use.fragment)) use.places.clear();
  }
  const Effects memory = effects_of(op.body);
  loop.forbids_replicas = std::ranges::any_of(memory.writes, [&](const Buffer& buffer) {
    return buffer->scope <= Scope::Shared && facts.may_alias(memory.reads, buffer);
  });
  // If it only reads fragments, the first replica runs alone.
  loop.forbids_replicas &= loop.uses.empty() || std::ranges::any_of(loop.uses, &Use::written);
  return loop;
}

class Surveyor final : public Visitor {
 public:
  Surveyor(const Stmt& body, const GpuEnv& env)
      : env_(env), uniformity_(body, {env.kernel.thread}), role_(env.role) {
    for_each<Allocate>(body, [&](const Allocate& op) { has_wishes_ |= bool(op.buffer->fragment); });
  }

  std::vector<LoopUses> loops;

  void visit(const Expr& /*e*/) override {}
  void visit(const Stmt& s) override {
    if (const auto* op = s.as<Parallel>()) {
      LoopUses& loop = loops.emplace_back(uses_of(*op, env_.facts));
      loop.loc = s.loc();
      loop.forbids_replicas |= !has_wishes_ && uniformity_.observes_threads(s);
      std::tie(loop.role, loop.around, loop.trips) = std::tie(role_, around_, trips_);
      return;
    }
    const std::tuple outer(role_, around_, trips_);
    if (const auto* serial = s.as<For>()) {
      around_.insert(around_.begin(), s);
      trips_ *= static_cast<double>(as_int(serial->extent).value_or(kUsualTrips));
    }
    if (s.as<While>()) trips_ *= kUsualTrips;
    if (const auto* role = s.as<WarpRole>()) role_ = role->threads, around_.clear();
    visit_children(s);
    std::tie(role_, around_, trips_) = outer;
  }

 private:
  const GpuEnv& env_;
  Uniformity uniformity_;
  bool has_wishes_ = false;
  ThreadRange role_;
  std::vector<Stmt> around_;
  double trips_ = 1;
};

/// Whether the threads that hold an element are all that the loop has do the same.
bool keeps_replicas_alike(const FragmentLayout& loop, const FragmentLayout& fragment) {
  const auto replicas = [](const FragmentLayout& layout) {
    int64_t count = 1;
    for (const Digit& digit : layout.thread_digits())
      count *= digit.replicates() ? digit.extent : 1;
    return count;
  };
  return replicas(loop) == replicas(fragment);
}

}  // namespace

bool LoopUses::spans(const Use& use) const {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1 && std::ranges::count(use.source, axis) == 0) return false;
  }
  return true;
}

std::optional<FragmentLayout> LoopUses::needs(const Use& use, const FragmentLayout& layout,
                                              const Facts& facts) const {
  if (use.is_plain) return layout.project(use.fragment.static_shape(), use.source);
  std::optional<FragmentLayout> needed;
  for (const std::vector<Expr>& place : use.places) {
    const auto image = image_of(layout, op->vars, place, use.fragment.static_shape(), facts);
    if (!image || (needed && !needed->same_owners(*image))) return std::nullopt;
    needed = image;
  }
  return needed && use.written && !keeps_replicas_alike(layout, *needed) ? std::nullopt : needed;
}

std::optional<FragmentLayout> LoopUses::follows(const Use& use, const FragmentLayout& fragment,
                                                const Facts& facts) const {
  if (use.reduction || (use.is_plain ? !spans(use) : use.places.empty())) return std::nullopt;
  std::vector<int> inverse(shape.size(), -1);
  for (int axis = 0; axis < std::ssize(use.source); ++axis) {
    if (use.source[axis] >= 0) inverse[use.source[axis]] = axis;
  }
  const auto layout = use.is_plain ? fragment.project(shape, inverse)
                                   : preimage_of(fragment, op->vars, use.places.front(), shape);
  const auto needed = layout ? needs(use, *layout, facts) : std::nullopt;
  return needed && needed->same_owners(fragment) ? layout : std::nullopt;
}

std::vector<LoopUses> survey_loops(const Stmt& body, const GpuEnv& env) {
  Surveyor surveyor(body, env);
  surveyor.visit(body);
  return std::move(surveyor.loops);
}

Stmt expose_indices(const Stmt& body) {
  return rewrite<Parallel>(body, [](const Parallel&, const Stmt& s) {
    Substitution names;
    for_each<Let>(s, [&](const Let& let) {
      if (!is_index_type(let.value.type()) || reads_memory(let.value)) return;
      if (const Expr value = substitute(let.value, names); is_short(value)) names[let.var] = value;
    });
    if (names.empty()) return s;
    const auto exposed = [&](auto access) {
      for (Expr& index : access.indices)
        index = access.buffer.in(Scope::Fragment) ? substitute(index, names) : index;
      return access;
    };
    const Stmt loads = rewrite_exprs(s, [&](const Expr& e) {
      const auto* op = e.as<Load>();
      return op && op->buffer.in(Scope::Fragment) ? load(op->buffer, exposed(*op).indices) : e;
    });
    return rewrite<Store>(
        loads, [&](const Store& op, const Stmt& at) { return Stmt(at.loc(), exposed(op)); });
  });
}

std::vector<int64_t> shape_of(const Parallel& loop) {
  std::vector<int64_t> shape;
  shape.reserve(loop.extents.size());
  for (const Expr& extent : loop.extents) shape.push_back(as_int(extent).value());
  return shape;
}

}  // namespace tw
