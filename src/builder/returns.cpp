#include "builder/returns.h"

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

 private:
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

}  // namespace

Stmt remove_returns(const Stmt& body) {
  if (!any_stmt(body, is_return)) return body;
  const Remover remover;
  return block({{body.loc(), Allocate{remover.flag}},
                {body.loc(), Store{remover.flag, {i32(0)}, boolean(false)}},
                remover.remove(body, true, false)});
}

}  // namespace tw
