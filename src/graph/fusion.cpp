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
  Fuser(const Plan& plan, const Sizes& sizes) : plan_(plan), sizes_(sizes) {}

  /// A step can move up as far as the last that it depends on. It joins that, or else one of the
  /// few since with which it shares a load.
  void add(const Step& step) {
    constexpr int kFurthestSibling = 12;
    const int end = static_cast<int>(steps.size());
    int latest = -1;
    for (const BufferId buffer : step.reads()) {
      if (writers_.contains(buffer)) latest = std::max(latest, writers_[buffer]);
    }
    int home = end;
    if (!step.stands_alone && step.operation == nullptr) {
      if (latest >= 0 && join(steps[latest], step)) home = latest;
      for (int i = end - 1; home == end && i > std::max(latest, end - kFurthestSibling); --i) {
        if (join(steps[i], step)) home = i;
      }
    }
    if (home == end) steps.push_back(step);
    for (const BufferId buffer : step.writes()) writers_[buffer] = home;
  }

  std::vector<Step> steps;

 private:
  bool join(Step& host, const Step& guest) const {
    if (host.stands_alone) return false;
    const std::set<BufferId> written = host.writes();
    for (const BufferId buffer : guest.reads()) {
      if (plan_.buffers[buffer].is_fence && written.contains(buffer)) return false;
    }
    const bool is_epilogue = host.operation != nullptr;
    const auto both = joined(host.nest, guest.nest, is_epilogue, sizes_);
    if (!both || !is_moderate(*both, is_epilogue)) return false;
    // A product stores its tiles as they are.
    if (is_epilogue && both->stores.back().offset != both->stores.front().offset) return false;
    host.nest = *both;
    for (const std::string& label : guest.labels) {
      if (std::ranges::count(host.labels, label) == 0) host.labels.push_back(label);
    }
    return true;
  }

  const Plan& plan_;
  const Sizes& sizes_;
  std::map<BufferId, int> writers_;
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
  for (const Step& step : plan.steps) fuser.add(step);
  plan.steps = std::move(fuser.steps);
  drop_dead_stores(plan);
}

}  // namespace tilewright::graph
