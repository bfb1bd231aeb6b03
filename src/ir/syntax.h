#pragma once

#include <algorithm>
#include <cctype>
#include <type_traits>

#include "ir/function.h"
#include "ir/operators.h"

/// How statements are spelt, said once for both the printer and the parser.
///
/// Each `spell` goes through a node's text from left to right, with an `io` that either writes the
/// fields or fills them in:
///
///     io(parts...)                     Fixed text, fields, and the wrappers below.
///     io.word(text, wanted)            Text that may be absent. Says whether it is there.
///     io.setting(text, field, usual)   A number or an enum after the text, unless it is the usual.
///     io.body(stmt)                    A colon, and indented statements.
///     io.in_line(stmt)                 One statement, on the same line.
///     io.clause(text, stmt)            Another such body under a heading, if there is one.
///
/// A `spell` returns false if the text is not of its kind. It starts by binding all the node's
/// fields, so that a new field does not compile until it has a place here.
namespace tw::syntax {

/// Text that is quoted only if it is no plain name. A bare std::string is always quoted.
struct Name {
  std::string& text;
};

/// Texts in one pair of quotes, with `{}` between them.
struct Format {
  std::vector<std::string>& texts;
};

/// The definition of int32 variables.
struct Indices {
  std::vector<Var>& vars;
};

/// The definition of a variable, by its name alone.
struct New {
  Var& var;
  Type type;
};

/// The definition of an int32 that goes unsaid if it has its usual name.
struct Implied {
  const char* before;
  Var& var;
  const char* usual;
};

/// The definition of a variable that has the type of the value after it.
struct Binding {
  Var& var;
  const char* between;
  Expr& value;
};

/// The definition of a Buffer, a Parameter or a list of those, with its type.
template <class T>
struct Declared {
  T& thing;
};
template <class T>
Declared(T&) -> Declared<T>;

inline bool is_name_character(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return byte >= 128 || std::isalnum(byte) != 0 || c == '_';
}

inline bool is_plain_name(std::string_view text) {
  return !text.empty() && (text[0] < '0' || text[0] > '9') && text != "inf" && text != "nan" &&
         std::ranges::all_of(text, is_name_character);
}

/// Text that stands for one value of a field.
template <class Io, class T>
bool means(Io& io, std::string_view text, T& field, std::type_identity_t<T> value) {
  if (!io.word(text, field == value)) return false;
  field = value;
  return true;
}

template <class Io>
bool flag(Io& io, std::string_view text, bool& field) {
  return means(io, text, field, true);
}

/// A field that may be null.
template <class Io, class T>
bool option(Io& io, std::string_view before, T& field, const char* after = "") {
  if (!io.word(before, static_cast<bool>(field))) return false;
  io(field, after);
  return true;
}

/// A list that may be empty.
template <class Io, class T>
void option(Io& io, std::string_view before, std::vector<T>& items, const char* after = "") {
  if (io.word(before, !items.empty())) io(items, after);
}

template <class Io>
void spell(Io& io, PanelLayout& layout) {
  auto& [width, lines, panels, transposed, swizzled] = layout;
  io("{", panels, " x ", lines, " x ", width);
  flag(io, " transposed", transposed);
  flag(io, " swizzled", swizzled);
  io("}");
}

/// All but the name.
template <class Io>
void spell(Io& io, BufferInfo& info) {
  auto& [name, dtype, scope, shape, strides, fragment, panels, wish, stands_in, ordered_by_hand,
         unguarded, escapes, is_pinned, holds_pairs, holds_barriers, is_all_memory, is_counter,
         role, made_from, first_thread] = info;
  io(scope, " ", dtype, "[", shape, "]");
  option(io, " strides [", strides, "]");
  option(io, " layout ", fragment);
  option(io, " panels ", panels);
  option(io, " wish ", wish);
  flag(io, " stand-in", stands_in);
  flag(io, " ordered by hand", ordered_by_hand);
  flag(io, " unguarded", unguarded);
  flag(io, " escaping", escapes);
  flag(io, " pinned", is_pinned);
  flag(io, " of pairs", holds_pairs);
  flag(io, " of barriers", holds_barriers);
  flag(io, " all memory", is_all_memory);
  flag(io, " counter", is_counter);
  means(io, " team window", role, TeamRole::Window);
  means(io, " team routes", role, TeamRole::Routes);
  means(io, " team state", role, TeamRole::State);
  means(io, " team staging", role, TeamRole::Staging);
  if (io.word(" from (", made_from != nullptr)) {
    BufferInfo origin = made_from ? *made_from : BufferInfo{name, {}, {}, {}};
    spell(io, origin);
    if (io.word(" named ", origin.name != name)) io(Name{origin.name});
    io(")");
    made_from = std::make_shared<const BufferInfo>(std::move(origin));
  }
  io.setting(" first thread ", first_thread, 0);
}

template <class Io>
void spell(Io& io, Modifiers& modifiers) {
  auto& [count, dtype, transpose_a, transpose_b, cache_hint, reach, defers, dtype_b, negates,
         cluster_wide, im2col, selector] = modifiers;
  io.setting(".", count, 0);
  io.setting(".", dtype, DType::U32);
  option(io, ".by.", dtype_b);
  flag(io, ".ta", transpose_a);
  flag(io, ".tb", transpose_b);
  flag(io, ".cache_hint", cache_hint);
  io.setting(".", reach, Reach::Device);
  flag(io, ".defers", defers);
  flag(io, ".negates", negates);
  flag(io, ".cluster_wide", cluster_wide);
  flag(io, ".im2col", im2col);
  io.setting(".sparse.", selector, -1);
}

template <class Io>
bool spell(Io& io, Store& op) {
  auto& [buffer, indices, value] = op;
  if (!io.is_at_element()) return false;
  io(buffer, "[", indices, "] = ", value);
  return true;
}

template <class Io>
bool spell(Io& io, Let& op) {
  auto& [var, value] = op;
  if (!io.word("let ")) return false;
  io(Binding{var, " = ", value});
  return true;
}

template <class Io>
bool spell(Io& io, Allocate& op) {
  auto& [buffer, offset, over] = op;
  if (!io.word("allocate ")) return false;
  io(Declared{buffer});
  io.setting(" at ", offset, int64_t{-1});
  option(io, " over ", over);
  return true;
}

template <class Io>
bool spell(Io& io, Update& op) {
  auto& [buffer, indices, value, how, previous, kind, expected, reach] = op;
  if (!io.word("update ")) return false;
  io(buffer, "[", indices, "]");
  if (means(io, " by ", kind, UpdateKind::Combine)) {
    io(how, " ", value);
    option(io, " expecting ", expected);
  } else {
    option(io, " from ", expected);
    if (!means(io, " unchanged by ", kind, UpdateKind::Read) &&
        !means(io, " swapped to ", kind, UpdateKind::Swap)) {
      io(" to ");
      kind = UpdateKind::Replace;
    }
    io(value);
    io.setting(" as ", how, BinaryOp::Add);
  }
  io.setting(" in the ", reach, Reach::Device);
  option(io, " giving ", previous);
  return true;
}

template <class Io>
bool spell(Io& io, If& op) {
  auto& [condition, then_body, else_body] = op;
  if (!io.word("if ")) return false;
  io(condition);
  io.body(then_body);
  io.clause("else", else_body);
  return true;
}

template <class Io>
bool spell(Io& io, For& op) {
  auto& [var, extent, body, kind, stages, splits] = op;
  means(io, "rolled ", kind, LoopKind::Rolled);
  means(io, "unrolled ", kind, LoopKind::Unrolled);
  means(io, "vectorized ", kind, LoopKind::Vectorized);
  if (!io.word("for ")) return false;
  io(Binding{var, " in (", extent}, ")");
  if (!means(io, " with any stages", stages, For::kAnyStages) && io.setting(" with ", stages, 0))
    io(" stages");
  if (io.setting(" in ", splits, 0)) io(" splits");
  io.body(body);
  return true;
}

template <class Io>
bool spell(Io& io, While& op) {
  auto& [condition, body] = op;
  if (!io.word("while ")) return false;
  io(condition);
  io.body(body);
  return true;
}

template <class Io>
bool spell(Io& io, Jump& op) {
  auto& [leaves_loop, ends_thread] = op;
  if (flag(io, "return", ends_thread)) return leaves_loop = true;
  return flag(io, "break", leaves_loop) || io.word("continue");
}

template <class Io>
bool spell(Io& io, Parallel& op) {
  auto& [vars, extents, body, layout, is_tile_operation, wish] = op;
  if (!io.word("parallel ")) return false;
  io(Indices{vars}, " in (", extents, ")");
  if (io.has_details()) flag(io, " as a tile operation", is_tile_operation);
  option(io, " layout ", layout);
  option(io, " wish ", wish);
  io.body(body);
  return true;
}

template <class Io>
bool spell(Io& io, Copy& op) {
  auto& [source, destination, barrier, multicast_rank, cache_policy, wish, cluster_mask] = op;
  if (!io.word("copy ")) return false;
  io(source, " -> ", destination);
  option(io, " on ", barrier);
  option(io, " multicast as ", multicast_rank);
  io.setting(" multicast to ", cluster_mask, 0);
  option(io, " cached by ", cache_policy);
  option(io, " wish ", wish);
  return true;
}

template <class Io>
bool spell(Io& io, Fill& op) {
  auto& [destination, value] = op;
  if (!io.word("fill ")) return false;
  io(destination, " with ", value);
  return true;
}

template <class Io>
bool spell(Io& io, Gemm& op) {
  auto& [a, b, c, transpose_a, transpose_b, clear, policy, atom, warps_m, warps_n, metadata,
         transpose_metadata] = op;
  if (!io.word("gemm ")) return false;
  io(c, " += ", a);
  flag(io, "^T", transpose_a);
  io(" ", b);
  flag(io, "^T", transpose_b);
  if (io.word(" sparse by ", op.is_sparse())) {
    io(metadata);
    flag(io, "^T", transpose_metadata);
  }
  if (io.word(" clear ", !is_int(clear, 0))) {
    io(clear);
  } else {
    clear = boolean(false);
  }
  means(io, " full-row", policy, WarpPolicy::FullRow);
  means(io, " full-column", policy, WarpPolicy::FullCol);
  if (io.word(" on ", !atom.empty())) io(Name{atom});
  if (io.word(" by ", warps_m != 1 || warps_n != 1)) io(warps_m, " x ", warps_n, " warps");
  return true;
}

template <class Io>
bool spell(Io& io, Async& op) {
  auto& [operation] = op;
  if (!io.word("start ")) return false;
  io.in_line(operation);
  return true;
}

template <class Io>
bool spell(Io& io, Await& op) {
  auto& [left_running, operands, accumulators] = op;
  if (!io.word("await gemms")) return false;
  io.setting(" but ", left_running, 0);
  option(io, " of (", operands, ")");
  option(io, " into (", accumulators, ")");
  return true;
}

template <class Io>
bool spell(Io& io, Pipe& op) {
  auto& [barriers, writers, readers, tma_bytes, gathers, blocks] = op;
  if (!io.word("open ")) return false;
  io(barriers, " for ", writers, " writers and ", readers, " readers");
  if (io.setting(" of ", tma_bytes, int64_t{0})) io(" bytes");
  flag(io, " gathered", gathers);
  if (io.setting(" across ", blocks, 1)) io(" blocks");
  return true;
}

template <class Io>
bool spell(Io& io, Handover& op) {
  using enum Handover::Step;
  auto& [step, pipe, slot] = op;
  if (!means(io, "acquire ", step, Acquire) && !means(io, "commit ", step, Commit) &&
      !means(io, "wait for ", step, Wait) && !means(io, "release behind ", step, ReleasePrevious) &&
      !means(io, "release ", step, Release) && !means(io, "advance ", step, Advance) &&
      !means(io, "drain ", step, Drain))
    return false;
  io(pipe, " at ", slot);
  return true;
}

template <class Io>
bool spell(Io& io, WarpRole& op) {
  auto& [threads, body] = op;
  if (!io.word("threads ")) return false;
  int last = threads.end() - 1;
  io(threads.first, " to ", last);
  threads.count = last + 1 - threads.first;
  io.body(body);
  return true;
}

template <class Io>
bool spell(Io& io, TileLoop& op) {
  auto& [scheduling, order, body, is_producer, mailbox] = op;
  auto& [concurrent, band, paired_axis, sloping_axis, rises] = order;
  if (!io.word("each tile")) return false;
  means(io, " static", scheduling, TileScheduling::Static);
  means(io, " dynamic", scheduling, TileScheduling::Dynamic);
  option(io, " through ", mailbox);
  flag(io, " as producer", is_producer);
  io(" of ", concurrent, " at once");
  io.setting(" in bands of ", band, int64_t{1});
  io.setting(" paired along ", paired_axis, -1);
  io.setting(" longest first along ", sloping_axis, -1);
  flag(io, " rising", rises);
  io.body(body);
  return true;
}

template <class Io>
bool spell(Io& io, Instruction& op) {
  auto& [opcode, operands, modifiers, completes, reads] = op;
  if (!io.choice(opcode)) return false;
  io(modifiers, "(", operands, ")");
  option(io, " completes (", completes, ")");
  option(io, " reads (", reads, ")");
  return true;
}

template <class Io>
bool spell(Io& io, Call& op) {
  auto& [function, arguments, result] = op;
  if (!io.word("extern ")) return false;
  io(Name{function}, "(", arguments, ")");
  option(io, " giving ", result);
  return true;
}

template <class Io>
bool spell(Io& io, Print& op) {
  auto& [texts, values, fails, goes_on] = op;
  if (flag(io, "report ", goes_on)) {
    fails = true;
  } else if (!flag(io, "fail ", fails) && !io.word("print ")) {
    return false;
  }
  io(Format{texts});
  option(io, " with ", values);
  return true;
}

template <class Io>
bool spell(Io& io, Kernel& op) {
  auto& [blocks, grid, thread, threads, body, sources, blocks_per_sm, cluster, warp, lane, leader,
         counts_by_warp, schedules_itself, splits, split, share] = op;
  if (!io.word("kernel ")) return false;
  io(Indices{blocks}, " in (", grid, ") on ", threads, " threads",
     Implied{" as ", thread, "thread"});
  if (io.word(" (", bool(warp)))
    io(New{warp, DType::I32}, ", ", New{lane, DType::I32}, ", ", New{leader, DType::Bool}, ")");
  option(io, " in clusters of (", cluster, ")");
  flag(io, " counted by warp", counts_by_warp);
  flag(io, " scheduled by hand", schedules_itself);
  if (io.word(" split ", splits != 1)) io(New{split, DType::I32}, " of ", splits);
  if (option(io, " streaming ", share.iterations)) {
    io(" from ", New{share.first, DType::I32}, " to ", New{share.end, DType::I32}, " through ",
       New{share.slot, DType::I32}, " of ", share.slots);
  }
  io.setting(" blocks per SM ", blocks_per_sm, 0);
  option(io, " including ", sources);
  io.body(body);
  return true;
}

template <class Io>
void spell(Io& io, PixelWalk& walk) {
  auto& [lower, upper, stride] = walk;
  io("from ", lower, " to ", upper, " by ", stride);
}

template <class Io>
bool spell(Io& io, MakeTensorMap& op) {
  auto& [map, tensor, extents, byte_strides, box, swizzle_bytes, walks] = op;
  if (!io.word("tensor map ")) return false;
  io(New{map, DType::TensorMap}, " of ", tensor, " extents [", extents, "] byte strides [",
     byte_strides, "] box [", box, "] swizzle ", swizzle_bytes);
  option(io, " im2col [", walks, "]");
  return true;
}

template <class Io>
bool spell(Io& io, Launch& op) {
  auto& [name, parameters, grid, block, block_count, thread, body, threads, shared_bytes, cluster,
         blocks_per_sm, persistent, distinct_buffers, cooperative, sources, communicates,
         uses_library, streamed] = op;
  flag(io, "persistent ", persistent);
  flag(io, "cooperative ", cooperative);
  if (!io.word("launch ")) return false;
  io(Name{name}, "(", parameters, ") grid ", grid, " cluster ", cluster, " threads ", threads,
     " shared ", shared_bytes, " as (", New{block, DType::I32}, " of ",
     New{block_count, DType::I32}, ", ", New{thread, DType::I32}, ")");
  io.setting(" blocks per SM ", blocks_per_sm, 0);
  flag(io, " distinct", distinct_buffers);
  flag(io, " communicating", communicates);
  flag(io, " by library", uses_library);
  option(io, " streaming [", streamed, "]");
  option(io, " including ", sources);
  io.body(body);
  return true;
}

template <class Io>
void spell(Io& io, Function& function) {
  auto& [name, parameters, body, loc, pointers, forbids_overlap, exact_float32] = function;
  io("function ", Name{name}, "(", Declared{parameters}, ")");
  option(io, " pointers (", pointers, ")");
  flag(io, " forbidding overlap", forbids_overlap);
  flag(io, " in exact float32", exact_float32);
  io.body(body);
}

/// Calls `attempt` with a blank node of each kind but Block, until it returns true. Store is first,
/// since a buffer may be named like a keyword.
template <class Attempt>
bool any_kind(Attempt attempt) {
  const auto any_of = [&](auto... blanks) { return (attempt(blanks) || ...); };
  return any_of(Store(), Let(), Allocate(), Update(), If(), For(), While(), Jump(), Parallel(),
                Copy(), Fill(), Gemm(), Async(), Await(), WarpRole(), TileLoop(), Pipe(),
                Handover(), Instruction(), Call(), Print(), Kernel(), MakeTensorMap(), Launch());
}

}  // namespace tw::syntax
