#include "ir/stmt.h"

#include "ir/traverse.h"

#include <array>

namespace tw {

Stmt block(const std::vector<Stmt>& stmts) {
  std::vector<Stmt> flat;
  for (const Stmt& s : stmts) {
    if (const auto* inner = s.as<Block>()) {
      flat.insert(flat.end(), inner->stmts.begin(), inner->stmts.end());
    } else if (s) {
      flat.push_back(s);
    }
  }
  if (flat.empty()) return {};
  if (flat.size() == 1) return flat.front();
  const SourceLoc loc = flat.front().loc();
  return {loc, Block{std::move(flat)}};
}

std::vector<Stmt> statements(const Stmt& s) {
  if (const auto* inner = s.as<Block>()) return inner->stmts;
  return s ? std::vector<Stmt>{s} : std::vector<Stmt>{};
}

std::string to_string(Opcode opcode) {
  constexpr std::array kNames{"barrier_sync",
                              "barrier_arrive",
                              "warp_sync",
                              "cluster_sync",
                              "cluster_arrive",
                              "cluster_wait",
                              "grid_sync",
                              "await_earlier_kernels",
                              "admit_later_kernels",
                              "elect",
                              "shuffle",
                              "ballot",
                              "match",
                              "active_lanes",
                              "reduce",
                              "sleep",
                              "prefetch",
                              "store_remote",
                              "copy_remote",
                              "fma_pairs",
                              "mask_and_set",
                              "fence_memory",
                              "fence_proxy_async",
                              "fence_barrier_init",
                              "mbarrier_init",
                              "mbarrier_arrive",
                              "mbarrier_arrive_remote",
                              "mbarrier_arrive_expect",
                              "mbarrier_arrive_expect_remote",
                              "mbarrier_expect",
                              "mbarrier_wait",
                              "copy_async",
                              "copy_async_commit",
                              "copy_async_wait",
                              "copy_async_arrive",
                              "tma_prefetch_map",
                              "tma_load",
                              "tma_load_multicast",
                              "tma_store",
                              "tma_add",
                              "tma_commit",
                              "tma_wait_read",
                              "tma_wait",
                              "load_matrix",
                              "store_matrix",
                              "mma",
                              "mfma",
                              "wgmma",
                              "wgmma_registers",
                              "wgmma_fence",
                              "wgmma_commit",
                              "wgmma_wait",
                              "pin_registers",

                              "release_registers",
                              "acquire_registers",
                              "publish",
                              "observe",
                              "await_signal",
                              "remote_put",
                              "remote_get",
                              "remote_access",
                              "remote_fence",
                              "remote_quiet"};
  static_assert(kNames.size() == static_cast<size_t>(kLastOpcode) + 1);
  return kNames[static_cast<size_t>(opcode)];
}

std::string to_string(Reach reach) {
  return std::array{"block", "device", "system"}[static_cast<size_t>(reach)];
}

std::vector<Stmt> reports_in(const Stmt& s) {
  std::vector<Stmt> reports;
  for_each_stmt(s, [&](const Stmt& part) {
    if (part.as<Print>() && part.as<Print>()->goes_on) reports.push_back(part);
  });
  return reports;
}

std::string message_of(const Stmt& failure) {
  return KernelFault(failure.loc(), failure.as<Print>()->texts.front()).what();
}

}  // namespace tw
