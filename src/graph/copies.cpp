#include <algorithm>

#include "graph/plan.h"

namespace tilewright::graph {
namespace {

class CopyElider {
 public:
  explicit CopyElider(Plan& plan) : plan_(plan) {
    for (int i = 0; i < std::ssize(plan.steps); ++i) {
      for (const BufferId buffer : plan.steps[i].reads()) readers_[buffer].insert(i);
      for (const BufferId buffer : plan.steps[i].writes()) writers_[buffer].insert(i);
    }
  }

  void visit(int step) {
    if (plan_.steps[step].operation != nullptr) return;
    std::vector<Store>& stores = plan_.steps[step].nest.stores;
    for (size_t i = stores.size(); i-- > 0;) {
      const BufferId to = stores[i].buffer;
      const std::optional<BufferId> from = copied_by(stores[i], plan_.steps[step].nest);
      if (!from || (*from != to && !can_move(*from, to, step))) continue;
      stores.erase(stores.begin() + static_cast<ptrdiff_t>(i));
      writers_[to].erase(step);
      if (*from != to) move(*from, to);
    }
  }

 private:
  /// The buffer of which a store copies every element to the same place.
  std::optional<BufferId> copied_by(const Store& store, const Nest& nest) const {
    if (store.mode != Store::Write || store.condition != number(tw::DType::Bool, 1)) return {};
    const Term load = store.value.is(Kind::Cast) ? store.value[0] : store.value;
    if (!load.is(Kind::Load) || load[0] != store.offset || !Affine::of(store.offset)) return {};
    const Storage &from = plan_.buffers[load->number], &to = plan_.buffers[store.buffer];
    const bool is_whole = from.dtype == to.dtype && from.span() == to.span() &&
                          from.elements() == nest.points() && to.elements() == nest.points();
    return is_whole ? std::optional(static_cast<BufferId>(load->number)) : std::nullopt;
  }

  bool can_move(BufferId from, BufferId to, int copy) {
    if (plan_.buffers[from].owner != Storage::Temporary) return false;
    if (*writers_[to].rbegin() > copy && *readers_[from].rbegin() > copy) return false;
    const int birth = *writers_[from].begin();
    const auto is_in_the_way = [&](int step) {
      return step >= birth && step <= copy && (step != birth || !works_in_place(birth, from, to));
    };
    return std::ranges::none_of(readers_[to], is_in_the_way) && *writers_[to].begin() == copy;
  }

  /// Whether a step loads each element of `old` only where it stores that of `fresh`.
  bool works_in_place(int number, BufferId fresh, BufferId old) const {
    const Step& step = plan_.steps[number];
    if (step.operation != nullptr) return false;
    const Term offset = std::ranges::find(step.nest.stores, fresh, &Store::buffer)->offset;
    if (offset->axes > kKeptAxes) return false;  // A later sweep might load it again.
    return std::ranges::all_of(step.nest.loads(), [&](const Term& load) {
      return load->number != old || load[0] == offset;
    });
  }

  void move(BufferId from, BufferId to) {
    Rewriter rename([&](const Term& term) {
      const bool is_its = term.is(Kind::Load) && term->number == from;
      return is_its ? Term(Kind::Load, term->dtype, to, term->operands) : term;
    });
    for (auto* users : {&readers_, &writers_}) {
      for (const int number : (*users)[from]) {
        Step& step = plan_.steps[number];
        step.nest.rewrite(rename);
        const auto point = [&](auto& all) {
          for (auto& use : all) use.buffer = use.buffer == from ? to : use.buffer;
        };
        point(step.nest.stores), point(step.operands), point(step.results);
      }
      (*users)[to].merge((*users)[from]);
    }
  }

  Plan& plan_;
  std::map<BufferId, std::set<int>> readers_, writers_;
};

}  // namespace

void elide_copies(Plan& plan) {
  CopyElider elider(plan);
  for (int step = static_cast<int>(plan.steps.size()); step-- > 0;) elider.visit(step);
  std::erase_if(plan.steps,
                [](const Step& step) { return step.nest.stores.empty() && step.results.empty(); });
}

}  // namespace tilewright::graph
