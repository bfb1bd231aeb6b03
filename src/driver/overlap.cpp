#include "driver/overlap.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/uniformity.h"
#include "check/races.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"

namespace tw {
namespace {

constexpr int64_t kTries = 1 << 12;

class Judge {
 public:
  Judge(const Function& function, Buffer written, Buffer other)
      : facts_(function, {}),
        body_(lower_elementwise(function.body, facts_, [](const Copy&) { return false; })),
        names_(body_),
        written_(std::move(written)),
        other_(std::move(other)) {
    for_each<Allocate>(body_, [&](const Allocate& op) {
      if (op.over) under_[op.buffer] = storage_of(op.over);
    });
  }

  tw_sharing verdict() {
    tw_sharing worst = TW_SHARE_ANY;
    for_each<Kernel>(body_, [&](const Kernel& kernel) {
      const std::vector<Site> sites = sites_of(kernel);
      const auto judge = [&](const Rivals& rivals, const auto& belongs) {
        std::vector<Site> own;
        std::ranges::copy_if(sites, std::back_inserter(own), belongs);
        worst = std::max(worst, among(rivals, std::move(own)));
      };
      judge({kernel.blocks, true}, [](const Site&) { return true; });
      for_each<Parallel>(kernel.body, [&](const Parallel& loop) {
        judge({loop.vars, false}, [&](const Site& site) { return site.parallel == &loop; });
      });
      for_each<For>(kernel.body, [&](const For& loop) {
        if (loop.loop_kind != LoopKind::Vectorized) return;
        judge({{loop.var}, false}, [&](const Site& site) {
          return std::ranges::any_of(
              site.loops, [&](const Site::Loop& around) { return around.var.same_as(loop.var); });
        });
      });
      if (Uniformity(kernel.body, {kernel.thread}).per_thread_parts(kernel.body).empty()) return;
      judge({{kernel.thread}, false}, [](const Site& site) { return site.parallel == nullptr; });
    });
    return worst;
  }

 private:
  Buffer storage_of(const Buffer& tensor) const {
    return under_.contains(tensor) ? under_.at(tensor) : tensor;
  }

  tw_sharing among(const Rivals& rivals, std::vector<Site> sites) {
    const auto is_other = [&](const Site& site) { return storage_of(site.buffer) == other_; };
    const auto is_write = [&](const Site& site) {
      return storage_of(site.buffer) == written_ && site.use != Site::Use::Read;
    };
    std::erase_if(sites, [&](const Site& site) { return !is_other(site) && !is_write(site); });
    const auto is_alone = [&](const Var& var) { return facts_.range(var).max == 0; };
    if (std::ranges::all_of(rivals.vars, is_alone) || std::ranges::none_of(sites, is_other) ||
        std::ranges::none_of(sites, is_write))
      return TW_SHARE_ANY;
    const auto is_view = [&](const Site& site) { return under_.contains(site.buffer); };
    if (written_.rank() != other_.rank() || std::ranges::any_of(sites, is_view))
      return TW_SHARE_NONE;

    // Where data picks the elements nothing is proved, but the writes do not race with each other.
    // Atomic updates may well meet.
    const bool mirrors_writes = std::ranges::all_of(sites, [&](const Site& use) {
      return std::ranges::any_of(sites, [&](const Site& write) {
        return is_write(write) && write.use == Site::Use::Write &&
               equal(spelt_out(use), spelt_out(write));
      });
    });
    for (Site& site : sites) site.buffer = written_;
    Verdict apart;
    check_races(sites, rivals, facts_, names_, kTries, apart);
    const bool is_safe =
        apart.kind == Verdict::Kind::Proved || (mirrors_writes && !apart.refuted());
    return is_safe ? TW_SHARE_IN_PLACE : TW_SHARE_NONE;
  }

  /// A site's indices without names, and with the same variables for Parallel loops of one shape.
  std::vector<Expr> spelt_out(const Site& site) {
    Substitution common;
    for (size_t axis = 0; site.parallel && axis < site.parallel->vars.size(); ++axis)
      common[site.parallel->vars[axis]] =
          axes_[axis].try_emplace(site.parallel->extents[axis], "i").first->second;
    int names_left = 64;
    const std::function<Expr(const Expr&)> unnamed = [&](const Expr& e) {
      const Expr value = names_.definition(e);
      const auto is_variable = [](const Expr& part) {
        return part.as<Load>() && !part.as<Load>()->buffer.in(Scope::Global);
      };
      return value && !any_expr(value, is_variable) && --names_left > 0
                 ? rewrite_exprs(value, unnamed)
                 : e;
    };
    std::vector<Expr> indices = site.indices;
    for (Expr& index : indices) index = substitute(rewrite_exprs(index, unnamed), common);
    return indices;
  }

  Facts facts_;
  Stmt body_;
  Evaluator names_;
  Buffer written_, other_;
  BufferMap under_;
  std::map<size_t, std::map<Expr, Var, StructuralLess>> axes_;
};

}  // namespace

tw_sharing safe_sharing(const Function& function, const Buffer& written, const Buffer& other) {
  return Judge(function, written, other).verdict();
}

}  // namespace tw
