#include <algorithm>

#include "graph/plan.h"

namespace tilewright::graph {
namespace {

/// Beyond these a kernel would spill registers, or take long to compile.
bool is_moderate(const Nest& nest, bool is_epilogue) {
  constexpr size_t kMostTerms = 800, kMostFolds = 8;
  const size_t most_accesses = is_epilogue ? 12 : 48;
  return terms_in(nest.terms()).size() <= (is_epilogue ? kMostTerms / 4 : kMostTerms) &&
         terms_in(nest.terms(), Kind::Fold).size() <= kMostFolds &&
         nest.loads().size() + nest.stores.size() <= most_accesses;
}

class Fuser {
 public:
  Fuser(Plan& plan, const Sizes& sizes) : plan_(plan), steps_(plan.steps), sizes_(sizes) {}

  /// Small steps that need only the inputs come first, where they are in no fusion's way.
  void lead_with_small_steps() {
    std::set<BufferId> late;
    std::vector<Step> first, rest;
    for (Step& step : steps_) {
      const bool leads = is_small(step) && !meet(step.reads(), late);
      if (!leads) late.merge(step.writes());
      (leads ? first : rest).push_back(std::move(step));
    }
    std::ranges::move(rest, std::back_inserter(first));
    steps_ = std::move(first);
  }

  /// A step can move up as far as the last that it depends on. It joins that, or else one of the
  /// few since with which it shares a load, or at least a launch.
  void raise() {
    constexpr int kFurthestSibling = 12;
    std::map<BufferId, int> writers;
    for (const Step& step : std::exchange(steps_, {})) {
      const int end = static_cast<int>(steps_.size());
      int latest = -1, home = end;
      for (const BufferId buffer : step.reads()) {
        if (writers.contains(buffer)) latest = std::max(latest, writers[buffer]);
      }
      const auto tries = [&](int host) {
        if (const auto both = fused(steps_[host], step)) steps_[home = host] = *both;
        return home != end;
      };
      if (latest < 0 || !tries(latest)) {
        for (int i = end - 1; i > std::max(latest, end - kFurthestSibling) && !tries(i);) --i;
      }
      if (home == end) steps_.push_back(step);
      for (const BufferId buffer : step.writes()) writers[buffer] = home;
    }
  }

  /// And down to the first that depends on it.
  void sink() {
    std::map<BufferId, size_t> first_users;
    for (size_t i = steps_.size(); i-- > 0;) {
      size_t home = steps_.size();
      for (const BufferId buffer : steps_[i].writes()) {
        if (first_users.contains(buffer)) home = std::min(home, first_users[buffer]);
      }
      const bool can_move = home < steps_.size() && steps_[i].operation == nullptr;
      const auto both = can_move ? fused(steps_[i], steps_[home]) : std::nullopt;
      if (!both) home = i;
      for (const std::set<BufferId>& used : {steps_[i].reads(), steps_[i].writes()}) {
        for (const BufferId buffer : used) {
          size_t& first = first_users.try_emplace(buffer, home).first->second;
          first = std::min(first, home);
        }
      }
      if (both) steps_[home] = *both, steps_[i] = {};
    }
  }

 private:
  static bool meet(const std::set<BufferId>& some, const std::set<BufferId>& others) {
    return std::ranges::any_of(some, [&](BufferId buffer) { return others.contains(buffer); });
  }

  /// Its launch takes longer than its work.
  bool is_small(const Step& step) const {
    constexpr int64_t kMostPoints = 1 << 13;
    return step.operation == nullptr && !step.stands_alone &&
           evaluate(step.nest.points(), sizes_) <= kMostPoints;
  }

  std::optional<Step> fused(const Step& first, const Step& second) const {
    if (first.stands_alone || second.stands_alone || second.operation != nullptr) return {};
    const std::set<BufferId> written = first.writes(), read = second.reads();
    for (const BufferId buffer : read) {
      if (plan_.buffers[buffer].is_fence && written.contains(buffer)) return {};
    }
    const bool is_epilogue = first.operation != nullptr;
    std::optional<Nest> nest = joined(first.nest, second.nest, is_epilogue, sizes_);
    if (!nest && is_small(first) && !meet(read, written) &&
        first.nest.axes() == second.nest.axes()) {
      nest = first.nest;
      nest->stores.insert(nest->stores.end(), second.nest.stores.begin(), second.nest.stores.end());
    }
    if (!nest || !is_moderate(*nest, is_epilogue)) return {};
    // A product stores its tiles as they are.
    if (is_epilogue && nest->stores.back().offset != nest->stores.front().offset) return {};
    Step both = first;
    both.nest = *nest;
    for (const std::string& label : second.labels) {
      if (std::ranges::count(both.labels, label) == 0) both.labels.push_back(label);
    }
    return both;
  }

  const Plan& plan_;
  std::vector<Step>& steps_;
  const Sizes& sizes_;
};

void drop_dead_stores(Plan& plan) {
  std::set<BufferId> loaded;
  const auto is_dead = [&](const Store& store) {
    return store.mode != Store::Fail && plan.buffers[store.buffer].owner == Storage::Temporary &&
           !loaded.contains(store.buffer);
  };
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    std::erase_if(step->nest.stores, is_dead);
    if (!step->nest.stores.empty() || !step->results.empty()) loaded.merge(step->reads());
  }
  std::erase_if(plan.steps,
                [](const Step& step) { return step.nest.stores.empty() && step.results.empty(); });
}

}  // namespace

void fuse(Plan& plan, const Sizes& sizes) {
  Fuser fuser(plan, sizes);
  fuser.lead_with_small_steps();
  fuser.raise();
  drop_dead_stores(plan);
  fuser.sink();
  drop_dead_stores(plan);
}

}  // namespace tilewright::graph
