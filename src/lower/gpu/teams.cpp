#include "lower/gpu/teams.h"

#include <algorithm>
#include <bitset>

#include "analysis/teams.h"
#include "ir/traverse.h"
#include "lower/gpu/registers.h"
#include "lower/gpu/schedule/roles.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int kBarriers = 16;
constexpr int kLeastRegisters = 24;
constexpr int kMostRegisters = 256;

/// A program's wish for registers comes as this, whether it is for more or for fewer.
bool is_wish(const Stmt& s) { return is_instruction(s, Opcode::AcquireRegisters); }

class BarrierNumbers {
 public:
  BarrierNumbers(const Stmt& body, bool has_producer, const GpuContext& context) {
    taken_[0] = has_producer;
    for_each<Instruction>(body, [&](const Instruction& op) {
      if ((op.opcode != Opcode::BarrierSync && op.opcode != Opcode::BarrierArrive) ||
          op.operands.empty())
        return;
      // Where nothing is known, programs count from the bottom and this counts from the top.
      const Interval ids = context.facts.range(op.operands[0]);
      const bool known = ids.within(0, kBarriers - 1);
      for (int64_t id = known ? ids.min : 0; id <= (known ? ids.max : kBarriers / 2); ++id)
        taken_[id] = true;
    });
  }

  int of(ThreadRange team, const SourceLoc& loc) {
    if (numbers_.contains(team)) return numbers_[team];
    if (taken_.all())
      throw CompileError(loc, "this needs a barrier, but all ", kBarriers,
                         " of a block are in use");
    int id = taken_[0] ? kBarriers - 1 : 0;
    while (taken_[id]) --id;
    taken_[id] = true;
    return numbers_[team] = id;
  }

 private:
  std::bitset<kBarriers> taken_;
  std::map<ThreadRange, int> numbers_;
};

/// Teams that follow each other and are apart become the arms of one branch, so that the assembler
/// sees that no thread is in two.
Stmt as_branches(const std::vector<Stmt>& stmts, const GpuContext& context) {
  const int lanes = context.target.warp_size;
  std::vector<Stmt> result;
  std::vector<ThreadRange> later;
  for (size_t i = stmts.size(); i-- > 0;) {
    const auto* team = stmts[i].as<Team>();
    if (!team) {
      later.clear();
      result.push_back(stmts[i]);
      continue;
    }
    const ThreadRange& threads = team->threads;
    if (std::ranges::any_of(later, [&](ThreadRange other) { return other.meets(threads); }))
      later.clear();
    const Expr within = threads.count == 1 ? eq(context.kernel.thread, threads.first)
                                           : both(ge(context.warp, threads.first / lanes),
                                                  lt(context.warp, ceil_div(threads.end(), lanes)));
    if (later.empty()) result.emplace_back();
    result.back() = {stmts[i].loc(), If{within, team->body, result.back()}};
    later.push_back(threads);
  }
  return block({result.rbegin(), result.rend()});
}

}  // namespace

Stmt grant_registers(const Stmt& body, GpuContext& context) {
  const auto without_wishes = [](const Stmt& s) {
    return rewrite_stmts(s, [](const Stmt& part) { return is_wish(part) ? Stmt() : part; });
  };
  // Otherwise there may be a producer, and the compiler shares the registers out itself.
  if (!has_own_barriers(context.kernel.body)) return without_wishes(body);
  std::vector<Stmt> stmts = statements(body);
  const int entry = context.entry_registers;
  std::map<size_t, int> grants;
  std::vector<ThreadRange> teams;
  int64_t spare = 0;
  size_t first = stmts.size();
  for (; first > 0 && stmts[first - 1].as<Team>(); --first) {
    const Team& team = *stmts[first - 1].as<Team>();
    const InTeam inside(context, team.threads);
    const auto meets = [&](ThreadRange other) { return other.meets(team.threads); };
    if (!context.has_whole_warpgroups() || std::ranges::any_of(teams, meets)) break;
    teams.push_back(team.threads);
    for (const Stmt& s : statements(team.body)) {
      if (!is_wish(s) || grants.contains(first - 1)) continue;
      const int count =
          std::clamp(s.as<Instruction>()->modifiers.count, kLeastRegisters, kMostRegisters);
      grants[first - 1] = count / kRegisterStep * kRegisterStep;
      spare += int64_t{entry - grants[first - 1]} * team.threads.count;
    }
  }
  const auto wants_more = [&](const auto& grant) { return grant.second > entry; };
  if (!context.target.has_wgmma || !context.has_whole_warpgroups() || spare < 0 ||
      std::ranges::none_of(grants, wants_more))
    return without_wishes(body);
  context.kernel.blocks_per_sm = 1;
  for (auto& [index, count] : grants) {
    const int threads = stmts[index].as<Team>()->threads.count;
    for (; count < entry && spare >= int64_t{kRegisterStep} * threads; count += kRegisterStep)
      spare -= int64_t{kRegisterStep} * threads;
  }
  for (size_t i = 0; i < stmts.size(); ++i) {
    stmts[i] = without_wishes(stmts[i]);
    if (!grants.contains(i) || grants[i] == entry) continue;
    const Team team = *stmts[i].as<Team>();
    const Instruction change{
        grants[i] > entry ? Opcode::AcquireRegisters : Opcode::ReleaseRegisters,
        {},
        {.count = grants[i]}};
    stmts[i] = {stmts[i].loc(), Team{team.threads, block({{stmts[i].loc(), change}, team.body})}};
  }
  return block(stmts);
}

Stmt lower_teams(const Stmt& kernel, GpuContext& context) {
  TileLoop consumer = consumer_loop(kernel);
  const Stmt body = consumer.body;
  const int lanes = context.target.warp_size;
  BarrierNumbers numbers(body, has_producer(kernel), context);
  const Stmt numbered = rewrite_in_teams(body, context, [&](const Stmt& s) -> Stmt {
    const auto* op = s.as<Instruction>();
    if (is_plain_barrier(s)) {
      if (context.threads() == 1) return {};
      if (context.threads() == lanes) return {s.loc(), Instruction{Opcode::WarpSync}};
      if (context.target.is_amd && context.threads() != context.kernel.threads) {
        throw CompileError(s.loc(), "this needs a barrier for ", context.threads(),
                           " of the block's threads, which ", context.target.arch,
                           " does not have");
      }
      return {s.loc(), Instruction{Opcode::BarrierSync,
                                   {i32(numbers.of(context.team, s.loc())),
                                    i32(round_up(context.threads(), lanes))}}};
    }
    if (!op || context.target.has_tma) return s;
    if (op->opcode == Opcode::FenceProxyAsync || op->opcode == Opcode::FenceBarrierInit) return {};
    return op->opcode == Opcode::MbarrierWait
               ? Stmt(s.loc(), Instruction{op->opcode, op->operands, {.count = 1}})
               : s;
  });
  struct Brancher final : Mutator {
    const GpuContext* context = nullptr;
    Expr mutate(const Expr& e) override { return e; }
    Stmt mutate(const Stmt& s) override {
      std::vector<Stmt> stmts = statements(s);
      for (Stmt& part : stmts) part = mutate_children(part);
      return as_branches(stmts, *context);
    }
  } brancher;
  brancher.context = &context;
  consumer.body = brancher.mutate(numbered);
  return rewrite_consumer(kernel, [&](const TileLoop&) { return Stmt(context.loc, consumer); });
}

}  // namespace tw
