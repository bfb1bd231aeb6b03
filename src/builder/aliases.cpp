#include "builder/aliases.h"

#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "builder/loops.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

Expr exists(const Buffer& alias, const std::vector<Expr>& indices) {
  return alias.in(Scope::Global) ? in_bounds(alias, indices) : boolean(true);
}

Stmt where(const Expr& condition, const Stmt& s) {
  return is_int(condition, 1) ? s : Stmt(s.loc(), If{condition, s});
}

/// An element's place in row-major order, counting from the axis `first`.
Expr number_of(const Buffer& buffer, const std::vector<Expr>& indices, int first = 0) {
  const DType type = buffer.in(Scope::Global) ? DType::I64 : DType::I32;
  Expr number = constant(type, 0);
  for (int axis = first; axis < buffer.rank(); ++axis) {
    number = number * cast(type, buffer->shape[axis]) + cast(type, indices[axis]);
  }
  return number;
}

/// How many leading axes, short of the last, two buffers have alike.
int common_axes(const Buffer& a, const Buffer& b) {
  int count = 0;
  while (count + 1 < std::min(a.rank(), b.rank()) && equal(a->shape[count], b->shape[count]))
    ++count;
  return count;
}

Expr bits_of(const Expr& value) { return bitcast(unsigned_like(value.dtype()), value); }

/// The value of a narrower type that starts at a bit of `whole`.
Expr extract(DType type, const Expr& whole, const Expr& first_bit) {
  const Expr all = bits_of(whole);
  const Expr low =
      cast(unsigned_like(type), binary(BinaryOp::Shr, all, cast(all.dtype(), first_bit)));
  return bitcast(type, bits(type) == 4 ? binary(BinaryOp::And, low, 15) : low);
}

/// The value that narrower ones make up, the first in the low bits.
Expr assemble(DType type, const std::vector<Expr>& parts) {
  Expr whole = constant(unsigned_like(type), 0);
  int shift = 0;
  for (const Expr& part : parts) {
    whole = either(whole, binary(BinaryOp::Shl, cast(whole.dtype(), bits_of(part)), shift));
    shift += bits(part.dtype());
  }
  return bitcast(type, whole);
}

}  // namespace

void Aliases::add(const Buffer& alias, const Buffer& of, std::optional<Arrangement> arrangement) {
  const Entry entry = contains(of) ? entries_.at(of) : Entry{of};
  if (entry.pointer) return add_at(alias, entry.pointer);
  entries_[alias] = {entry.storage, {}, std::move(arrangement)};
}

void Aliases::add_at(const Buffer& alias, const Expr& pointer) {
  entries_[alias] = {memory(bits(alias->dtype) == 4 ? DType::U8 : alias->dtype), pointer};
}

Buffer Aliases::memory(DType dtype) {
  Buffer& buffer = memories_[dtype];
  if (!buffer) {
    buffer = Buffer(BufferInfo{.name = "memory",
                               .dtype = dtype,
                               .scope = Scope::Global,
                               .shape = {i64(int64_t{1} << 59)},
                               .unguarded = true,
                               .is_all_memory = true});
  }
  return buffer;
}

/// How many elements come before one, counting from the axis `first`.
Expr Aliases::position(const Buffer& alias, const std::vector<Expr>& indices, int first) const {
  const Entry& entry = entries_.at(alias);
  if (entry.arrangement) {
    Substitution point;
    for (int axis = 0; axis < alias.rank(); ++axis)
      point[entry.arrangement->indices[axis]] =
          cast(entry.arrangement->offset.dtype(), indices[axis]);
    return substitute(entry.arrangement->offset, point);
  }
  if (!entry.pointer) return number_of(alias, indices, first);
  Expr number = i64(0);
  for (int axis = 0; axis < alias.rank(); ++axis)
    number = number + cast(DType::I64, indices[axis]) * alias->strides[axis];
  return number;
}

/// The storage's element that holds an alias's, or that holds this part of it.
std::vector<Expr> Aliases::place(const Buffer& alias, const std::vector<Expr>& indices,
                                 int part) const {
  const auto& [storage, pointer, arrangement] = entries_.at(alias);
  const int own = bits(alias->dtype);
  const int stored = bits(storage->dtype);
  const int first = pointer || arrangement ? 0 : common_axes(alias, storage);
  Expr number = position(alias, indices, first);
  number = own >= stored ? number * (own / stored) + part : number / (stored / own);
  if (pointer) return {pointer / bytes(storage->dtype) + number};

  std::vector<Expr> result(indices.begin(), indices.begin() + first);
  result.resize(storage.rank());
  // A tensor's last index stays as narrow as it was, which TMA and vectors like.
  if (!arrangement && first + 1 == alias.rank() && first + 1 == storage.rank()) {
    result.back() =
        own >= stored ? indices.back() * (own / stored) + part : indices.back() / (stored / own);
    return result;
  }
  for (int axis = storage.rank() - 1; axis >= first; --axis) {
    const Expr extent = cast(number.dtype(), storage->shape[axis]);
    result[axis] = axis == first ? number : number % extent;
    number = number / extent;
  }
  return result;
}

Expr Aliases::read(const Load& op) const {
  const Buffer storage = storage_of(op.buffer);
  const DType type = op.buffer->dtype;
  const int ratio = bits(type) / bits(storage->dtype);
  std::vector<Expr> parts;
  for (int part = 0; part < std::max(ratio, 1); ++part)
    parts.push_back(load(storage, place(op.buffer, op.indices, part)));
  const int within = bits(storage->dtype) / bits(type);
  const Expr value =
      ratio == 1  ? bitcast(type, parts[0])
      : ratio > 1 ? assemble(type, parts)
                  : extract(type, parts[0], position(op.buffer, op.indices) % within * bits(type));
  return select(exists(op.buffer, op.indices), value, constant(type, 0));
}

Stmt Aliases::write(const Store& op, const SourceLoc& loc) {
  const Buffer storage = storage_of(op.buffer);
  const int ratio = bits(op.buffer->dtype) / bits(storage->dtype);
  if (ratio == 0) return write_half_byte(op, loc);
  if (ratio == 1)
    return {loc, Store{storage, place(op.buffer, op.indices), bitcast(storage->dtype, op.value)}};
  // The parts must not see each other's stores.
  const Var value("value", op.value.type());
  std::vector<Stmt> stmts{{loc, Let{value, op.value}}};
  std::vector<Expr> indices = op.indices;
  for (Expr& index : indices) {
    if (!reads_memory(index)) continue;
    const Var name("index", index.type());
    stmts.emplace_back(loc, Let{name, std::exchange(index, name)});
  }
  for (int part = 0; part < ratio; ++part) {
    stmts.emplace_back(
        loc, Store{storage, place(op.buffer, indices, part),
                   extract(storage->dtype, value, i32(int64_t{part} * bits(storage->dtype)))});
  }
  return block(stmts);
}

/// Another thread may be writing the other half of a tensor's byte, so this is done by atomic
/// operations on the word around it.
Stmt Aliases::write_half_byte(const Store& op, const SourceLoc& loc) {
  const auto& [storage, pointer, arrangement] = entries_.at(op.buffer);
  const std::vector<Expr> element = place(op.buffer, op.indices);
  const Expr first_bit = position(op.buffer, op.indices) % 2 * 4;
  const Expr byte = pointer ? element[0] : cast(DType::I64, address(storage, element));

  const Var shift("shift", DType::U32);
  const Var word("word", DType::I64);
  const Var value("value", DType::U32);
  const Expr mask = binary(BinaryOp::Shl, constant(DType::U32, 15), shift);
  return block(
      {{loc, Let{shift, cast(DType::U32, byte % 4 * 8 + first_bit)}},
       {loc, Let{word, byte / 4}},
       {loc, Let{value, binary(BinaryOp::Shl, cast(DType::U32, bits_of(op.value)), shift)}},
       {loc, Update{memory(DType::U32), {word}, negation(mask), BinaryOp::And}},
       {loc, Update{memory(DType::U32), {word}, value, BinaryOp::Or}}});
}

Stmt Aliases::narrow_storage(const Stmt& body) {
  BufferMap narrowest;
  for (const Buffer& alias : effects_of(body).writes) {
    if (!contains(alias) || alias.in(Scope::Global)) continue;
    Buffer& best = narrowest.try_emplace(storage_of(alias), storage_of(alias)).first->second;
    if (bits(alias->dtype) >= bits(best->dtype)) continue;
    const int64_t count =
        storage_of(alias).storage_size() * bits(storage_of(alias)->dtype) / bits(alias->dtype);
    best = is_arranged(alias) ? Buffer(alias->name, alias->dtype, alias->scope, {count}) : alias;
  }
  std::erase_if(narrowest, [](const auto& entry) { return entry.first == entry.second; });
  for (auto& [alias, entry] : entries_) {
    if (narrowest.contains(entry.storage)) entry.storage = narrowest[entry.storage];
  }
  for (const auto& [old, storage] : narrowest) {
    entries_.erase(storage);
    entries_[old] = {storage};
  }
  return rewrite<Allocate>(body, [&](const Allocate& op, const Stmt& s) {
    return narrowest.contains(op.buffer) ? Stmt(s.loc(), Allocate{narrowest[op.buffer]}) : s;
  });
}

/// A tile operation on aliases, in terms of their elements.
Stmt Aliases::spell_out(const Stmt& s) const {
  const SourceLoc loc = s.loc();
  if (const auto* fill = s.as<Fill>())
    return contains(fill->destination.buffer) ? element_by_element(s) : s;
  if (const auto* copy = s.as<Copy>()) {
    const bool is_plain = !contains(copy->source.buffer) && !contains(copy->destination.buffer);
    return is_plain ? s : element_by_element(s);
  }
  if (!s.as<Gemm>()) return s;
  Gemm gemm = *s.as<Gemm>();
  std::vector<Stmt> before;
  Stmt after;
  for (const auto member : gemm.operands()) {
    Region* operand = &(gemm.*member);
    const Buffer& alias = operand->buffer;
    if (!contains(alias)) continue;
    const Region tile = Region::whole({alias->name, alias->dtype, alias->scope, operand->shape});
    before.emplace_back(loc, Allocate{tile.buffer});
    if (operand != &gemm.c || !is_int(gemm.clear, 1))
      before.push_back(element_by_element({loc, Copy{*operand, tile}}));
    if (operand == &gemm.c) after = element_by_element({loc, Copy{tile, *operand}});
    *operand = tile;
  }
  return before.empty() ? s : block({block(before), {loc, gemm}, after});
}

Stmt Aliases::resolve(const Stmt& body) {
  if (entries_.empty()) return body;
  // Threads can start a loop that gathers a tile as well as they can a copy.
  const Stmt gathers = rewrite<Async>(narrow_storage(body), [&](const Async& op, const Stmt& s) {
    const auto* copy = op.operation.as<Copy>();
    const auto is_fragment = [](const Buffer& buffer) { return buffer.in(Scope::Fragment); };
    if (!copy || copy->barrier || !storage_of(copy->source.buffer)->is_all_memory ||
        contains(copy->destination.buffer) || std::ranges::any_of(effects_of(s).reads, is_fragment))
      return s;
    return Stmt(s.loc(), Async{element_by_element(op.operation)});
  });
  const Stmt loops = rewrite_stmts(gathers, [&](const Stmt& s) { return spell_out(s); });
  const auto require_own_type = [&](const Buffer& alias, std::string_view what) {
    if (alias->dtype == storage_of(alias)->dtype) return;
    throw CompileError(SourceLoc(), what, " cannot go through '", alias->name,
                       "', whose elements are stored as ", storage_of(alias)->dtype);
  };
  // These take the size of an element from the pointer; the other instructions only want a place.
  for_each_stmt(loops, [&](const Stmt& s) {
    for_each_expr(s.as<Call>() || is_instruction(s, Opcode::CopyAsync) ? s : Stmt(),
                  [&](const Expr& e) {
                    if (e.as<Address>()) require_own_type(e.as<Address>()->buffer, "a pointer");
                  });
  });
  const Stmt loaded = rewrite_exprs(loops, [&](const Expr& e) {
    if (const auto* op = e.as<Address>(); op && contains(op->buffer)) {
      const Buffer storage = storage_of(op->buffer);
      const Expr whole = address(storage, place(op->buffer, op->indices));
      const int within = bytes(storage->dtype) / bytes(op->buffer->dtype);
      if (within <= 1 || storage.in(Scope::Local)) return whole;
      return whole + cast(whole.dtype(),
                          position(op->buffer, op->indices) % within * bytes(op->buffer->dtype));
    }
    return e.as<Load>() && contains(e.as<Load>()->buffer) ? read(*e.as<Load>()) : e;
  });
  return rewrite_stmts(loaded, [&](const Stmt& s) {
    if (const auto* op = s.as<Store>(); op && contains(op->buffer))
      return where(exists(op->buffer, op->indices), write(*op, s.loc()));
    if (!s.as<Update>() || !contains(s.as<Update>()->buffer)) return s;
    Update op = *s.as<Update>();
    require_own_type(op.buffer, "an atomic operation or a reduction");
    const Expr inside = exists(op.buffer, op.indices);
    op.indices = place(op.buffer, op.indices);
    op.buffer = storage_of(op.buffer);
    return where(inside, {s.loc(), op});
  });
}

}  // namespace tw
