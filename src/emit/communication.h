#pragma once

#include <string>

#include "ir/world.h"

/// The functions through which emitted code communicates. Both dialects have these:
///
///     bool tw_await(link, place, value, comparison, is_signed)
///     void tw_remote_move(link, remote, local, rows, bytes, remote_pitch, pitch, pe, gets, defers)
///     u64 tw_remote_access(link, remote, value, expected, pe, action, bytes)
///     void tw_remote_order(link, completes)
///
/// On a CPU the link points at a table of them, in that order. On a GPU the last three are linked
/// in, and the link points at pinned memory: the nanoseconds that a wait may take, as a uint64,
/// and then kAlarmBytes in which a kernel that fails leaves its reason. Exported libraries rely on
/// all this.

namespace tw {

inline constexpr int kAlarmBytes = 1024;

std::string c_communication();
std::string cuda_communication(bool uses_library);

/// A statement that runs an instruction, given the text of each operand.
std::string communication_statement(const Instruction& op,
                                    const std::vector<std::string>& operands);

}  // namespace tw
