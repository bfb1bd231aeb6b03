#include "loops/automatic/isl_scheduler.h"

#include <isl/map.h>
#include <isl/options.h>
#include <isl/schedule.h>
#include <isl/schedule_node.h>
#include <isl/union_map.h>
#include <isl/union_set.h>

#include <algorithm>
#include <numeric>

#include "analysis/linear.h"
#include "loops/nest/dependences.h"
#include "loops/sets/isl.h"

namespace tw::loops {
namespace {

using Node = std::unique_ptr<isl_schedule_node, decltype(&isl_schedule_node_free)>;

Node child_of(const Node& node, int i) {
  return Isl::own(isl_schedule_node_get_child(node.get(), i), isl_schedule_node_free);
}

isl_union_set* instances(const Nest& nest, size_t at) {
  const Statement& s = nest.statements[at];
  return isl_union_set_from_set(
      isl_set_set_tuple_name(Isl::over(s.domain, s.vars()), cat('S', at).c_str()));
}

isl_map* relation(const Set& pairs, const Statement& source, const Statement& sink) {
  Vars all = source.vars();
  for (const Var& var : sink.vars()) all.push_back(var);
  isl_map* map = isl_map_move_dims(isl_map_from_range(Isl::over(pairs, all)), isl_dim_in, 0,
                                   isl_dim_out, 0, source.loops.size());
  map = isl_map_set_tuple_name(map, isl_dim_in, cat('S', source.stamp.position).c_str());
  return isl_map_set_tuple_name(map, isl_dim_out, cat('S', sink.stamp.position).c_str());
}

Node schedule_of(Nest nest) {
  stamp(nest);
  auto dependences = Isl::own(isl_union_map_empty_ctx(Isl::context()), isl_union_map_free);
  auto domain = Isl::own(isl_union_set_empty_ctx(Isl::context()), isl_union_set_free);
  for (const Statement& later : nest.statements) {
    domain.reset(isl_union_set_union(domain.release(), instances(nest, later.stamp.position)));
    const Statement sink = twin_of(later);
    for (const Statement& source : nest.statements) {
      const Set pairs = conflicts(source, sink, true) & precedes(source.stamp, sink.stamp);
      if (!pairs.is_empty())
        dependences.reset(
            isl_union_map_add_map(dependences.release(), relation(pairs, source, sink)));
    }
  }
  const Isl turn;
  isl_options_set_schedule_serialize_sccs(Isl::context(), 1);
  isl_options_set_schedule_outer_coincidence(Isl::context(), 1);
  isl_schedule_constraints* wishes = isl_schedule_constraints_on_domain(domain.release());
  dependences.reset(isl_union_map_coalesce(dependences.release()));
  wishes = isl_schedule_constraints_set_validity(wishes, isl_union_map_copy(dependences.get()));
  wishes = isl_schedule_constraints_set_coincidence(wishes, dependences.release());
  isl_schedule* found = isl_schedule_constraints_compute_schedule(wishes);
  if (found == nullptr) {
    // The present order need not be one that isl can find, as after a split.
    isl_ctx_reset_error(Isl::context());
    throw CompileError({}, "isl finds no loops for this nest");
  }
  const auto schedule = Isl::own(found, isl_schedule_free);
  return Isl::own(isl_schedule_get_root(schedule.get()), isl_schedule_node_free);
}

std::string formula(const Expr& value) {
  const Linear sum = Linear::of(value);
  std::string out;
  const auto add = [&](int64_t factor, const std::string& name) {
    out += cat(factor < 0    ? (out.empty() ? "-" : " - ")
               : out.empty() ? ""
                             : " + ",
               name.empty()            ? text(std::abs(factor))
               : std::abs(factor) == 1 ? name
                                       : cat(std::abs(factor), '*', name));
  };
  for (const auto& [term, factor] : sum.terms)
    add(factor, text(term.as<Cast>() ? term.as<Cast>()->value : term));
  if (sum.offset != 0 || out.empty()) add(sum.offset, "");
  return out;
}

/// Writes down the way from the root of isl's tree to each statement.
class Transcriber {
 public:
  explicit Transcriber(const Nest& nest) : nest_(nest), times_(nest.statements.size()) {
    std::vector<size_t> all(times_.size());
    std::iota(all.begin(), all.end(), 0);
    int places = 0;
    walk(schedule_of(nest), all, {}, places);
  }

  std::vector<std::pair<std::string, std::string>> times() const {
    std::vector<std::pair<std::string, std::string>> all;
    for (size_t at = 0; at < times_.size() && differs_; ++at)
      all.emplace_back(nest_.statements[at].name, times_[at].empty() ? "0" : join(times_[at]));
    return all;
  }

 private:
  using Members = std::vector<size_t>;
  using Names = std::vector<std::string>;

  /// `places` counts the children of the innermost loop; it is 0 unless they need numbers.
  void walk(const Node& node, const Members& members, const Names& loops, int& places,
            int place = -1) {
    const isl_schedule_node_type type = isl_schedule_node_get_type(node.get());
    if (type == isl_schedule_node_sequence || type == isl_schedule_node_set) {
      for (int i = 0; i < isl_schedule_node_n_children(node.get()); ++i) {
        const Node filter = child_of(node, i);
        walk(child_of(filter, 0), passing(filter, members), loops, places, places++);
      }
    } else if (type == isl_schedule_node_band || type == isl_schedule_node_leaf) {
      for (const size_t at : members) {
        if (place >= 0) times_[at].push_back(text(place));
      }
      if (type == isl_schedule_node_band) return band(node, members, loops);
      for (const size_t at : members) differs_ |= nest_.statements[at].loops.size() != loops.size();
    } else {
      walk(child_of(node, 0), members, loops, places, place);
    }
  }

  Members passing(const Node& filter, Members members) const {
    const auto kept =
        Isl::own(isl_schedule_node_filter_get_filter(filter.get()), isl_union_set_free);
    std::erase_if(members, [&](size_t at) {
      return Isl::checked(isl_union_set_is_disjoint(
          kept.get(), Isl::own(instances(nest_, at), isl_union_set_free).get()));
    });
    return members;
  }

  Expr value_of(const Node& band, int row, size_t at) const {
    const auto rows = Isl::own(isl_schedule_node_band_get_partial_schedule(band.get()),
                               isl_multi_union_pw_aff_free);
    const auto own =
        Isl::own(isl_union_pw_aff_intersect_domain(isl_multi_union_pw_aff_get_at(rows.get(), row),
                                                   isl_union_set_universe(instances(nest_, at))),
                 isl_union_pw_aff_free);
    const auto list = Isl::own(isl_union_pw_aff_get_pw_aff_list(own.get()), isl_pw_aff_list_free);
    const auto aff =
        Isl::own(isl_pw_aff_as_aff(isl_pw_aff_list_get_at(list.get(), 0)), isl_aff_free);
    return Isl::expression(aff.get(), nest_.statements[at].vars());
  }

  void band(const Node& node, const Members& members, Names loops) {
    for (int row = 0; row < isl_schedule_node_band_n_member(node.get()); ++row) {
      Names values;
      for (const size_t at : members) values.push_back(formula(value_of(node, row, at)));
      const auto is_free = [&](const std::string& name) {
        return std::ranges::count(loops, name) == 0;
      };
      const auto plain = std::ranges::find_if(values, [&](const std::string& v) {
        return is_free(v) && std::ranges::any_of(members, [&](size_t at) {
                 return nest_.statements[at].depth_of(v).has_value();
               });
      });
      const std::string name =
          plain != values.end() ? *plain : unused("wave", std::not_fn(is_free));
      const Statement& first = nest_.statements[members[0]];
      differs_ |= first.depth_of(name) != loops.size() ||
                  nest_.body_of(members[0], loops.size()) !=
                      Span{members[0], members[0] + members.size(), loops.size() + 1};
      for (size_t i = 0; i < members.size(); ++i) {
        differs_ |= values[i] != name;
        times_[members[i]].push_back(values[i] == name ? name : cat(name, " = ", values[i]));
      }
      loops.push_back(name);
    }
    int places = 0;
    walk(child_of(node, 0), members, loops, places);
  }

  const Nest& nest_;
  std::vector<Names> times_;
  bool differs_ = false;
};

}  // namespace

std::vector<std::pair<std::string, std::string>> times_from_isl(const Nest& nest) {
  const Isl turn;
  return Transcriber(nest).times();
}

}  // namespace tw::loops
