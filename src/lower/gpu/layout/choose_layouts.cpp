#include "lower/gpu/layout/choose_layouts.h"

#include <algorithm>
#include <cmath>

#include "analysis/contiguity.h"
#include "analysis/roles.h"
#include "lower/gpu/layout/coalescing.h"
#include "lower/gpu/layout/plan_gemms.h"
#include "lower/gpu/normalize.h"
#include "support/integer.h"

namespace tw {
namespace {

/// A thread may hold this many slots of a fragment, though its share is smaller.
constexpr int64_t kMostSlotsBeyondShare = 128, kMostPartialResults = 64;
constexpr int64_t kLongestRun = 16;
/// So many loops may choose before all others, of so many that are tried each time.
constexpr size_t kMostSeeds = 3, kMostTried = 6;

/// Costs, in simple instructions of one thread.
constexpr double kBarrier = 32, kAccess = 4, kScatteredAccess = 16, kShuffle = 3;
constexpr int64_t kRegisters = 200;

FragmentLayout without_replicas(const FragmentLayout& layout) {
  std::vector<Digit> thread = layout.thread_digits();
  std::erase_if(thread, [](const Digit& digit) { return digit.replicates(); });
  return {layout.shape(), thread, layout.slot_digits()};
}

bool is_affordable(const FragmentLayout& needed) {
  const int64_t share = ceil_div(product(needed.shape()), needed.threads());
  return needed.slots() <= std::max(kMostSlotsBeyondShare, share);
}

int64_t rank_of(const LoopUses& loop) {
  return std::ranges::count_if(loop.shape, [](int64_t extent) { return extent != 1; });
}

/// Passes layouts on from loop to fragment to loop.
class Propagation {
 public:
  Propagation(const Stmt& body, const std::vector<LoopUses>& loops, const GpuEnv& env)
      : loops_(loops), env_(env), chosen_(loops.size()) {
    for (const auto& [role, effects] : effects_by_role(body, env.role)) {
      for (const Buffer& buffer : effects.touched()) layouts_.holders[buffer] = role;
    }
    for_each<Allocate>(body, [&](const Allocate& op) {
      if (op.buffer.in(Scope::Fragment)) fragments_.push_back(op.buffer);
      if (op.buffer->fragment && layouts_.holders.contains(op.buffer))
        offer(op.buffer, checked(*op.buffer->fragment, threads_of(op.buffer)));
    });
    for (const Buffer& fragment : fragments_indexed_serially(body))
      offer(fragment, FragmentLayout::replicated(fragment.static_shape(), threads_of(fragment)));
    for_each<Gemm>(body, [&](const Gemm& gemm) {
      for (const auto& [operand, layout] : demands_of(gemm)) offer((gemm.*operand).buffer, layout);
    });
    for (size_t i = 0; i < loops.size(); ++i) {
      if (const auto& wish = loops[i].op->layout) settle(i, checked(*wish, loops[i].role.count));
    }
  }

  bool is_settled(size_t loop) const { return chosen_[loop].has_value(); }

  void choose(size_t loop, const FragmentLayout& layout) {
    settle(loop, loops_[loop].forbids_replicas ? without_replicas(layout) : layout);
  }

  /// The layout that a loop would take from a fragment that has one: from one it writes, if it can.
  std::optional<FragmentLayout> inherited(size_t loop) const {
    for (const Use& use : loops_[loop].uses) {
      const auto known = layouts_.fragments.find(use.fragment);
      if (known == layouts_.fragments.end()) continue;
      if (auto layout = loops_[loop].follows(use, known->second, env_.facts)) return layout;
    }
    return std::nullopt;
  }

  Layouts finish() && {
    std::vector<size_t> left;
    for (size_t loop = 0; loop < loops_.size(); ++loop) {
      if (!is_settled(loop) && !settle_by_runs(loop)) left.push_back(loop);
    }
    std::ranges::stable_sort(left, std::greater(),
                             [&](size_t i) { return product(loops_[i].shape); });
    while (!left.empty()) settle_next(left);
    for (const Buffer& fragment : fragments_) {
      offer(fragment, FragmentLayout::coalesced(fragment.static_shape(), threads_of(fragment),
                                                fragment.rank() - 1, 1));
    }
    for (size_t i = 0; i < loops_.size(); ++i) {
      // In memory, all replicas would read what the first of them writes.
      const std::set<Buffer> read = effects_of(loops_[i].op->body).reads;
      const auto writes_memory = [&](const Use& use) {
        const FragmentLayout& held = layouts_.fragments.at(use.fragment);
        return use.written && read.contains(use.fragment) &&
               service_for(loops_[i], *chosen_[i], use, held, env_.facts).kind == Service::InMemory;
      };
      const bool is_single =
          chosen_[i]->is_replicated() && std::ranges::any_of(loops_[i].uses, writes_memory);
      layouts_.loops.push_back(is_single ? without_replicas(*chosen_[i]) : *chosen_[i]);
    }
    return std::move(layouts_);
  }

 private:
  int threads_of(const Buffer& fragment) { return std::max(layouts_.holders[fragment].count, 1); }

  void offer(const Buffer& fragment, const FragmentLayout& layout) {
    layouts_.fragments.try_emplace(fragment, layout);
  }

  FragmentLayout checked(const FragmentLayout& wish, int threads) const {
    if (wish.threads() <= threads) return wish;
    throw CompileError(env_.loc, "a layout is for ", wish.threads(), " threads, but only ", threads,
                       " work with it");
  }

  void settle(size_t loop, const FragmentLayout& layout) {
    chosen_[loop] = layout;
    for (const Use& use : loops_[loop].uses) {
      if (layouts_.fragments.contains(use.fragment)) continue;
      const auto needed = loops_[loop].needs(use, layout, env_.facts);
      if (needed && (!use.needs_whole_axis() || is_affordable(*needed)))
        offer(use.fragment, *needed);
    }
  }

  /// A loop whose iterations each walk a short run of a fragment goes first, since larger loops
  /// might cut the runs up.
  bool settle_by_runs(size_t index) {
    const LoopUses& loop = loops_[index];
    const auto walks_a_run = [&](const Use& use) {
      return use.is_plain && !use.reduction && loop.spans(use) && use.needs_whole_axis() &&
             use.source.back() < 0 && !layouts_.fragments.contains(use.fragment) &&
             use.fragment.storage_size() <= kLongestRun * product(loop.shape);
    };
    if (std::ranges::none_of(loop.uses, walks_a_run) || inherited(index)) return false;
    choose(index, FragmentLayout::coalesced(loop.shape, loop.role.count,
                                            static_cast<int>(loop.shape.size()) - 1, 1));
    return true;
  }

  /// Decides one more loop: among the largest, one that has something to follow.
  void settle_next(std::vector<size_t>& left) {
    const LoopUses& largest = loops_[left.front()];
    for (auto next = left.begin(); next != left.end(); ++next) {
      // A loop of lower rank waits, since the larger loop may want its fragments replicated.
      if (rank_of(loops_[*next]) < rank_of(largest)) continue;
      if (const auto layout = inherited(*next))
        return choose(*next, *layout), void(left.erase(next));
    }
    // One that uses a tensor knows best what layout is good.
    auto seed = std::ranges::find_if(left, [&](size_t i) {
      return loops_[i].shape == largest.shape &&
             std::ranges::any_of(effects_of(loops_[i].op->body).touched(),
                                 [](const Buffer& b) { return b.in(Scope::Global); });
    });
    if (seed == left.end()) seed = left.begin();
    // A run of more than one vector would have each store fill only parts of its sectors.
    int64_t longest = kVectorBytes;
    for (const size_t i : left) {
      if (product(loops_[i].shape) != product(largest.shape) || loops_[i].uses.empty()) continue;
      for (const Buffer& b : effects_of(loops_[i].op->body).writes) {
        if (b.in(Scope::Global))
          longest = std::min<int64_t>(longest, kVectorBytes / bytes(b->dtype));
      }
    }
    choose(*seed, layout_for_memory(*loops_[*seed].op, env_.within(loops_[*seed].role), longest));
    left.erase(seed);
  }

  const std::vector<LoopUses>& loops_;
  const GpuEnv& env_;
  std::vector<Buffer> fragments_;
  Layouts layouts_;
  std::vector<std::optional<FragmentLayout>> chosen_;
};

/// What a choice of layouts costs, and the loops that pay for conversions, the dearest first.
struct Bill {
  double total = 0;
  std::vector<size_t> troubled;
};

double cost_of_iterations(const LoopUses& loop, const FragmentLayout& layout) {
  double each = 0;
  for (const Access& access : accesses_in(loop.op->body)) {
    if (access.buffer->scope > Scope::Shared) {
      each += 1;
      continue;
    }
    const Coalescing fit = coalescing_of(*loop.op, layout, access);
    const int64_t width = std::min<int64_t>(fit.run, kVectorBytes / bytes(access.buffer->dtype));
    const bool scatters = access.buffer.in(Scope::Global) && !fit.fills_sectors;
    each += (scatters ? kScatteredAccess : kAccess) / static_cast<double>(width);
  }
  return each * static_cast<double>(layout.slots());
}

/// How often an iteration gets at a buffer, in all the turns of its own loops.
double accesses_to(const Buffer& buffer, const Stmt& body) {
  double count = 0;
  for (const Stmt& s : statements(body)) {
    const auto* loop = s.as<For>();
    count += loop
                 ? static_cast<double>(as_int(loop->extent).value_or(kUsualTrips)) *
                       accesses_to(buffer, loop->body)
                 : static_cast<double>(std::ranges::count(accesses_in(s), buffer, &Access::buffer));
  }
  return count;
}

double cost_of_reducing(const Use& use, const FragmentLayout& layout,
                        const FragmentLayout& result) {
  double parts = 1;
  for (const Digit& digit : layout.thread_digits()) {
    if (!digit.replicates() && std::ranges::count(use.source, digit.axis) == 0)
      parts *= static_cast<double>(digit.extent);
  }
  return static_cast<double>(result.slots()) * std::log2(parts) * kShuffle +
         (parts > 32 ? kBarrier : 0);
}

Bill bill_for(const Layouts& layouts, const std::vector<LoopUses>& loops, const Facts& facts) {
  Bill bill;
  std::vector<double> conversions(loops.size());
  for (size_t i = 0; i < loops.size(); ++i) {
    const LoopUses& loop = loops[i];
    const FragmentLayout& layout = layouts.loops[i];
    double work = cost_of_iterations(loop, layout);
    int64_t registers = 0;
    for (const Use& use : loop.uses) {
      const FragmentLayout& held = layouts.fragments.at(use.fragment);
      registers += held.slots();
      const Service service = service_for(loop, layout, use, held, facts);
      if (service.kind == Service::Reduced) work += cost_of_reducing(use, layout, *service.layout);
      if (service.kind == Service::Reduced || service.kind == Service::InPlace) continue;
      const double visits =
          service.kind == Service::InMemory ? accesses_to(use.fragment, loop.op->body) : 1;
      conversions[i] += loop.trips * (use.written ? 2 : 1) *
                        (2 * kBarrier + kAccess * static_cast<double>(held.slots()) +
                         kAccess * static_cast<double>(layout.slots()) * visits);
    }
    work += 2 * kAccess * static_cast<double>(std::max<int64_t>(registers - kRegisters, 0));
    bill.total += loop.trips * work + conversions[i];
    if (conversions[i] > 0) bill.troubled.push_back(i);
  }
  std::ranges::stable_sort(bill.troubled, std::greater(), [&](size_t i) { return conversions[i]; });
  return bill;
}

std::vector<FragmentLayout> candidates_for(const LoopUses& loop) {
  std::vector<FragmentLayout> all;
  for (int axis = static_cast<int>(loop.shape.size()); axis-- > 0;) {
    for (int64_t run = all.empty() ? 8 : 1; run > 0 && loop.shape[axis] > 1; run /= 2) {
      const auto layout = FragmentLayout::coalesced(loop.shape, loop.role.count, axis, run);
      if (std::ranges::count(all, layout) == 0) all.push_back(layout);
    }
  }
  return all;
}

}  // namespace

std::vector<std::pair<Region Gemm::*, FragmentLayout>> demands_of(const Gemm& gemm) {
  std::vector result{std::pair(&Gemm::c, tiling_of(gemm).accumulator())};
  if (gemm.a.buffer.in(Scope::Fragment)) {
    result.emplace_back(&Gemm::a, tiling_of(gemm).operand_a(gemm.depth_of_a(), gemm.a.buffer->dtype,
                                                            gemm.transpose_a));
  }
  if (gemm.is_sparse())
    result.emplace_back(&Gemm::metadata, tiling_of(gemm).metadata(gemm.k(), gemm.a.buffer->dtype));
  return result;
}

Service service_for(const LoopUses& loop, const FragmentLayout& layout, const Use& use,
                    const FragmentLayout& fragment, const Facts& facts) {
  const auto needed = loop.needs(use, layout, facts);
  if (!needed) return {Service::InMemory};
  if (use.reduction) {
    // If a thread cannot keep its partial results, the updates become atomic ones.
    const bool are_too_many = use.needs_whole_axis() && bytes(use.fragment->dtype) > 1 &&
                              needed->slots() > kMostPartialResults;
    return {are_too_many ? Service::InMemory : Service::Reduced, needed};
  }
  if (needed->same_owners(fragment)) return {Service::InPlace};
  return {use.needs_whole_axis() ? Service::InMemory : Service::Converted, needed};
}

Layouts choose_layouts(const Stmt& body, const std::vector<LoopUses>& loops, const GpuEnv& env) {
  Propagation seeded(body, loops, env);
  Layouts best = Propagation(seeded).finish();
  Bill least = bill_for(best, loops, env.facts);
  for (size_t seeds = 0; seeds < kMostSeeds; ++seeds) {
    std::vector<size_t> troubled = least.troubled;
    std::erase_if(troubled, [&](size_t loop) { return seeded.is_settled(loop); });
    troubled.resize(std::min(troubled.size(), kMostTried));
    std::optional<std::pair<size_t, FragmentLayout>> seed;
    for (const size_t loop : troubled) {
      std::vector<FragmentLayout> candidates = candidates_for(loops[loop]);
      for (const Use& use : loops[loop].uses) {
        if (auto layout = loops[loop].follows(use, best.fragments.at(use.fragment), env.facts))
          candidates.push_back(*layout);
      }
      for (const FragmentLayout& candidate : candidates) {
        Propagation trial = seeded;
        trial.choose(loop, candidate);
        Layouts layouts = std::move(trial).finish();
        const Bill bill = bill_for(layouts, loops, env.facts);
        if (bill.total >= least.total) continue;
        best = std::move(layouts), least = bill;
        seed.emplace(loop, candidate);
      }
    }
    if (!seed) break;
    seeded.choose(seed->first, seed->second);
  }
  return best;
}

}  // namespace tw
