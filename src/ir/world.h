#pragma once

#include <array>

#include "ir/function.h"

/// What the IR knows of other ranks.

namespace tw {

/// The variables that a call takes from its team. They are in scope everywhere.
struct WorldVariables {
  Var rank{"rank"}, size{"ranks"};
  /// Whether loads and stores reach the other ranks. The builder writes each remote operation both
  /// ways, and a variant keeps one.
  Var is_mapped{"is_mapped", DType::Bool};
  Var link{"link", DType::U64};  ///< The address of what emit/communication.h describes.

  std::array<Var, 4> all() const { return {rank, size, is_mapped, link}; }
};

const WorldVariables& world();

inline constexpr int64_t kMostRanks = 1 << 20;
inline constexpr int64_t kRouteBytes = 256;
inline constexpr int64_t kTeamStateWords = 8;

enum class Comparison : uint8_t { Eq, Ne, Lt, Le, Gt, Ge };

std::string to_string(Comparison comparison);

template <class T>
bool holds(Comparison comparison, T a, T b) {
  return std::array{a == b, a != b, (a < b), a <= b, (a > b), a >= b}[static_cast<int>(comparison)];
}

/// All but Put and Get are atomic. Exported libraries keep these numbers.
enum class RemoteAction : uint8_t {
  Put,
  Set,
  Add,
  // The rest wait for the old value.
  Get,
  FetchAdd,
  FetchAnd,
  FetchOr,
  FetchXor,
  Exchange,
  Swap,
};

inline bool is_communication(const Stmt& s) {
  return s.as<Instruction>() && s.as<Instruction>()->opcode >= Opcode::Publish;
}

/// Whether other threads or ranks may act on, or have a say in, the order of accesses around it.
inline bool orders_memory(const Stmt& s) {
  return is_communication(s) || is_instruction(s, Opcode::FenceMemory);
}

/// Drops each Publish and Observe.
Stmt without_marks(const Stmt& body);

/// Whether a call needs a team.
bool needs_team(const Function& function);

/// Whether any launch of a lowered function does.
bool uses_library(const Function& lowered);

/// The function with one form of each remote operation.
Function with_peers(Function function, bool are_mapped);

}  // namespace tw
