#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/expr.h"
#include "layout/fragment_layout.h"
#include "layout/panel_layout.h"

namespace tw {

/// Where a buffer lives, from the most public to the most private.
enum class Scope : uint8_t {
  Global,    ///< A tensor, seen by all blocks.
  Shared,    ///< A tile in memory that the threads of one block share.
  Fragment,  ///< A tile of one block, spread over the registers of its threads.
  Local,     ///< An array of one thread.
};

/// What a global buffer is to the team of ranks that makes a call.
enum class TeamRole : uint8_t {
  None,
  /// Over a symmetric tensor, with one more axis in front. That has no bounds and counts
  /// kRouteBytes, so it leads to the copies of mapped peers. It is not taken to alias the tensor.
  Window,
  /// Over a symmetric tensor, but holding two rows of int64 instead: for each rank of the team, its
  /// index in the tensor's window, and its rank in the world.
  Routes,
  State,    ///< The team's own symmetric uint64s, which are zero at first and are kept.
  Staging,  ///< Scratch memory that the library can send from and receive into.
};

struct BufferInfo {
  std::string name;  ///< For people only: any text, and not unique.
  DType dtype;
  Scope scope;
  std::vector<Expr> shape;      ///< At least one axis; constant unless the buffer is global.
  std::vector<Expr> strides{};  ///< In elements; global buffers only.
  std::optional<FragmentLayout> fragment{};  ///< Set on fragments by layout inference.
  std::optional<PanelLayout> panels{};       ///< Without it, a tile is dense and row-major.
  std::optional<FragmentLayout> wish{};      ///< The program's layout for a fragment.
  bool stands_in = false;        ///< The compiler made it, to hold a fragment's elements in memory.
  bool ordered_by_hand = false;  ///< The program has all the barriers that its uses need.
  bool unguarded = false;        ///< The program keeps within it, so it needs no tests.
  bool escapes = false;          ///< The program sees its addresses, so its layout is settled.
  bool is_pinned = false;        ///< The program keeps its address, so it must stay in one place.
  bool holds_pairs = false;      ///< Each of its bytes has two 4-bit elements of another tensor.
  bool holds_barriers = false;   ///< Its elements are mbarriers.
  bool is_all_memory = false;    ///< It starts at address 0, and stands for what pointers point at.
  /// Global int32s that the runtime keeps from call to call. Each launch finds them zero, and must
  /// leave them so. A launch that a graph records has none: the address is then 0.
  bool is_counter = false;
  TeamRole role = TeamRole::None;

  /// For reports: the tile that lowering has turned into this, by flattening it or by putting axes
  /// in front.
  std::shared_ptr<const BufferInfo> made_from{};
  int first_thread = 0;  ///< Of a fragment and its registers: the one that the layout counts from.
};

/// A named piece of storage. Two buffers are the same only if they are the same object.
class Buffer {
 public:
  Buffer() = default;

  /// A global buffer without strides gets those of dense row-major storage.
  explicit Buffer(BufferInfo info);
  Buffer(std::string name, DType dtype, Scope scope, const std::vector<int64_t>& shape);

  explicit operator bool() const { return node_ != nullptr; }
  const BufferInfo& operator*() const { return node_->info; }
  const BufferInfo* operator->() const { return &node_->info; }

  int rank() const { return static_cast<int>(node_->info.shape.size()); }
  bool in(Scope scope) const { return node_->info.scope == scope; }

  /// For buffers of constant shape: that shape, and the elements stored, padding included.
  std::vector<int64_t> static_shape() const;
  int64_t storage_size() const;
  int64_t storage_bytes() const { return storage_size() * bytes(node_->info.dtype); }

  /// For a fragment that has a layout: the local array in which each thread keeps its part.
  Buffer registers() const;

  const void* id() const { return node_.get(); }
  bool operator==(const Buffer& other) const { return node_ == other.node_; }
  bool operator<(const Buffer& other) const { return node_->serial < other.node_->serial; }

 private:
  struct Node {
    BufferInfo info;
    uint64_t serial;
    std::shared_ptr<const Node> registers;
  };

  std::shared_ptr<const Node> node_;
};

/// Reads an element. At tile level there is an index per axis, and a global element out of bounds
/// reads as zero. At thread level the one index is an offset in elements, and must be in bounds.
/// A vector load reads elements that are consecutive in memory; on a GPU it must be aligned.
struct Load {
  static constexpr ExprKind kKind = ExprKind::Load;
  Buffer buffer;
  std::vector<Expr> indices;
};

/// Where an element is, as an operand of an instruction; indexed like a load. For a shared buffer
/// it is a uint32, the byte address in the block's shared memory, and fit for arithmetic. For a
/// global one it is a uint64 pointer, and for a local one it names a run of registers.
struct Address {
  static constexpr ExprKind kKind = ExprKind::Address;
  Buffer buffer;
  std::vector<Expr> indices;
};

/// A box of constant size within a buffer, seen as a tile that may have fewer axes.
struct Region {
  Buffer buffer;
  std::vector<Expr> origin;    ///< One index per axis of the buffer.
  std::vector<int64_t> shape;  ///< The tile's shape.
  std::vector<int> axes;       ///< The buffer's axis for each axis of the tile, ascending.

  static Region whole(const Buffer& buffer);

  int rank() const { return static_cast<int>(shape.size()); }
  bool is_whole() const;

  /// The buffer's indices for the tile's element at `coordinates`.
  std::vector<Expr> at(const std::vector<Expr>& coordinates) const;

  /// The part of this region that has `extents` and starts at `corner`.
  Region part(const std::vector<Expr>& corner, std::vector<int64_t> extents) const;

  /// The box's size along an axis of the buffer.
  int64_t extent_on(int buffer_axis) const;
};

std::string to_string(Scope scope);

}  // namespace tw
