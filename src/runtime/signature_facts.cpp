/// The facts about a call that choose its variant.

#include <algorithm>

#include "analysis/contiguity.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "lower/overflow.h"
#include "runtime/comm/team.h"
#include "runtime/core_call.h"
#include "runtime/signature.h"
#include "support/settings.h"

namespace tw {
namespace {

static_assert(kVectorBytes == TW_VECTOR_BYTES);

bool is_just(const Expr& e, const Var& var) {
  return e.same_as(var) || (e.as<Cast>() && is_just(e.as<Cast>()->value, var));
}

bool usually_mapped() {
  const comm::Team* team = comm::Team::current();
  return team != nullptr ? team->world().engine().is_mapped : Settings::read().maps_peers;
}

}  // namespace

void Signature::list_facts(const Function& function) {
  for (int i = 0; i < std::ssize(slots_); ++i) {
    for (int j = 0; j < std::ssize(slots_); ++j) {
      if (i != j && slots_[i].is_written && slots_[j].is_used) tables_->rivals.push_back({i, j});
    }
  }
  const auto add = [&](tw_fact_kind kind, int64_t subject = 0, int64_t factor = 1) {
    if (tables_->facts.size() < Facts().size()) tables_->facts.push_back({kind, subject, factor});
  };
  add(TW_DISTINCT);
  if (needs_team()) add(TW_MAPPED);
  subscripts_fit_ = subscripts_fit(function);
  if (!is_int(subscripts_fit_, 1))
    add(TW_HOLDS, tables_->pool.add_formula(subscripts_fit_, layout_));
  for (int i = 0; i < std::ssize(slots_); ++i) {
    if (slots_[i].is_used) add(TW_ALIGNED, i);
  }
  // Only sizes that decide where rows start and end count, so a new row count compiles nothing.
  for (int i = 0; i < std::ssize(sizes_); ++i) {
    const Var& var = sizes_[i].var;
    int64_t factor = 1;
    bool may_be_one = false;
    for (const Slot& slot : slots_) {
      if (!slot.is_used || std::get<Buffer>(slot.parameter)->unguarded) continue;
      const auto mentions = [&](const Formula& f) { return uses(f.expr(), var); };
      if (is_just(slot.strides.back().expr(), var)) {
        may_be_one = true;
      } else if (mentions(slot.shape.back()) || std::ranges::any_of(slot.strides, mentions)) {
        factor = std::max<int64_t>(factor, kVectorBytes / bytes(slot.dtype));
      }
    }
    if (may_be_one) add(TW_ONE, i);
    if (factor > 1) add(TW_MULTIPLE, i, factor);
  }
}

Signature::Facts Signature::facts(Frame frame) const {
  return call_core(named_call(), [&](tw_call* call) {
    Facts result;
    for (size_t i = 0; i < tables_->facts.size(); ++i)
      result[i] = tw_holds(call, &plan_, &plan_.facts[i], frame.data());
    return result;
  });
}

Signature::Facts Signature::usual_facts() const {
  const auto is_zero = [](const Formula& extent) { return is_int(extent.expr(), 0); };
  const std::vector<tw_fact>& facts = tables_->facts;
  Facts result;
  for (size_t i = 0; i < facts.size(); ++i) {
    const tw_fact& fact = facts[i];
    const bool empty =
        fact.kind == TW_ALIGNED && std::ranges::any_of(slots_[fact.subject].shape, is_zero);
    const bool one = fact.kind == TW_MULTIPLE && facts[i - 1].kind == TW_ONE &&
                     facts[i - 1].subject == fact.subject;
    result[i] = fact.kind == TW_MAPPED ? usually_mapped() : !empty && !one;
  }
  return result;
}

Assumptions Signature::assumptions(const Facts& facts) const {
  Assumptions result;
  for (size_t i = 0; i < tables_->facts.size(); ++i) {
    const tw_fact& fact = tables_->facts[i];
    if (fact.kind == TW_MAPPED) {
      result.is_mapped = facts[i];
    } else if (!facts[i]) {
      continue;
    } else if (fact.kind == TW_DISTINCT) {
      result.distinct = true;
    } else if (fact.kind == TW_HOLDS) {
      result.subscripts_fit = subscripts_fit_;
    } else if (fact.kind == TW_ALIGNED) {
      result.aligned.push_back(std::get<Buffer>(slots_[fact.subject].parameter));
    } else {
      result.sizes.push_back({sizes_[fact.subject].var, fact.factor, fact.kind == TW_ONE});
    }
  }
  return result;
}

}  // namespace tw
