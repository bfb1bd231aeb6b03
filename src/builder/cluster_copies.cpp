/// The builder's copies into the shared memory of other blocks.

#include <algorithm>
#include <bit>
#include <numeric>

#include "builder/builder.h"
#include "builder/loops.h"
#include "ir/operators.h"
#include "support/integer.h"

namespace tw {
namespace {

/// The most that a thread stores at once, and what a bulk copy is made of.
constexpr int64_t kPieceBytes = 16;
constexpr int64_t kRegisterBytes = 4;

/// In elements, if the tile lies row by row.
int64_t stride_of(const Buffer& tile, int axis) {
  const std::vector<int64_t> shape = tile.static_shape();
  return product(std::vector(shape.begin() + axis + 1, shape.end()));
}

/// How many of a region's last axes make one run of memory.
int dense_axes(const Region& region) {
  int count = 0;
  int64_t run = 1;
  for (int axis = region.rank() - 1; axis >= 0; run *= region.shape[axis--], ++count) {
    if (stride_of(region.buffer, region.axes[axis]) != run) break;
  }
  return count;
}

}  // namespace

class ClusterCopy {
 public:
  ClusterCopy(Builder& b, const View& source, const View& destination)
      : b_(b), source_(source), destination_(destination) {
    b.use_cluster("a copy to other blocks");
    const Builder::Pairing pairs = b.pair_up("T.copy_cluster", source, destination);
    const auto is_constant = [](const Expr& extent) { return as_int(extent) > 0; };
    if (!std::ranges::all_of(pairs.extents, is_constant) ||
        std::ranges::count(pairs.clipped, true) > 0)
      b.refuse("a copy to other blocks must have a constant, positive size");
    const auto side = [&](const char* name, const View& view, const std::vector<int>& axes) {
      const View fixed = b.snapshot(name, view);
      return axes.empty() ? b.region(fixed, {view.buffer.rank() - 1}, {i32(1)})
                          : b.region(fixed, axes, pairs.extents);
    };
    from_ = side("source", pairs.source, pairs.from);
    to_ = side("destination", pairs.destination, pairs.to);
  }

  void send(const Expr& rank, const Expr& barrier) {
    require_source(Scope::Shared, "a copy to another block goes between shared tiles");
    settle(to_.buffer);
    if (!barrier) return store_by_threads(rank);
    if (!suits_bulk_copy()) {
      store_by_threads(rank);
      return arrive_for_all(Opcode::MbarrierArriveRemote, {barrier, rank});
    }
    settle(from_.buffer);
    // PTX has no bulk copy within a block.
    b_.begin_if(ne(rank, b_.cluster_rank()));
    start_bulk_copies(rank, barrier);
    b_.begin_else();
    b_.for_each_point(i32s(to_.shape), true, [&](const std::vector<Expr>& point) {
      b_.store(to_.buffer, to_.at(point), load(from_.buffer, from_.at(point)));
    });
    arrive_for_all(Opcode::MbarrierArrive, {barrier});
    b_.end();
  }

  void multicast(int64_t mask, const std::optional<View>& barrier) {
    require_source(Scope::Global, "a multicast goes from a tensor to a shared tile");
    const int64_t size = product(b_.kernel_.cluster);
    if (mask < 1 || mask >> size != 0)
      b_.refuse("the mask ", mask, " must name some of the cluster's ", size,
                " blocks, and no others");
    const auto ranks = static_cast<uint32_t>(mask);
    const Expr is_named = ne(binary(BinaryOp::Shr, i32(mask), b_.cluster_rank()) % 2, 0);
    b_.begin_if(std::popcount(ranks) == size ? boolean(true) : is_named);
    barrier ? start_multicast(ranks, b_.barrier_address(*barrier)) : finish_multicast(ranks);
    b_.begin_else();
    barrier ? b_.start_copy(source_, destination_, barrier) : b_.copy(source_, destination_);
    b_.end();
  }

 private:
  void require_source(Scope scope, std::string_view rule) const {
    if (from_.buffer.in(scope) && to_.buffer.in(Scope::Shared)) return;
    b_.refuse(rule, ", but '", from_.buffer->name, "' is ", from_.buffer->scope, " and '",
              to_.buffer->name, "' is ", to_.buffer->scope);
  }

  /// Keeps a tile in one place, and in the layout that is known by now.
  void settle(const Buffer& tile) {
    b_.kernel_.escaping[tile] = true;
    b_.kernel_.sent.insert(b_.aliases_.storage_of(tile));
  }

  const TileWish* wish_for(const Buffer& tile) const {
    const auto found = b_.kernel_.tile_layouts.find(b_.aliases_.storage_of(tile));
    return found == b_.kernel_.tile_layouts.end() ? nullptr : &found->second;
  }

  /// The length of the aligned pieces that the rows of a region are known to consist of.
  int64_t piece_of(const Region& region) const {
    const Buffer& tile = region.buffer;
    const TileWish* wish = wish_for(tile);
    if (dense_axes(region) == 0 || b_.aliases_.is_arranged(tile) || (wish && wish->line_bytes == 0))
      return 1;
    int64_t piece = std::gcd(kPieceBytes / bytes(tile->dtype), region.shape.back());
    for (int axis = 0; axis + 1 < region.rank(); ++axis)
      piece = std::gcd(piece, stride_of(tile, region.axes[axis]));
    Expr start = i32(0);
    for (int axis = 0; axis < tile.rank(); ++axis)
      start = start + cast(DType::I32, region.origin[axis]) * stride_of(tile, axis);
    while (!b_.definitions_.is_multiple(start, piece)) piece /= 2;
    return piece;
  }

  bool suits_bulk_copy() const {
    const auto suits = [&](const Region& side) {
      return !wish_for(side.buffer) && piece_of(side) * element_bytes() == kPieceBytes;
    };
    return from_.buffer->dtype == to_.buffer->dtype && suits(from_) && suits(to_);
  }

  int64_t element_bytes() const { return bytes(to_.buffer->dtype); }
  Expr total_bytes() const { return i32(product(to_.shape) * element_bytes()); }

  Stmt instruction(Opcode opcode, std::vector<Expr> operands, Modifiers modifiers = {}) const {
    return {b_.loc_, Instruction{opcode, std::move(operands), modifiers}};
  }

  /// By the first of the threads that share the copy.
  void once(const Stmt& s) {
    b_.for_each_point({i32(1)}, true, [&](const std::vector<Expr>&) { b_.emit(s); });
  }

  void arrive_for_all(Opcode opcode, std::vector<Expr> operands) {
    b_.barrier();
    once(instruction(opcode, std::move(operands)));
  }

  void store_by_threads(const Expr& rank) {
    const int64_t piece = piece_of(to_);
    std::vector<int64_t> pieces = to_.shape;
    pieces.back() /= piece;
    b_.for_each_point(i32s(pieces), true, [&](std::vector<Expr> point) {
      const Buffer registers =
          b_.allocate("piece", to_.buffer->dtype, Scope::Local,
                      {i32(std::max(piece, kRegisterBytes / element_bytes()))});
      point.back() = point.back() * piece;
      const Expr place = address(to_.buffer, to_.at(point));
      const Expr lane = b_.begin_for("e", i32(0), i32(piece), i32(1), LoopKind::Vectorized);
      point.back() = point.back() + cast(DType::I32, lane);
      b_.store(registers, {lane}, load(from_.buffer, from_.at(point)));
      b_.end();
      b_.emit(instruction(Opcode::StoreRemote, {place, address(registers, {i32(0)}), rank},
                          {.count = static_cast<int>(piece * element_bytes())}));
    });
    // The other block may hand the tile to wgmma or to a bulk copy.
    b_.emit(instruction(Opcode::FenceProxyAsync, {}, {.cluster_wide = true}));
  }

  void start_bulk_copies(const Expr& rank, const Expr& barrier) {
    const auto first_dense = to_.shape.end() - std::min(dense_axes(from_), dense_axes(to_));
    const int64_t run = product(std::vector(first_dense, to_.shape.end()));
    const Stmt copies = loop_over(
        std::vector(to_.shape.begin(), first_dense), false, b_.loc_, [&](std::vector<Expr> corner) {
          corner.resize(to_.rank(), i32(0));
          return instruction(Opcode::CopyRemote, {address(to_.buffer, to_.at(corner)),
                                                  address(from_.buffer, from_.at(corner)), barrier,
                                                  i32(run * element_bytes()), rank});
        });
    once(block(
        {instruction(Opcode::MbarrierArriveExpectRemote, {barrier, total_bytes(), rank}), copies}));
  }

  void begin_if_first_of(uint32_t ranks) {
    b_.begin_if(eq(b_.cluster_rank(), std::countr_zero(ranks)));
  }

  void start_multicast(uint32_t ranks, const Expr& barrier) {
    const Copy copy{.source = from_,
                    .destination = to_,
                    .barrier = barrier,
                    .cluster_mask = static_cast<int>(ranks)};
    begin_if_first_of(ranks);
    b_.emit({b_.loc_, Async{{b_.loc_, copy}}});
    b_.begin_else();
    once(instruction(Opcode::MbarrierExpect, {barrier, total_bytes()}));
    b_.end();
  }

  /// A pipe of one slot: the first block starts the copy when all are done with the tile.
  void finish_multicast(uint32_t ranks) {
    const Buffer pipe =
        b_.allocate_cluster_barriers(to_.buffer->name + "_multicast", {std::popcount(ranks), 1});
    const Expr empty = address(pipe, {i32(0)});
    const Expr full = address(pipe, {i32(1)});
    const Buffer phase("phase", DType::I32, Scope::Local, {1});
    const Expr parity = load(phase, {i32(0)});
    const auto set_phase = [&](const Expr& value) {
      return Stmt(b_.loc_, Store{phase, {i32(0)}, value});
    };
    b_.kernel_.beginning =
        block({b_.kernel_.beginning, {b_.loc_, Allocate{phase}}, set_phase(i32(0))});

    arrive_for_all(Opcode::MbarrierArriveRemote, {empty, i32(std::countr_zero(ranks))});
    begin_if_first_of(ranks);
    b_.emit(instruction(Opcode::MbarrierWait, {empty, parity}));
    b_.end();
    start_multicast(ranks, full);
    once(instruction(Opcode::MbarrierArrive, {full}));
    b_.emit(instruction(Opcode::MbarrierWait, {full, parity}));
    b_.emit(set_phase(parity ^ 1));
  }

  Builder& b_;
  const View &source_, &destination_;
  Region from_, to_;
};

void Builder::copy_remotely(const View& source, const View& destination, const Expr& rank,
                            const std::optional<View>& barrier) {
  ClusterCopy copy(*this, source, destination);
  const Expr place = barrier ? barrier_address(snapshot("barrier", *barrier)) : Expr();
  copy.send(checked_rank(rank), place);
}

void Builder::store_remotely(const View& element, const Expr& value, const Expr& rank) {
  const Buffer& tile = element.buffer;
  if (!tile.in(Scope::Shared) || !element.is_element() || bytes(tile->dtype) != kRegisterBytes)
    refuse("a store to another block goes to a word of a shared tile");
  kernel_.escaping[tile] = true;
  kernel_.sent.insert(aliases_.storage_of(tile));
  const Buffer word = allocate("word", tile->dtype, Scope::Local, {i32(1)});
  store(word, {i32(0)}, value);
  emit({loc_,
        Instruction{Opcode::StoreRemote,
                    {address(tile, element.origin), address(word, {i32(0)}), checked_rank(rank)},
                    {.count = kRegisterBytes}}});
}

void Builder::multicast(const View& source, const View& destination, int64_t mask,
                        const std::optional<View>& barrier) {
  ClusterCopy(*this, source, destination).multicast(mask, barrier);
}

}  // namespace tw
