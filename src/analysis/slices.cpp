#include "analysis/slices.h"

#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

class Slicer {
 public:
  explicit Slicer(const std::function<bool(const Stmt&)>& wanted) : wanted_(wanted) {}

  std::set<Buffer> variables;

  Stmt slice(const Stmt& body) const {
    std::vector<Stmt> kept;
    for (const Stmt& s : statements(body)) {
      if (s.as<Let>() || s.as<Jump>() || is_needed(s)) {
        kept.push_back(s);
      } else if (const auto* branch = s.as<If>(); branch && (holds_needed(s) || jumps_out(s))) {
        kept.emplace_back(
            s.loc(), If{branch->condition, slice(branch->then_body), slice(branch->else_body)});
      } else if (const auto* loop = s.as<For>(); loop && holds_needed(s)) {
        kept.emplace_back(s.loc(),
                          For{loop->var, loop->extent, slice(loop->body), loop->loop_kind});
      } else if (const auto* repeat = s.as<While>(); repeat && holds_needed(s)) {
        kept.emplace_back(s.loc(), While{repeat->condition, slice(repeat->body)});
      }
    }
    return block(kept);
  }

 private:
  bool is_needed(const Stmt& s) const {
    if (const auto* op = s.as<Allocate>()) return variables.contains(op->buffer);
    return wanted_(s) || (s.as<Store>() && variables.contains(s.as<Store>()->buffer));
  }

  bool holds_needed(const Stmt& s) const {
    return any_stmt(s, [&](const Stmt& part) { return is_needed(part); });
  }

  const std::function<bool(const Stmt&)>& wanted_;
};

}  // namespace

ForwardSlice::ForwardSlice(const Stmt& root, std::function<bool(const Expr&)> is_source)
    : is_source_(std::move(is_source)) {
  for (size_t known = SIZE_MAX; std::exchange(known, sources_.size()) != sources_.size();)
    spread(root, {}, nullptr);
}

Expr ForwardSlice::source_of(const Expr& e) const {
  Expr source;
  any_expr(e, [&](const Expr& part) {
    const auto found = sources_.find(part.as<Load>() ? part.as<Load>()->buffer.id() : part.id());
    if (!source)
      source = is_source_(part) ? part : found != sources_.end() ? found->second : Expr();
    return bool(source);
  });
  return source;
}

bool ForwardSlice::reaches(const std::vector<Expr>& any) const {
  return std::ranges::any_of(any, [&](const Expr& e) { return reaches(e); });
}

void ForwardSlice::mark(const void* id, const Expr& source) {
  if (source) sources_.try_emplace(id, source);
}

/// `control` is a source that decides whether `s` runs, and `loop` is the innermost around it.
void ForwardSlice::spread(const Stmt& s, Expr control, const void* loop) {
  const auto depend_on = [&](const Expr& e) { control = control ? control : source_of(e); };
  const auto repeat = [&](const Expr& count, const Stmt& body) {
    depend_on(count);
    spread(body, control || !sources_.contains(s.id()) ? control : sources_.at(s.id()), s.id());
  };
  if (const auto* all = s.as<Block>()) {
    for (const Stmt& part : all->stmts) spread(part, control, loop);
  } else if (const auto* let = s.as<Let>()) {
    mark(let->var.id(), source_of(let->value));
  } else if (const auto* branch = s.as<If>()) {
    depend_on(branch->condition);
    spread(branch->then_body, control, loop);
    spread(branch->else_body, control, loop);
  } else if (const auto* counted = s.as<For>()) {
    repeat(counted->extent, counted->body);
  } else if (const auto* tested = s.as<While>()) {
    repeat(tested->condition, tested->body);
  } else if (s.as<Jump>()) {
    mark(loop, control);
  } else if (const auto* store = s.as<Store>(); store && is_variable(store->buffer)) {
    depend_on(store->value);
    for (const Expr& index : store->indices) depend_on(index);
    mark(store->buffer.id(), control);
  } else if (s) {
    for_each<Let>(s, [&](const Let& op) { mark(op.var.id(), source_of(op.value)); });
    for (const Buffer& buffer : effects_of(s).writes) {
      if (is_variable(buffer))
        mark(buffer.id(), load(buffer, std::vector<Expr>(buffer.rank(), i32(0))));
    }
  }
}

Stmt backward_slice(const Stmt& body, const std::function<bool(const Stmt&)>& wanted,
                    const Facts& facts) {
  Slicer slicer(wanted);
  while (true) {
    Stmt result = slicer.slice(body);
    const size_t known = slicer.variables.size();
    for (const Buffer& buffer : effects_of(simplify(result, facts)).reads) {
      if (is_variable(buffer)) slicer.variables.insert(buffer);
    }
    if (slicer.variables.size() == known) return result;
  }
}

}  // namespace tw
