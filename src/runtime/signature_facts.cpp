/// The facts about a call that choose its variant.

#include <algorithm>

#include "analysis/contiguity.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "lower/overflow.h"
#include "runtime/comm/team.h"
#include "runtime/signature.h"
#include "support/settings.h"

namespace tw {
namespace {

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
      if (i != j && slots_[i].is_written && slots_[j].is_used) rivals_.emplace_back(i, j);
    }
  }
  facts_.push_back({Fact::Distinct});
  if (needs_team()) facts_.push_back({Fact::Mapped});
  if (const Expr fit = subscripts_fit(function); !is_int(fit, 1)) {
    facts_.push_back({Fact::Fitting});
    subscripts_fit_.emplace(fit, layout_);
  }
  for (int i = 0; i < std::ssize(slots_); ++i) {
    if (slots_[i].is_used) facts_.push_back({Fact::Aligned, i});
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
    if (may_be_one) facts_.push_back({Fact::One, i});
    if (factor > 1) facts_.push_back({Fact::Multiple, i, factor});
  }
  facts_.resize(std::min(facts_.size(), Facts().size()));
}

bool Signature::distinct(Frame frame) const {
  for (const auto& [written, other] : rivals_) {
    if (are_apart(slots_[written], slots_[other], frame)) continue;
    if (!forbids_overlap_) return false;
    throw std::invalid_argument(cat(about(slots_[written]), "is written, so it must not overlap '",
                                    slots_[other].name, "'"));
  }
  return true;
}

Signature::Facts Signature::facts(Frame frame) const {
  Facts result;
  for (size_t i = 0; i < facts_.size(); ++i) {
    const Fact& fact = facts_[i];
    if (fact.kind == Fact::Distinct) {
      result[i] = distinct(frame);
    } else if (fact.kind == Fact::Mapped) {
      result[i] = frame[layout_[world().is_mapped]] != 0;
    } else if (fact.kind == Fact::Fitting) {
      result[i] = subscripts_fit_.value()(frame) != 0;
    } else if (fact.kind == Fact::Aligned) {
      const int word = slots_[fact.index].word;
      result[i] = frame[word] % kVectorBytes == 0 && frame[word + 1] > 0;
    } else {
      const int64_t size = frame[sizes_[fact.index].word];
      result[i] = fact.kind == Fact::One ? size == 1 : size > 0 && size % fact.factor == 0;
    }
  }
  return result;
}

Signature::Facts Signature::usual_facts() const {
  const auto is_zero = [](const Formula& extent) { return is_int(extent.expr(), 0); };
  Facts result;
  for (size_t i = 0; i < facts_.size(); ++i) {
    const Fact& fact = facts_[i];
    const bool empty =
        fact.kind == Fact::Aligned && std::ranges::any_of(slots_[fact.index].shape, is_zero);
    const bool one = fact.kind == Fact::Multiple && facts_[i - 1].kind == Fact::One &&
                     facts_[i - 1].index == fact.index;
    result[i] = fact.kind == Fact::Mapped ? usually_mapped() : !empty && !one;
  }
  return result;
}

Assumptions Signature::assumptions(const Facts& facts) const {
  Assumptions result;
  for (size_t i = 0; i < facts_.size(); ++i) {
    const Fact& fact = facts_[i];
    if (fact.kind == Fact::Mapped) {
      result.is_mapped = facts[i];
    } else if (!facts[i]) {
      continue;
    } else if (fact.kind == Fact::Distinct) {
      result.distinct = true;
    } else if (fact.kind == Fact::Fitting) {
      result.subscripts_fit = subscripts_fit_.value().expr();
    } else if (fact.kind == Fact::Aligned) {
      result.aligned.push_back(std::get<Buffer>(slots_[fact.index].parameter));
    } else {
      result.sizes.push_back({sizes_[fact.index].var, fact.factor, fact.kind == Fact::One});
    }
  }
  return result;
}

}  // namespace tw
