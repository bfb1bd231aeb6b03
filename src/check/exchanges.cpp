#include "check/exchanges.h"

#include <algorithm>
#include <map>

#include "analysis/effects.h"
#include "check/sites.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

constexpr int64_t kTries = 1 << 12;
constexpr int64_t kTurnsTried = 8;

/// The threads that use each element, as far as a search finds them.
using Users = std::map<std::vector<int64_t>, std::set<int64_t>>;

class Search {
 public:
  Search(const Kernel& kernel, const Stmt& region, const Uniformity& uniformity)
      : sites_(sites_of(kernel)), evaluator_(kernel.body), threads_(kernel.threads) {
    for_each<For>(region, [&](const For& loop) { inner_.insert(loop.var); });
    evaluator_.guess = [&](const Expr& e) {
      const bool varies = uniformity.varies(e);
      if (varies && !(is_in_index_ && e.as<Load>() && !e.as<Load>()->buffer.in(Scope::Local)))
        return Evaluator::Number();
      has_guessed_ = true;
      // A thread's own data may be an offset into a short stretch of its own.
      return Evaluator::Number(wrap(e.dtype(), varies ? guess_ % 2 : guess_));
    };
  }

  bool passes_between_threads(const Access& write, const Access& read) {
    has_guessed_ = false;
    for (const int64_t guess : {int64_t{4099}, threads_, threads_ / 2}) {
      guess_ = guess;
      if (is_found_to_pass(write, read)) return true;
      if (!has_guessed_) break;
    }
    return false;
  }

 private:
  bool is_found_to_pass(const Access& write, const Access& read) {
    const Users writers = users_of(write);
    return std::ranges::any_of(users_of(read), [&](const auto& entry) {
      const auto found = writers.find(entry.first);
      return found != writers.end() && !std::ranges::includes(found->second, entry.second);
    });
  }

  Users users_of(const Access& access) {
    Users users;
    for (Site site : sites_) {
      if (site.buffer != access.buffer || (site.use == Site::Use::Write) != access.writes ||
          !std::ranges::equal(site.indices, access.indices, &Expr::same_as))
        continue;
      // Data may let any thread through a test, unless that picks one.
      std::erase_if(site.guards, [&](const Expr& guard) {
        return !(guard.as<Binary>() && guard.as<Binary>()->op == BinaryOp::Eq) &&
               depends_on(guard, evaluator_, [](const Expr& e) { return e.as<Load>() != nullptr; });
      });
      std::vector<int64_t> counts;
      for (const auto& [var, extent] : site.loops)
        counts.push_back(var == site.thread     ? site.threads.count
                         : inner_.contains(var) ? kTurnsTried
                                                : 1);
      ration(counts, kTries);
      search(site, counts, evaluator_, [&] {
        std::vector<int64_t> element;
        is_in_index_ = true;
        for (const Expr& index : site.indices) {
          if (const auto value = evaluator_(index)) element.push_back(*value);
        }
        is_in_index_ = false;
        if (element.size() == site.indices.size())
          users[element].insert(evaluator_(site.thread).value_or(0));
        return false;
      });
    }
    return users;
  }

  std::vector<Site> sites_;
  Evaluator evaluator_;
  std::set<Var> inner_;
  int64_t threads_;
  int64_t guess_ = 0;  ///< For what only a call can say.
  bool has_guessed_ = false;
  bool is_in_index_ = false;
};

}  // namespace

void check_exchanges(const Kernel& kernel, const Stmt& region, const Uniformity& uniformity) {
  std::optional<Search> search;
  std::vector<std::pair<Stmt, Access>> writes;
  for_each_stmt(region, [&](const Stmt& s) {
    if (s.as<Instruction>() && !is_lane_exchange(s)) writes.clear();
    if (!s.as<Let>() && !s.as<Store>()) return;
    std::vector<Access> accesses = accesses_in(s);
    std::erase_if(accesses, [&](const Access& access) {
      const auto varies = [&](const Expr& index) { return uniformity.varies(index); };
      return !access.buffer.in(Scope::Shared) || std::ranges::none_of(access.indices, varies);
    });
    for (const Access& read : accesses) {
      for (const auto& [writer, write] : writes) {
        if (read.writes || write.buffer != read.buffer || equal(write.indices, read.indices))
          continue;
        if (!search) search.emplace(kernel, region, uniformity);
        if (!search->passes_between_threads(write, read)) continue;
        throw CompileError(
            s.loc(), "this may read what another thread wrote to '", read.buffer->name,
            "' at line ", writer.loc().line(),
            ", but no barrier can stand in the branch or loop at line ", region.loc().line(),
            ", which only some threads take; end it between the two, and begin it again");
      }
    }
    for (const Access& access : accesses) {
      if (access.writes) writes.emplace_back(s, access);
    }
  });
}

}  // namespace tw
