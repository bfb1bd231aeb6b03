#include "lower/gpu/thread/role_branches.h"

#include <algorithm>
#include <bitset>

#include "analysis/roles.h"
#include "ir/traverse.h"
#include "lower/gpu/memory/registers.h"
#include "lower/gpu/schedule/roles.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int kBarriers = 16;
constexpr int kLeastRegisters = 24;
constexpr int kMostRegisters = 256;

/// A program's wish for registers comes as this, whether it is for more or for fewer.
bool is_wish(const Stmt& s) { return is_instruction(s, Opcode::AcquireRegisters); }

/// An SM has few barriers, and a block takes all up to the highest that it uses.
class BarrierNumbers {
 public:
  BarrierNumbers(const Stmt& body, bool has_producer, const GpuEnv& env)
      : counts_down_(!env.kernel.sources.empty()) {
    taken_[0] = has_producer;
    for_each<Instruction>(body, [&](const Instruction& op) {
      if ((op.opcode != Opcode::BarrierSync && op.opcode != Opcode::BarrierArrive) ||
          op.operands.empty())
        return;
      const Interval ids = env.facts.range(op.operands[0]);
      const bool known = ids.within(0, kBarriers - 1);
      counts_down_ |= !known;
      for (int64_t id = known ? ids.min : 0; id <= (known ? ids.max : kBarriers / 2); ++id)
        taken_[id] = true;
    });
  }

  int of(ThreadRange role, const SourceLoc& loc) {
    if (numbers_.contains(role)) return numbers_[role];
    if (taken_.all())
      throw CompileError(loc, "this needs a barrier, but all ", kBarriers,
                         " of a block are in use");
    int id = 0;
    while (taken_[id]) id = (id + (counts_down_ ? kBarriers - 1 : 1)) % kBarriers;
    taken_[id] = true;
    return numbers_[role] = id;
  }

 private:
  bool counts_down_;  ///< The program may use barriers that are not seen, and counts up.
  std::bitset<kBarriers> taken_;
  std::map<ThreadRange, int> numbers_;
};

/// WarpRoles that follow each other and are apart become the arms of one branch, so that the
/// assembler sees that no thread is in two.
Stmt as_branches(const std::vector<Stmt>& stmts, const GpuEnv& env) {
  const int lanes = env.target.warp_size;
  std::vector<Stmt> result;
  std::vector<ThreadRange> later;
  for (size_t i = stmts.size(); i-- > 0;) {
    const auto* role = stmts[i].as<WarpRole>();
    if (!role) {
      later.clear();
      result.push_back(stmts[i]);
      continue;
    }
    const ThreadRange& threads = role->threads;
    if (std::ranges::any_of(later, [&](ThreadRange other) { return other.meets(threads); }))
      later.clear();
    const Expr within = threads.count == 1 ? eq(env.kernel.thread, threads.first)
                                           : both(ge(env.warp, threads.first / lanes),
                                                  lt(env.warp, ceil_div(threads.end(), lanes)));
    if (later.empty()) result.emplace_back();
    result.back() = {stmts[i].loc(), If{within, role->body, result.back()}};
    later.push_back(threads);
  }
  return block({result.rbegin(), result.rend()});
}

Stmt with_grants(const Stmt& body, const GpuEnv& env) {
  const auto without_wishes = [](const Stmt& s) {
    return rewrite_stmts(s, [](const Stmt& part) { return is_wish(part) ? Stmt() : part; });
  };
  // Otherwise there may be a producer, and the compiler shares the registers out itself.
  if (!has_own_barriers(body)) return without_wishes(body);
  std::vector<Stmt> stmts = statements(body);
  const int entry = entry_registers(env);
  std::map<size_t, int> grants;
  std::vector<ThreadRange> roles;
  int64_t spare = 0;
  size_t first = stmts.size();
  for (; first > 0 && stmts[first - 1].as<WarpRole>(); --first) {
    const WarpRole& role = *stmts[first - 1].as<WarpRole>();
    const auto meets = [&](ThreadRange other) { return other.meets(role.threads); };
    if (!env.within(role.threads).has_whole_warpgroups() || std::ranges::any_of(roles, meets))
      break;
    roles.push_back(role.threads);
    for (const Stmt& s : statements(role.body)) {
      if (!is_wish(s) || grants.contains(first - 1)) continue;
      const int count =
          std::clamp(s.as<Instruction>()->modifiers.count, kLeastRegisters, kMostRegisters);
      grants[first - 1] = count / kRegisterStep * kRegisterStep;
      spare += int64_t{entry - grants[first - 1]} * role.threads.count;
    }
  }
  const auto wants_more = [&](const auto& grant) { return grant.second > entry; };
  if (!env.target.has_wgmma || !env.has_whole_warpgroups() || spare < 0 ||
      std::ranges::none_of(grants, wants_more))
    return without_wishes(body);
  for (auto& [index, count] : grants) {
    const int threads = stmts[index].as<WarpRole>()->threads.count;
    for (; count < entry && spare >= int64_t{kRegisterStep} * threads; count += kRegisterStep)
      spare -= int64_t{kRegisterStep} * threads;
  }
  for (size_t i = 0; i < stmts.size(); ++i) {
    stmts[i] = without_wishes(stmts[i]);
    if (!grants.contains(i) || grants[i] == entry) continue;
    const WarpRole role = *stmts[i].as<WarpRole>();
    const Instruction change{
        grants[i] > entry ? Opcode::AcquireRegisters : Opcode::ReleaseRegisters,
        {},
        {.count = grants[i]}};
    stmts[i] = {stmts[i].loc(),
                WarpRole{role.threads, block({{stmts[i].loc(), change}, role.body})}};
  }
  return block(stmts);
}

}  // namespace

Kernel grant_registers(Kernel kernel, const GpuEnv& env) {
  kernel.body = rewrite_consumer(kernel.body, env, [&](TileLoop loop) {
    loop.body = with_grants(loop.body, env);
    // The assembler must give each thread its whole share at the start.
    if (any_stmt(loop.body, is_wish)) kernel.blocks_per_sm = std::max(kernel.blocks_per_sm, 1);
    return Stmt(env.loc, loop);
  });
  return kernel;
}

Stmt lower_roles(const Stmt& kernel, const GpuEnv& env) {
  TileLoop consumer = consumer_loop(kernel);
  const Stmt body = consumer.body;
  const int lanes = env.target.warp_size;
  BarrierNumbers numbers(body, has_producer(kernel), env);
  const Stmt numbered = rewrite_in_roles(body, env, [&](const Stmt& s, const GpuEnv& here) -> Stmt {
    const auto* op = s.as<Instruction>();
    if (is_plain_barrier(s)) {
      if (here.threads() == 1) return {};
      if (here.threads() == lanes) return {s.loc(), Instruction{Opcode::WarpSync}};
      if (env.target.is_amd && here.threads() != env.kernel.threads) {
        throw CompileError(s.loc(), "this needs a barrier for ", here.threads(),
                           " of the block's threads, which ", env.target.arch, " does not have");
      }
      return {s.loc(), Instruction{Opcode::BarrierSync,
                                   {i32(numbers.of(here.role, s.loc())),
                                    i32(round_up(here.threads(), lanes))}}};
    }
    if (!op || env.target.has_tma) return s;
    if (op->opcode == Opcode::FenceProxyAsync || op->opcode == Opcode::FenceBarrierInit) return {};
    return op->opcode == Opcode::MbarrierWait
               ? Stmt(s.loc(), Instruction{op->opcode, op->operands, {.count = 1}})
               : s;
  });
  struct Brancher final : Mutator {
    const GpuEnv* env = nullptr;
    Expr mutate(const Expr& e) override { return e; }
    Stmt mutate(const Stmt& s) override {
      std::vector<Stmt> stmts = statements(s);
      for (Stmt& part : stmts) part = mutate_children(part);
      return as_branches(stmts, *env);
    }
  } brancher;
  brancher.env = &env;
  consumer.body = brancher.mutate(numbered);
  return rewrite_consumer(kernel, env, [&](const TileLoop&) { return Stmt(env.loc, consumer); });
}

}  // namespace tw
