#pragma once

#include <map>

#include "ir/stmt.h"

namespace tw {

/// Where a buffer's elements are, if not in row-major order.
struct Arrangement {
  std::vector<Var> indices;
  Expr offset;
};

/// Buffers that have no storage of their own. Each is another shape or type for the bits of an
/// existing one, taken in row-major order, or for the memory at a pointer.
class Aliases {
 public:
  void add(const Buffer& alias, const Buffer& of, std::optional<Arrangement> arrangement = {});
  void add_at(const Buffer& alias, const Expr& pointer);

  bool is_arranged(const Buffer& buffer) const {
    return contains(buffer) && entries_.at(buffer).arrangement;
  }
  bool contains(const Buffer& buffer) const { return entries_.contains(buffer); }
  Buffer storage_of(const Buffer& buffer) const {
    return contains(buffer) ? entries_.at(buffer).storage : buffer;
  }

  /// Sends every use of an alias in a kernel to its storage. A tensor's alias has bounds of its
  /// own. A tile that is written through a narrower type is stored as that, so that neighbours can
  /// be written at once.
  Stmt resolve(const Stmt& body);

  /// The buffers through which pointers are followed, for the function to allocate.
  const std::map<DType, Buffer>& memories() const { return memories_; }

 private:
  struct Entry {
    Buffer storage;
    Expr pointer{};  ///< An int64, if the storage is all of memory.
    std::optional<Arrangement> arrangement{};
  };

  Buffer memory(DType dtype);
  Expr position(const Buffer& alias, const std::vector<Expr>& indices, int first = 0) const;
  Stmt narrow_storage(const Stmt& body);
  Stmt spell_out(const Stmt& s) const;
  std::vector<Expr> place(const Buffer& alias, const std::vector<Expr>& indices,
                          int part = 0) const;
  Expr read(const Load& op) const;
  Stmt write(const Store& op, const SourceLoc& loc);
  Stmt write_half_byte(const Store& op, const SourceLoc& loc);

  std::map<Buffer, Entry> entries_;
  std::map<DType, Buffer> memories_;
};

}  // namespace tw
