#include "analysis/leftovers.h"

#include <map>

#include "analysis/effects.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// What a loop reads before it has written any of it.
Effects read_first_in(const Stmt& loop) {
  Effects first;
  for_each_stmt(loop, [&](const Stmt& s) {
    if (const auto* op = s.as<Allocate>()) first.writes.insert(op->buffer);
    if (s.as<Block>() || s.as<For>() || s.as<While>() || s.as<Parallel>()) return;
    const Effects own = s.as<If>() ? effects_of(s.as<If>()->condition) : effects_of(s);
    const bool takes_addresses = s.as<Call>() || s.as<Instruction>();
    for (const Buffer& buffer : own.reads) {
      if (!first.touches(buffer) && !takes_addresses) first.reads.insert(buffer);
    }
    first.writes.insert(own.writes.begin(), own.writes.end());
  });
  return first;
}

class Follower {
 public:
  std::vector<Leftover> found;

  void follow(const Stmt& s) {
    if (const auto* parallel = s.as<Parallel>()) {
      for (const Expr& extent : parallel->extents) read(effects_of(extent), s);
      for (const Buffer& written : effects_of(s).writes) {
        if (written.in(Scope::Local)) written_at_[written] = s.loc();
      }
      read(read_first_in(s), s);
    } else if (const auto* sequence = s.as<Block>()) {
      for (const Stmt& part : sequence->stmts) follow(part);
    } else if (const auto* role = s.as<WarpRole>()) {
      perhaps(role->body);
    } else if (const auto* branch = s.as<If>()) {
      read(effects_of(branch->condition), s);
      perhaps(branch->then_body);
      perhaps(branch->else_body);
    } else if (const auto* loop = s.as<For>()) {
      read(effects_of(loop->extent), s);
      repeat(s, {}, loop->body);
    } else if (const auto* until = s.as<While>()) {
      repeat(s, effects_of(until->condition), until->body);
    } else if (s && !written_at_.empty()) {
      read(effects_of(s), s);
      if (const auto* allocate = s.as<Allocate>()) written_at_.erase(allocate->buffer);
      const auto* store = s.as<Store>();
      if (store && store->buffer.in(Scope::Local) && store->buffer.storage_size() == 1)
        written_at_.erase(store->buffer);
    }
  }

 private:
  void perhaps(const Stmt& s) {
    const auto before = written_at_;
    follow(s);
    written_at_.insert(before.begin(), before.end());
  }

  void repeat(const Stmt& s, const Effects& test, const Stmt& body) {
    size_t known = 0;
    do {
      known = written_at_.size();
      read(test, s);
      perhaps(body);
    } while (written_at_.size() > known);
  }

  void read(const Effects& effects, const Stmt& s) {
    for (const auto& [local, loc] : written_at_) {
      if (effects.reads.contains(local))
        found.push_back({local, loc, s.loc(), s.as<Parallel>() || s.as<Update>()});
    }
  }

  std::map<Buffer, SourceLoc> written_at_;
};

}  // namespace

std::vector<Leftover> find_leftovers(const Stmt& body) {
  Follower follower;
  follower.follow(body);
  return follower.found;
}

}  // namespace tw
