#include "builder/returns.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/roles.h"
#include "analysis/uniformity.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

bool is_return(const Stmt& s) { return s.as<Jump>() && s.as<Jump>()->ends_thread; }
bool always_returns(const Stmt& s) { return s && is_return(statements(s).back()); }

class Remover {
 public:
  Buffer flag{"returned", DType::Bool, Scope::Local, {1}};

  /// If the body is `last` in the kernel, then to skip the rest of it is to return.
  Stmt remove(const Stmt& body, bool last, bool in_loop) const {
    std::vector<Stmt> done;
    std::vector<Stmt> rest = statements(body);
    while (!rest.empty() && !any_stmt(rest.front(), is_return)) {
      done.push_back(rest.front());
      rest.erase(rest.begin());
    }
    if (rest.empty()) return body;
    const Stmt s = rest.front();
    const SourceLoc loc = s.loc();
    const Stmt after = block({rest.begin() + 1, rest.end()});
    const Stmt leave = in_loop ? Stmt(loc, Jump{true}) : Stmt();
    const auto* branch = s.as<If>();
    if (is_return(s)) {
      if (!last) done.insert(done.end(), {{loc, Store{flag, {i32(0)}, boolean(true)}}, leave});
    } else if (branch && (always_returns(branch->then_body) || always_returns(branch->else_body))) {
      const auto arm = [&](const Stmt& own) {
        return remove(always_returns(own) ? own : block({own, after}), last, in_loop);
      };
      done.emplace_back(loc, If{branch->condition, arm(branch->then_body), arm(branch->else_body)});
    } else {
      done.push_back(remove_within(s, in_loop));
      done.emplace_back(loc, If{load(flag, {i32(0)}), leave, remove(after, last, in_loop)});
    }
    return block(done);
  }

  /// The same, but threads that have returned still come to every barrier.
  Stmt idle_through(const Stmt& body, const Uniformity& uniformity) const {
    const Expr returned = load(flag, {i32(0)});
    std::vector<Stmt> stmts = statements(body);
    for (Stmt& s : stmts) {
      const bool meets = any_stmt(s, is_plain_barrier);
      if (const auto* let = s.as<Let>()) {
        if (uniformity.varies(let->value) && reads_memory(let->value))
          s = {s.loc(), Let{let->var, select(returned, constant(let->var.type(), 0), let->value)}};
      } else if (const auto* op = s.as<If>(); op && meets) {
        s = {s.loc(), If{op->condition, idle_through(op->then_body, uniformity),
                         idle_through(op->else_body, uniformity)}};
      } else if (s.as<For>() && meets) {
        For loop = *s.as<For>();
        loop.body = idle_through(loop.body, uniformity);
        s = {s.loc(), loop};
      } else if (!meets && !s.as<Allocate>() && !steers(s, uniformity)) {
        s = {s.loc(), If{negation(returned), remove(s, false, false)}};
      }
    }
    return block(stmts);
  }

 private:
  /// A variable that all threads agree on may decide which barriers they come to.
  static bool steers(const Stmt& s, const Uniformity& uniformity) {
    const Effects effects = effects_of(s);
    const auto is_agreed = [&](const Buffer& b) {
      return b.in(Scope::Local) && !uniformity.varies(b);
    };
    return !effects.writes.empty() && std::ranges::all_of(effects.writes, is_agreed) &&
           !any_stmt(s, is_return) && uniformity.per_thread_parts(s).empty();
  }

  Stmt remove_within(const Stmt& s, bool in_loop) const {
    if (const auto* op = s.as<If>()) {
      return {s.loc(), If{op->condition, remove(op->then_body, false, in_loop),
                          remove(op->else_body, false, in_loop)}};
    }
    if (const auto* op = s.as<While>())
      return {s.loc(), While{op->condition, remove(op->body, false, true)}};
    For loop = *s.as<For>();
    loop.body = remove(loop.body, false, true);
    return {s.loc(), loop};
  }
};

/// Whether some threads end while others have barriers ahead, in code that `idle_through` can
/// serve.
bool leaves_barriers_behind(const Stmt& rest, const Uniformity& uniformity) {
  const auto has_return = [](const Stmt& s) { return any_stmt(s, is_return); };
  const auto is_obstacle = [](const Stmt& s) {
    return is_collective(s) || (s.as<Jump>() && !is_return(s)) ||
           (s.as<While>() && any_stmt(s, is_plain_barrier));
  };
  return any_stmt(rest, is_plain_barrier) && !any_stmt(rest, is_obstacle) &&
         std::ranges::any_of(uniformity.per_thread_parts(rest), has_return);
}

}  // namespace

Stmt remove_returns(const Kernel& kernel) {
  const Stmt& body = kernel.body;
  if (!any_stmt(body, is_return)) return body;
  const Remover remover;
  const Uniformity uniformity(body, {kernel.thread});
  const std::vector<Stmt> stmts = statements(body);
  const auto first =
      std::ranges::find_if(stmts, [](const Stmt& s) { return any_stmt(s, is_return); });
  const Stmt rest = block({first, stmts.end()});
  return block({{body.loc(), Allocate{remover.flag}},
                {body.loc(), Store{remover.flag, {i32(0)}, boolean(false)}},
                block({stmts.begin(), first}),
                leaves_barriers_behind(rest, uniformity) ? remover.idle_through(rest, uniformity)
                                                         : remover.remove(rest, true, false)});
}

}  // namespace tw
