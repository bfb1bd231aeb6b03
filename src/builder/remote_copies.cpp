/// Puts and gets of tiles.

#include <algorithm>
#include <utility>

#include "builder/remote.h"
#include "ir/operators.h"

namespace tw {
namespace {

/// A thread loads up to this much before it stores any, so that the loads are under way together.
constexpr int64_t kMostInRegisters = 128;

/// What goes between two tensors is staged in pieces of up to this size.
constexpr int64_t kStagedBytes = 128 << 10;

Expr wide(const Expr& e) { return cast(DType::I64, e); }

std::optional<int64_t> constant_size(const std::vector<Expr>& extents) {
  int64_t size = 1;
  for (const Expr& extent : extents) {
    if (!as_int(extent) || __builtin_mul_overflow(size, *as_int(extent), &size))
      return std::nullopt;
  }
  return size;
}

}  // namespace

Remote::Box Remote::Box::from(const std::vector<Expr>& corner) const {
  return {buffer, Region{buffer, origin, std::vector<int64_t>(axes.size()), axes}.at(corner), axes};
}

View Remote::Box::view(const std::vector<Expr>& extents) const {
  View result{buffer, origin, std::vector<Expr>(origin.size())};
  for (size_t i = 0; i < axes.size(); ++i) result.extents[axes[i]] = extents[i];
  return result;
}

Expr Remote::Box::is_inside(const std::vector<Expr>& extents) const {
  std::vector<Expr> last = extents;
  for (Expr& index : last) index = index - 1;
  return both(in_bounds(buffer, origin), in_bounds(buffer, from(last).origin));
}

void Remote::put(const View& source, const View& destination, const Expr& peer, bool blocks,
                 const std::optional<Signal>& signal) {
  Transfer t = describe("T.comm.put", source, destination, false);
  t.defers = !blocks;
  t.peer = rank_operand(peer);
  if (signal) {
    const View at = signal_operand(signal->element);
    t.signal = {at, operand(cast(at.buffer->dtype, signal->value)), signal->adds};
  }
  transfer(t);
}

void Remote::get(const View& source, const View& destination, const Expr& peer, bool blocks) {
  Transfer t = describe("T.comm.get", source, destination, true);
  t.defers = !blocks;
  t.peer = rank_operand(peer);
  transfer(t);
}

Remote::Transfer Remote::describe(std::string_view what, const View& source,
                                  const View& destination, bool gets) {
  Builder::Pairing pairs = b_.pair_up(what, source, destination);
  b_.require_whole_block(what);
  for (size_t i = 0; i < pairs.extents.size(); ++i) {
    Expr& extent = pairs.extents[i];
    if (pairs.clipped[i])
      extent = index_binary(BinaryOp::Min, extent, pairs.destination.extents[pairs.to[i]]);
    extent = operand(extent);
  }
  if (pairs.extents.empty())
    pairs = {
        source, destination, {source.buffer.rank() - 1}, {destination.buffer.rank() - 1}, {i32(1)}};

  const View remote = symmetric(gets ? pairs.source : pairs.destination,
                                cat(gets ? "the source of " : "the destination of ", what));
  View local = gets ? pairs.destination : pairs.source;
  if (local.buffer.in(Scope::Local))
    b_.refuse(what, " is the whole block's work, but each thread has its own '", local.buffer->name,
              "'");
  for (Expr& index : local.origin) index = operand(index);
  return {{local.buffer, local.origin, gets ? pairs.to : pairs.from},
          {remote.buffer, remote.origin, gets ? pairs.from : pairs.to},
          pairs.extents,
          {},
          gets};
}

/// The library works on a local tensor itself only if the program has promised to leave that alone.
void Remote::transfer(const Transfer& given) {
  const Buffer& local = given.local.buffer;
  Transfer t = given, blocking = given;
  blocking.defers = false;
  t.defers &= local.in(Scope::Global);
  if (t.defers) {
    symmetric(t.local.view(t.extents), "the local side of an operation that does not block");
    t.defers = local->dtype == t.remote.buffer->dtype;
  }
  const auto through_library = [&] {
    if (!t.defers) return through_staging(blocking);
    b_.begin_if(both(t.local.is_inside(t.extents), t.remote.is_inside(t.extents)));
    by_library(t);
    b_.begin_else();
    through_staging(blocking);
    b_.end();
  };
  bracketed(false, [&] { either_way([&] { through_window(t); }, through_library); });
}

void Remote::through_window(const Transfer& t) {
  View from = t.local.view(t.extents);
  View to = in_window(t.remote.view(t.extents), t.peer);
  if (t.gets) std::swap(from, to);
  const int64_t size = constant_size(t.extents).value_or(0);
  if (t.local.buffer.in(Scope::Global) && size > 1 &&
      size <= kMostInRegisters * b_.threads() / bytes(to.buffer->dtype)) {
    const View held =
        View::whole(b_.allocate("in_transit", to.buffer->dtype, Scope::Fragment, t.extents));
    b_.copy(std::exchange(from, held), held);
  }
  b_.copy(from, to);
  if (!t.signal) return;
  b_.barrier();
  once([&] { send(*t.signal, t.peer); });
}

/// A tile goes in one piece, and a box of a tensor in as many as it needs.
void Remote::through_staging(const Transfer& t) {
  const Buffer& local = t.local.buffer;
  std::vector<int64_t> shape(t.extents.size());
  int64_t room = kStagedBytes / bytes(t.remote.buffer->dtype);
  bool is_whole = true;
  for (size_t i = shape.size(); i-- > 0;) {
    const int64_t most = local.in(Scope::Global) ? room : *as_int(local->shape[t.local.axes[i]]);
    shape[i] = std::clamp<int64_t>(as_int(t.extents[i]).value_or(most), 1, most);
    room = std::max<int64_t>(room / shape[i], 1);
    is_whole &= !local.in(Scope::Global) || is_int(t.extents[i], shape[i]);
  }
  if (is_whole) return stage_piece(t, shape);

  Transfer piece = t;
  std::vector<Expr> corner;
  for (size_t i = 0; i < shape.size(); ++i) {
    corner.push_back(b_.begin_for("piece", i32(0), t.extents[i], i32(shape[i])));
    piece.extents[i] = b_.bind("count", min(wide(t.extents[i]) - wide(corner[i]), shape[i]));
  }
  piece.local = t.local.from(corner);
  piece.remote = t.remote.from(corner);
  piece.signal.reset();
  stage_piece(piece, shape);
  b_.barrier();
  for (size_t i = 0; i < shape.size(); ++i) b_.end();
  signal_afterwards(t);
}

void Remote::stage_piece(const Transfer& piece, const std::vector<int64_t>& shape) {
  const Buffer& remote = piece.remote.buffer;
  BufferInfo info{remote->name + "_staging", remote->dtype, Scope::Global, i32s(shape)};
  info.shape.insert(info.shape.begin(), b_.kernel_.blocks);
  info.unguarded = true;
  info.role = TeamRole::Staging;
  Transfer staged = piece;
  staged.local = {Buffer(info), {b_.kernel_.block}, {}};
  for (int axis = 1; axis <= std::ssize(shape); ++axis) {
    staged.local.origin.push_back(i32(0));
    staged.local.axes.push_back(axis);
  }
  b_.emit_on_host({b_.loc_, Allocate{staged.local.buffer}});
  b_.in_scope_.insert(staged.local.buffer.id());

  const auto copy = [&](const Box& from, const Box& to) {
    b_.for_each_point(i32s(shape), true, [&](const std::vector<Expr>& point) {
      Expr is_wanted = boolean(true);
      for (size_t i = 0; i < point.size(); ++i) {
        if (!is_int(piece.extents[i], shape[i]))
          is_wanted = both(is_wanted, index_binary(BinaryOp::Lt, point[i], piece.extents[i]));
      }
      Expr value = tw::load(from.buffer, from.from(point).origin);
      if (piece.gets)
        value = select(in_bounds(remote, piece.remote.from(point).origin), value,
                       constant(value.type(), 0));
      when(is_wanted, [&] { b_.store(to.buffer, to.from(point).origin, value); });
    });
  };
  if (!piece.gets) {
    copy(piece.local, staged.local);
    b_.barrier();
  }
  by_library(staged);
  if (!piece.gets) return;
  b_.barrier();
  copy(staged.local, piece.local);
}

/// Moves the part of a box that is inside the remote tensor, as rows of adjacent bytes.
void Remote::by_library(Transfer t) {
  const Buffer remote = t.remote.buffer;
  std::vector<Expr> skipped, counts;
  Expr has_any = boolean(true);
  for (size_t i = 0; i < t.extents.size(); ++i) {
    const Expr start = wide(t.remote.origin[t.remote.axes[i]]);
    const Expr end = min(wide(t.extents[i]), wide(remote->shape[t.remote.axes[i]]) - start);
    skipped.push_back(b_.snapshot("skipped", max(0 - start, 0)));
    counts.push_back(b_.snapshot("count", end - skipped[i]));
    has_any = both(has_any, lt(0, counts[i]));
  }
  t.local = t.local.from(skipped);
  t.remote = t.remote.from(skipped);
  has_any = b_.bind("has_any", both(has_any, in_bounds(remote, t.remote.origin)));

  const int64_t element = bytes(remote->dtype);
  const auto stride = [&](const Box& box) {
    return box.buffer->strides[box.axes[counts.size() - 1]];
  };
  Expr row_bytes = i64(element), rows = i64(1), remote_pitch = i64(0), local_pitch = i64(0);
  if (is_int(stride(t.local), 1) && is_int(stride(t.remote), 1)) {
    row_bytes = counts.back() * element;
    counts.pop_back();
  }
  if (!counts.empty()) {
    rows = counts.back();
    remote_pitch = stride(t.remote) * element;
    local_pitch = stride(t.local) * element;
    counts.pop_back();
  }

  std::vector<Expr> corner(t.extents.size(), i32(0));
  for (size_t i = 0; i < counts.size(); ++i)
    corner[i] = b_.begin_for("i", i32(0), counts[i], i32(1));
  std::vector<Expr> operands{world().link,
                             address(remote, t.remote.from(corner).origin),
                             address(t.local.buffer, t.local.from(corner).origin),
                             select(has_any, rows, i64(0)),
                             row_bytes,
                             remote_pitch,
                             local_pitch,
                             world_rank(remote, t.peer)};
  Modifiers how{.defers = t.defers};
  if (t.signal && counts.empty()) {
    operands.push_back(address(t.signal->element.buffer, t.signal->element.origin));
    operands.push_back(cast(DType::U64, t.signal->value));
    how.count = static_cast<int>(t.signal->adds ? RemoteAction::Add : RemoteAction::Set);
  }
  run(t.gets ? Opcode::RemoteGet : Opcode::RemotePut, operands, how);
  expect_quiet();
  if (counts.empty()) return;
  for (size_t i = 0; i < counts.size(); ++i) b_.end();
  b_.barrier();
  signal_afterwards(t);
}

void Remote::signal_afterwards(const Transfer& t) {
  if (!t.signal) return;
  once([&] {
    run(Opcode::RemoteFence, {world().link});
    send(*t.signal, t.peer);
  });
}

}  // namespace tw
