#include "builder/own_fragments.h"

#include <algorithm>

#include "analysis/roles.h"
#include "analysis/uniformity.h"
#include "builder/loops.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

Expr uncast(const Expr& e) { return e.as<Cast>() ? e.as<Cast>()->value : e; }

/// Whether a role sets a fragment before it reads it, and so takes nothing over from another.
bool starts_afresh(ThreadRange role, const Buffer& fragment, const Stmt& body, ThreadRange whole) {
  std::optional<bool> afresh;
  for_each_with_role(body, whole, [&](const Stmt& s, ThreadRange threads) {
    const bool is_simple = s.as<Let>() || s.as<Store>() || s.as<Update>() || s.as<Fill>() ||
                           s.as<Copy>() || s.as<Gemm>();
    if (afresh || !is_simple || !threads.meets(role)) return;
    const Effects effects = effects_of(s);
    if (!effects.touches(fragment)) return;
    const auto* gemm = s.as<Gemm>();
    afresh = !effects.reads.contains(fragment) ||
             (gemm && gemm->c.buffer == fragment && !is_int(gemm->clear, 0));
  });
  return afresh.value_or(true);
}

/// Gives a fragment of its own to each role that uses it, if they are apart and all write it. What
/// fills it for all of them is done by each.
Stmt share_out(const Buffer& fragment, const Stmt& body, ThreadRange whole) {
  const auto fills = [&](const Stmt& s) {
    return s.as<Fill>() && s.as<Fill>()->destination.buffer == fragment;
  };
  std::map<ThreadRange, Buffer> copies;
  const Stmt uses = rewrite_stmts(body, [&](const Stmt& s) { return fills(s) ? Stmt() : s; });
  for (const auto& [threads, effects] : effects_by_role(uses, whole)) {
    if (!effects.touches(fragment)) continue;
    const auto meets = [role = threads](const auto& other) { return other.first.meets(role); };
    if (threads == whole || !effects.writes.contains(fragment) ||
        std::ranges::any_of(copies, meets) || !starts_afresh(threads, fragment, body, whole))
      return body;
    copies[threads] = Buffer(*fragment);
  }
  std::map<const void*, Stmt> replacements;
  bool possible = !copies.empty();
  for_each_with_role(body, whole, [&](const Stmt& s, ThreadRange threads) {
    const bool allocates = s.as<Allocate>() && s.as<Allocate>()->buffer == fragment;
    if (!allocates && (!fills(s) || copies.contains(threads))) return;
    std::vector<Stmt> parts;
    for (const auto& [role, copy] : copies) {
      if (allocates) parts.emplace_back(s.loc(), Allocate{copy});
      if (!allocates && threads.holds(role)) parts.emplace_back(s.loc(), WarpRole{role, s});
    }
    possible &= !parts.empty();
    replacements[s.id()] = block(parts);
  });
  if (!possible) return body;
  const Stmt narrowed = rewrite_stmts(body, [&](const Stmt& s) {
    return replacements.contains(s.id()) ? replacements[s.id()] : s;
  });
  return rewrite<WarpRole>(narrowed, [&](const WarpRole& role, const Stmt& s) {
    return copies.contains(role.threads) ? replace_buffers(s, {{fragment, copies[role.threads]}})
                                         : s;
  });
}

/// A fragment in which all threads store their own values to the same place, if there is one.
Buffer find_private_fragment(const Stmt& body, const Var& thread,
                             const std::map<Buffer, BinaryOp>& reducers) {
  const Uniformity uniformity(body, {thread});
  for (const Stmt& part : uniformity.per_thread_parts(body)) {
    const auto* store = part.as<Store>();
    if (!store || !store->buffer.in(Scope::Fragment) || reducers.contains(store->buffer)) continue;
    const auto is_spread = [&](const Access& access) {
      return access.buffer == store->buffer &&
             std::ranges::any_of(access.indices,
                                 [&](const Expr& e) { return uniformity.varies(e); });
    };
    const auto shares = [&](const Stmt& s) {
      return is_collective(s) && !s.as<Fill>() && effects_of(s).touches(store->buffer);
    };
    if (std::ranges::none_of(accesses_in(body), is_spread) && !any_stmt(body, shares))
      return store->buffer;
  }
  return {};
}

/// What single threads add to a reducer counts once for each of them.
Stmt gather_from_threads(const Kernel& kernel, const std::map<Buffer, BinaryOp>& reducers) {
  if (reducers.empty()) return kernel.body;
  std::set<const void*> own;
  for (const Stmt& part : Uniformity(kernel.body, {kernel.thread}).per_thread_parts(kernel.body))
    for_each_stmt(part, [&](const Stmt& s) { own.insert(s.id()); });
  return rewrite<Store>(kernel.body, [&](const Store& op, const Stmt& s) {
    const auto reducer = reducers.find(op.buffer);
    if (reducer == reducers.end() || !own.contains(s.id())) return s;
    const Expr part = contribution_to(load(op.buffer, op.indices), op.value, reducer->second);
    return part ? Stmt(s.loc(),
                       Update{op.buffer, op.indices, cast(op.buffer->dtype, part), reducer->second})
                : s;
  });
}

}  // namespace

Expr contribution_to(const Expr& element, const Expr& value, BinaryOp op) {
  const Expr combined = uncast(value);
  const auto* both = combined.as<Binary>();
  if (!both) return {};
  const bool is_first = equal(uncast(both->a), element);
  if (is_first && both->op == BinaryOp::Sub && op == BinaryOp::Add)
    return unary(UnaryOp::Neg, both->b);
  if (both->op != op) return {};
  return is_first ? both->b : equal(uncast(both->b), element) ? both->a : Expr();
}

Stmt settle_own_fragments(const Kernel& kernel, const std::map<Buffer, BinaryOp>& reducers) {
  if (!uses(kernel.body, kernel.thread) && !contains<WarpRole>(kernel.body)) return kernel.body;
  Stmt body = gather_from_threads(kernel, reducers);
  if (contains<WarpRole>(body)) {
    for (const Buffer& buffer : effects_of(body).writes) {
      if (buffer.in(Scope::Fragment)) body = share_out(buffer, body, {0, kernel.threads});
    }
  }
  while (const Buffer fragment = find_private_fragment(body, kernel.thread, reducers)) {
    body = replace_buffers(
        body,
        {{fragment, {fragment->name, fragment->dtype, Scope::Local, fragment.static_shape()}}});
    body = rewrite<Fill>(body, [](const Fill& fill, const Stmt& s) {
      return fill.destination.buffer.in(Scope::Local) ? element_by_element(s) : s;
    });
  }
  return body;
}

}  // namespace tw
