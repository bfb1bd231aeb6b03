#pragma once

#include <map>

#include "ir/stmt.h"

namespace tw {

/// Buffers that are other shapes for the elements of an existing one, taken in row-major order.
class Aliases {
 public:
  void add(const Buffer& alias, const Buffer& of) { storage_[alias] = storage_of(of); }
  bool contains(const Buffer& buffer) const { return storage_.contains(buffer); }
  Buffer storage_of(const Buffer& buffer) const {
    return contains(buffer) ? storage_.at(buffer) : buffer;
  }

  /// Sends every load, store and update of an alias to its storage. A tensor's alias has bounds of
  /// its own.
  Stmt resolve(const Stmt& body) const;

 private:
  std::vector<Expr> place(const Buffer& alias, const std::vector<Expr>& indices) const;

  std::map<Buffer, Buffer> storage_;
};

}  // namespace tw
