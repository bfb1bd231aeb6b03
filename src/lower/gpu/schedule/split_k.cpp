#include "lower/gpu/schedule/split_k.h"

#include <algorithm>

#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "lower/gpu/memory/spill.h"
#include "lower/gpu/schedule/main_loop.h"
#include "support/integer.h"

namespace tw {
namespace {

/// Unasked, a block gets at least so many iterations, and sends at most so many bytes to another.
constexpr int64_t kLeastIterations = 16;
constexpr int64_t kMostBytes = 48 << 10;

struct Split {
  std::vector<Buffer> accumulators;
  int blocks = 1;
  int owners = 1;  ///< How many of them finish some warps' work.
  /// The parts are sent only when all blocks have left the loop, and so can take its tiles' memory.
  bool is_late = false;
  Var mine{"split"};
};

/// Whether warps need each other for the nodes from `first` on.
bool crosses_warps(const DependenceGraph& graph, int first, const Facts& facts) {
  for (int node = first; node < graph.size(); ++node) {
    const Stmt& s = graph[node];
    const auto reduces = [](const Stmt& part) {
      return part.as<Update>() && !part.as<Update>()->buffer.in(Scope::Global);
    };
    if (graph.is_opaque(node) || s.as<Gemm>() || any_stmt(s, reduces)) return true;
    for (const Buffer& buffer : graph.effects(node).writes) {
      if (buffer->scope > Scope::Shared) continue;
      if (buffer.in(Scope::Shared) || !s.as<Parallel>() ||
          facts.may_alias(graph.effects(first, node).touched(), buffer) ||
          facts.may_alias(graph.effects(node + 1, graph.size()).touched(), buffer))
        return true;
    }
  }
  return false;
}

/// `graph` is that of a block, in which `node` is the loop.
Choice<Split> plan(const Stmt& body, const DependenceGraph& graph, int node, const GpuEnv& env) {
  const For& loop = *graph[node].as<For>();
  const int sms = env.target.typical_sms;
  const int64_t iterations = env.facts.range(loop.extent).min;
  if (loop.splits == 1) return because("the loop asks for none");
  if (loop.splits == 0) {
    if (env.most_tiles() * 2 > sms)
      return because("the grid may have tiles for over half of ", sms, " SMs");
    if (loop.stages < 2 || iterations < 2 * kLeastIterations)
      return because("the loop is not known to have ", 2 * kLeastIterations,
                     " pipelined iterations");
  }
  const auto accumulators = find_accumulators(graph, node, env);
  if (!accumulators) return accumulators.why();

  const bool is_one_piece = crosses_warps(graph, node + 1, env.facts);
  const int64_t room =
      env.target.shared_bytes_per_block - place_plainly(body, env).bytes - kSharedSlack;
  for (const int blocks : loop.splits > 0 ? std::vector{loop.splits} : std::vector{4, 2}) {
    const int owners = is_one_piece ? 1 : blocks;
    int64_t each = 0;
    for (const Buffer& sums : *accumulators) each += sums.storage_bytes() * env.target.warp_size;
    const int64_t received = each * ceil_div(env.whole_warps(), owners) * (blocks - 1);
    const bool pays = env.most_tiles() * blocks <= sms && iterations >= blocks * kLeastIterations &&
                      received <= std::min(kMostBytes * blocks / owners, room / 2);
    const bool is_late = received > kMostBytes;
    if (loop.splits > 0 ? received <= room : pays)
      return Split{*accumulators, blocks, owners, is_late};
  }
  return because("the accumulators would take too much of the ", room,
                 " bytes of shared memory that are left");
}

/// Where the other blocks leave their parts of a fragment for the warps that this block finishes.
class Exchange {
 public:
  Exchange(const Buffer& sums, const Split& split, const GpuEnv& env)
      : env_(env),
        split_(split),
        registers_(sums.registers()),
        stores_(registers_.storage_size() / kRegistersPerMove),
        parts_(sibling(sums, Scope::Shared,
                       {split.blocks - 1, ceil_div(env.whole_warps(), split.owners), stores_,
                        env.target.warp_size, kRegistersPerMove})) {}

  const Buffer& parts() const { return parts_; }

  void send(Code& code, const Expr& owner) const {
    const Expr sender = (split_.mine - owner + split_.blocks - 1) % split_.blocks;
    code.unrolled("i", stores_, [&](const Var& i) {
      code.run(
          Opcode::StoreRemote,
          {address(parts_, place(sender, i)), address(registers_, {i * kRegistersPerMove}), owner},
          {.count = kRegistersPerMove * bytes(parts_->dtype)});
    });
  }

  void add_up(Code& code) const {
    code.unrolled("sender", split_.blocks - 1, [&](const Var& sender) {
      code.unrolled("i", stores_, [&](const Var& i) {
        const Buffer part = code.local("part", parts_->dtype, kRegistersPerMove);
        code.store(part, {i32(0)}, load(parts_, place(sender, i), kRegistersPerMove));
        code.unrolled("e", kRegistersPerMove, [&](const Var& e) {
          const Expr slot = i * kRegistersPerMove + e;
          code.store(registers_, {slot}, load(registers_, {slot}) + load(part, {e}));
        });
      });
    });
  }

 private:
  std::vector<Expr> place(const Expr& sender, const Expr& store) const {
    return {sender, env_.warp / split_.owners, store, env_.lane, i32(0)};
  }

  const GpuEnv& env_;
  const Split& split_;
  Buffer registers_;
  int64_t stores_;
  Buffer parts_;
};

Stmt expand(const Stmt& s, const Stmt& epilogue, const Split& split, const GpuEnv& env) {
  const For& loop = *s.as<For>();
  env.facts.define_index(split.mine, i32(split.blocks));
  Code code(s.loc(), env.facts);
  std::vector<Exchange> exchanges;
  for (const Buffer& sums : split.accumulators) {
    exchanges.emplace_back(sums, split, env);
    code.when(gt(split.mine, 0), [&] {
      code.parallel(*sums->fragment,
                    [&](const std::vector<Expr>& i) { code.store(sums, i, i32(0)); });
    });
  }
  const Var share = code.let("share", ceil_div(max(loop.extent, 0), split.blocks));
  const Var first = code.let("first", share * cast(share.dtype(), split.mine));
  const Var index(loop.var.name(), loop.var.type());
  code.add(For{index, min(loop.extent - first, share),
               substitute(loop.body, {{loop.var, first + index}}), loop.loop_kind, loop.stages});

  if (split.is_late) code.run(Opcode::ClusterSync);
  for (const Exchange& exchange : exchanges) code.allocate(exchange.parts());
  const Expr owner = split.owners > 1 ? env.warp % split.owners : i32(0);
  code.when(ne(owner, split.mine), [&] {
    for (const Exchange& exchange : exchanges) exchange.send(code, owner);
  });
  code.run(Opcode::ClusterSync);
  code.when(eq(owner, split.mine), [&] {
    for (const Exchange& exchange : exchanges) exchange.add_up(code);
    code.add(epilogue);
  });
  return code.finish();
}

/// `part` is all that is left to do of the kernel, which this tells of any split.
Stmt split_in(const Stmt& part, Kernel& kernel, const GpuEnv& env, Report& report) {
  const Stmt& body = env.kernel.body;
  const std::vector<Stmt> stmts = statements(part);
  const int node = main_loop_in(stmts);
  const auto found = stmts.begin() + node;
  if (found == stmts.end()) return part;
  const Stmt before = block({stmts.begin(), found});
  const DependenceGraph graph(part, env.facts);
  if (const auto* guard = found->as<If>()) {
    if (guard->else_body || found + 1 != stmts.end() || obstacle_to_repeating(graph, node) ||
        Uniformity(body, {env.kernel.thread}).varies(guard->condition))
      return part;
    return block(
        {before,
         {found->loc(), If{guard->condition, split_in(guard->then_body, kernel, env, report)}}});
  }
  if (!found->as<For>()) return part;
  const Choice<Split> split = plan(body, graph, node, env);
  if (!split) {
    report.decline(found->loc(), "split-K", split.why());
    return part;
  }
  kernel.splits = split->blocks;
  kernel.split = split->mine;
  report.take(found->loc(), "split-K", split->blocks, " blocks share the iterations");
  return block({before, expand(*found, block({found + 1, stmts.end()}), *split, env)});
}

}  // namespace

Kernel split_k(Kernel kernel, const GpuEnv& env, Report& report) {
  kernel.body = split_in(env.kernel.body, kernel, env, report);
  return kernel;
}

}  // namespace tw
