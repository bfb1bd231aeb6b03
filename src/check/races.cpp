#include "check/races.h"

#include <algorithm>
#include <map>

#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"

namespace tw {
namespace {

using Terms = std::map<Expr, int64_t, StructuralLess>;

constexpr int64_t kLarge = 4099;

bool is_shaped_by(const Expr& value, const Var& block, const Rivals& blocks,
                  const Evaluator& names) {
  return depends_on(value, names, [&](const Expr& e) {
    const auto tile =
        e.as<Load>() ? blocks.shaped_by.find(e.as<Load>()->buffer) : blocks.shaped_by.end();
    return e.same_as(block) || (tile != blocks.shaped_by.end() && tile->second.contains(block));
  });
}

class Contest {
 public:
  Contest(const std::vector<Site>& sites, const Rivals& rivals, Facts& facts, Evaluator& evaluator)
      : sites_(sites), rivals_(rivals), facts_(facts), evaluator_(evaluator) {
    for (const Site& site : sites) {
      bool inside = false;
      for (const auto& [var, extent] : site.loops) {
        if (var.name().empty()) facts.define_index(var, extent);
        if (is_rival(var)) {
          inside = true;
        } else if (inside) {
          inner_.insert(var.id());
        }
      }
    }
  }

  bool provably_apart() const {
    std::set<Expr, StructuralLess> told;
    for (int axis = 0; axis < sites_.front().buffer.rank(); ++axis) add_digits(axis, told);
    return std::ranges::all_of(rivals_.vars, [&](const Var& var) {
      return facts_.range(var).max == 0 || is_told(var, told);
    });
  }

  void look_for_race(int64_t budget, Verdict& verdict) {
    evaluator_.guess = [this](const Expr& e) { return guess(e); };
    for (const bool writes : {true, false}) {
      for (const Site& site : sites_) {
        if (!site.certain || site.use == Site::Use::Unknown || names_thread(site) ||
            (site.use != Site::Use::Read) != writes || verdict.refuted())
          continue;
        for (const bool afar : {false, true}) {
          if (afar && (!rivals_.are_blocks || verdict.refuted())) break;
          search(site, counts_for(site, budget, afar), evaluator_,
                 [&] { return visit(site, verdict); });
        }
      }
    }
    evaluator_.guess = [](const Expr&) { return Evaluator::Number(); };
  }

 private:
  struct Visit {
    const Site* site;
    std::vector<int64_t> rival;
    Expr value;
  };

  bool is_rival(const Expr& e) const {
    return std::ranges::any_of(rivals_.vars, [&](const Var& var) { return e.same_as(var); });
  }

  /// Whether something may change within one rival's own work.
  bool is_restless(const Expr& e) const {
    const auto* element = e.as<Load>();
    return element ? element->buffer.in(Scope::Local) || element->buffer == sites_.front().buffer ||
                         (rivals_.are_blocks && !element->buffer.in(Scope::Global))
                   : inner_.contains(e.id()) || e.same_as(sites_.front().thread);
  }

  /// An index with the names in it that stand for arithmetic written out.
  Expr written_out(Expr index) const {
    for (int depth = 0; depth < 4; ++depth) {
      index = rewrite_exprs(index, [&](const Expr& e) {
        const Expr value = evaluator_.definition(e);

        return value && !reads_memory(value) ? value : e;
      });
    }
    return simplify(index, facts_);
  }

  /// Adds the terms whose values can be read off an axis's index, at whichever site.
  void add_digits(int axis, std::set<Expr, StructuralLess>& told) const {
    std::optional<Terms> common;
    Interval rest{INT64_MAX, INT64_MIN};
    for (const Site& site : sites_) {
      const Expr index = written_out(site.indices[axis]);
      Linear sum = Linear::of(index);
      Terms steady;
      std::erase_if(sum.terms, [&](const auto& term) {
        return !depends_on(term.first, evaluator_, [&](const Expr& e) { return is_restless(e); }) &&
               steady.insert(term).second;
      });
      const auto same = [](const auto& a, const auto& b) {
        return equal(a.first, b.first) && a.second == b.second;
      };
      if (sum.overflowed || (common && !std::ranges::equal(*common, steady, same))) return;
      common = steady;
      const Interval range = facts_.range(sum.expr());
      rest = {std::min(rest.min, range.min), std::max(rest.max, range.max)};
    }
    std::vector<std::pair<int64_t, Expr>> digits;
    for (const auto& [term, factor] : common.value()) {
      if (depends_on(term, evaluator_, [&](const Expr& e) { return is_rival(e); }))
        digits.emplace_back(std::abs(factor), term);
    }
    std::ranges::stable_sort(digits, {}, &std::pair<int64_t, Expr>::first);
    // The digits can be read if those below never add up to one step of the next.
    double span = static_cast<double>(rest.max) - static_cast<double>(rest.min);
    for (const auto& [factor, term] : digits) {
      if (static_cast<double>(factor) <= span) return;
      const Interval range = facts_.range(term);
      span += static_cast<double>(factor) *
              (static_cast<double>(range.max) - static_cast<double>(range.min));
    }
    for (const auto& [factor, term] : digits)
      told.insert(term.as<Cast>() && term.dtype() == DType::I64 ? term.as<Cast>()->value : term);
  }

  /// A number is known from its quotient and its remainder.
  bool is_told(const Expr& e, const std::set<Expr, StructuralLess>& told, int depth = 0) const {
    if (told.contains(e)) return true;
    return depth < 4 && std::ranges::any_of(told, [&](const Expr& term) {
             const auto* op = term.as<Binary>();
             return op && op->op == BinaryOp::Mod && equal(op->a, e) &&
                    !depends_on(op->b, evaluator_,
                                [&](const Expr& part) { return is_rival(part); }) &&
                    is_told(simplify(e / op->b, facts_), told, depth + 1);
           });
  }

  /// What is the same for all rivals, but known only at run time, gets a large value of its own.
  Evaluator::Number guess(const Expr& e) {
    const auto differs = [&](const Expr& part) { return is_rival(part) || is_restless(part); };
    if (e.as<Address>() || depends_on(e, evaluator_, differs)) return {};
    if (rivals_.sizes) {
      const auto is_it = [&](const Var& size) { return e.same_as(size); };
      return std::ranges::any_of(*rivals_.sizes, is_it) ? kLarge : Evaluator::Number();
    }
    const auto fresh = static_cast<int64_t>(guesses_.size()) * 1009 + kLarge;
    return wrap(e.dtype(), guesses_.try_emplace(e, fresh).first->second);
  }

  /// Which thread runs which iteration is not known here.
  bool names_thread(const Site& site) const {
    const auto uses_it = [&](const Expr& e) {
      return depends_on(e, evaluator_,
                        [&](const Expr& part) { return part.same_as(sites_.front().thread); });
    };
    return site.parallel && (std::ranges::any_of(site.indices, uses_it) ||
                             std::ranges::any_of(site.guards, uses_it));
  }

  /// Much of the work of a few blocks; or, from `afar`, a little of that of many.
  std::vector<int64_t> counts_for(const Site& site, int64_t budget, bool afar) const {
    const int64_t blocks = afar ? budget : 4;
    const int64_t turns = afar ? 2 : budget;
    std::vector<int64_t> counts;
    for (const Site::Loop& loop : site.loops) {
      const auto uses_it = [&](const Expr& e) {
        return depends_on(e, evaluator_, [&](const Expr& part) { return part.same_as(loop.var); });
      };
      const bool matters =
          inner_.contains(loop.var.id()) &&
          (std::ranges::any_of(site.indices, uses_it) || std::ranges::any_of(site.guards, uses_it));
      const int64_t most = is_rival(loop.var) && rivals_.are_blocks ? blocks
                           : is_rival(loop.var) || matters          ? turns
                                                                    : 1;
      counts.push_back(std::clamp<int64_t>(facts_.range(loop.extent).max, 1, most));
    }
    ration(counts, budget);
    return counts;
  }

  /// A stored value in terms of what all rivals agree on; nothing if it is not known to differ
  /// from another's.
  Expr stored_by(const Site& site) {
    const auto is_private = [](const Expr& e) {
      return e.as<Load>() && e.as<Load>()->buffer.in(Scope::Local);
    };
    if (!site.value || depends_on(site.value, evaluator_, is_private)) return {};
    int names_left = 64;
    const std::function<Expr(const Expr&)> concrete = [&](const Expr& e) {
      if (const Expr value = evaluator_.definition(e))
        return --names_left > 0 ? rewrite_exprs(value, concrete) : e;
      const bool is_loop = std::ranges::any_of(
          site.loops, [&](const Site::Loop& loop) { return e.same_as(loop.var); });
      return is_loop ? constant(e.type(), evaluator_(e).value_or(0)) : e;
    };
    return rewrite_exprs(site.value, concrete);
  }

  bool is_harmless(const Visit& earlier, const Visit& later) const {
    if (earlier.rival == later.rival) return true;
    if (earlier.site->use != later.site->use) return false;
    if (later.site->use == Site::Use::Update) return true;
    if (!earlier.value || !later.value) return true;
    const auto is_own_tile = [&](const Expr& e) {
      return rivals_.are_blocks && e.as<Load>() && !e.as<Load>()->buffer.in(Scope::Global);
    };
    if (!any_expr(earlier.value, is_own_tile) && !any_expr(later.value, is_own_tile))
      return equal(earlier.value, later.value) ||
             equal(simplify(earlier.value, facts_), simplify(later.value, facts_));
    // Blocks may well compute the same edge of their tiles twice. It is plainly a mistake if what
    // is stored depends on an index of the grid, and where it goes does not.
    for (size_t i = 0; i < rivals_.vars.size(); ++i) {
      const auto is_it = [&](const Expr& e) { return e.same_as(rivals_.vars[i]); };
      const auto follows_it = [&](const Expr& index) {
        return depends_on(index, evaluator_, is_it);
      };
      if (earlier.rival[i] != later.rival[i] &&
          std::ranges::none_of(later.site->indices, follows_it) &&
          is_shaped_by(later.site->value, rivals_.vars[i], rivals_, evaluator_))
        return false;
    }
    return true;
  }

  std::string name_of(const Visit& visit) const {
    std::vector<std::string> parts;
    for (size_t i = 0; i < visit.rival.size(); ++i)
      parts.push_back(cat(rivals_.vars[i].name(), " = ", visit.rival[i]));
    return parts.size() == 1 ? parts[0] : cat('(', join(parts), ')');
  }

  /// Notes a site's use of an element, and returns whether that is a race.
  bool visit(const Site& site, Verdict& verdict) {
    const auto is_far = [&](const Site::Loop& loop) {
      return is_rival(loop.var) && !as_int(loop.extent) && evaluator_(loop.var) > 1;
    };
    if (rivals_.sizes && std::ranges::any_of(site.loops, is_far)) return false;
    std::vector<int64_t> element;
    for (int axis = 0; axis < site.buffer.rank(); ++axis) {
      const auto index = evaluator_(site.indices[axis]);
      if (!index || *index < 0 ||
          *index >= evaluator_(site.buffer->shape[axis]).value_or(INT64_MAX))
        return false;
      element.push_back(*index);
    }
    const auto found = written_.find(element);
    const bool reads = site.use == Site::Use::Read;
    if (reads && found == written_.end()) return false;
    Visit now{&site, {}, reads ? Expr() : stored_by(site)};
    for (const Var& var : rivals_.vars) now.rival.push_back(evaluator_(var).value_or(0));
    if (found == written_.end()) return written_.emplace(element, now), false;
    const Visit& earlier = found->second;
    if (is_harmless(earlier, now)) return false;
    const int line = earlier.site->loc.line();
    verdict.refute(
        site.loc,
        rivals_.are_blocks ? "two blocks race: " : "two iterations of a Parallel loop race: ",
        name_of(now), reads ? " reads " : " writes ", element_name(site, evaluator_), ", which ",
        name_of(earlier), " writes", line == site.loc.line() ? "" : cat(" at line ", line), "; ",
        rivals_.are_blocks
            ? "give each block elements of its own, use T.atomic_add, or launch a second kernel"
        : reads ? "write to another buffer, split the loop in two, or make it serial"
                : "give each iteration an element of its own, or use a reduction or an atomic "
                  "operation");
    return true;
  }

  const std::vector<Site>& sites_;
  const Rivals& rivals_;
  Facts& facts_;
  Evaluator& evaluator_;
  std::set<const void*> inner_;  ///< The variables of the loops within a rival's work.
  std::map<Expr, int64_t, StructuralLess> guesses_;
  std::map<std::vector<int64_t>, Visit> written_;
};

}  // namespace

Rivals blocks_of(const Kernel& kernel, const std::vector<Site>& sites, const Evaluator& names) {
  Rivals blocks{kernel.blocks, true};
  for (const Site& site : sites) {
    if (site.buffer.in(Scope::Global) || !site.value) continue;
    for (const Var& block : kernel.blocks) {
      if (is_shaped_by(site.value, block, blocks, names))
        blocks.shaped_by[site.buffer].insert(block);
    }
  }
  return blocks;
}

void check_races(const std::vector<Site>& sites, const Rivals& rivals, Facts& facts,
                 Evaluator& evaluator, int64_t budget, Verdict& verdict) {
  const auto all_are = [&](Site::Use use) {
    return std::ranges::count(sites, use, &Site::use) == std::ssize(sites);
  };
  if (verdict.refuted() || all_are(Site::Use::Read) || all_are(Site::Use::Update)) return;
  Contest contest(sites, rivals, facts, evaluator);
  if (std::ranges::count(sites, Site::Use::Unknown, &Site::use) == 0 && contest.provably_apart())
    return;
  if (budget > 0) contest.look_for_race(budget, verdict);
  const Site& write =
      *std::ranges::find_if(sites, [](const Site& site) { return site.use != Site::Use::Read; });
  verdict.doubt(write.loc, "two ", rivals.are_blocks ? "blocks" : "iterations",
                " may use the same element of '", write.buffer->name, "'");
}

}  // namespace tw
