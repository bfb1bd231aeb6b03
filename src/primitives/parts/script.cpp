#include "primitives/parts/script.h"

namespace tw::primitives {
namespace {

View element(const Buffer& buffer, const Expr& i) { return {buffer, {i}, {Expr()}}; }

}  // namespace

Tuple Columns::operator[](const Expr& i) const {
  Tuple item;
  for (const Buffer& buffer : buffers) item.push_back(load(buffer, {i}));
  return item;
}

Types Columns::types() const { return types_of((*this)[i32(0)]); }

Tuple Script::let(const std::string& name, Tuple values) {
  for (Expr& value : values) value = let(name, value);
  return values;
}

Columns Script::allocate(const BufferInfo& pattern, const Types& types) {
  Columns columns;
  for (const DType type : types) {
    BufferInfo info = pattern;
    info.dtype = type;
    info.unguarded = true;
    columns.buffers.push_back(builder.allocate(info));
  }
  return columns;
}

Cell Script::cell(const std::string& name, const Tuple& start) {
  Cell result{locals(name, types_of(start), 1)};
  set(result, start);
  return result;
}

Columns Script::locals(const std::string& name, const Types& types, int64_t size) {
  return allocate({name, {}, Scope::Local, {i32(size)}}, types);
}

Columns Script::shared(const std::string& name, const Types& types, int64_t size) {
  if (alone_) return locals(name, types, size);
  return allocate(
      {.name = name, .dtype = {}, .scope = Scope::Shared, .shape = {i32(size)}, .stands_in = true},
      types);
}

Columns Script::shared_by_hand(const std::string& name, const Types& types, int64_t size) {
  return allocate({.name = name,
                   .dtype = {},
                   .scope = Scope::Shared,
                   .shape = {i32(size)},
                   .ordered_by_hand = true},
                  types);
}

Columns Script::scratch(const std::string& name, const Types& types, const Expr& size) {
  return allocate({.name = name,
                   .dtype = {},
                   .scope = Scope::Global,
                   .shape = {wide(size)},
                   .ordered_by_hand = true},
                  types);
}

void Script::store(const Columns& to, const Expr& i, const Tuple& values) {
  ensure(values.size() == to.buffers.size(), "a store of (", join(values), ") to (",
         join(to.types()), ')');
  if (values.size() == 1) return builder.store(to.buffers[0], {i}, values[0]);
  const Expr place = let("place", i);
  const Tuple fixed = let("value", values);
  for (size_t part = 0; part < fixed.size(); ++part)
    builder.store(to.buffers[part], {place}, fixed[part]);
}

Expr Script::atomic_load(const Buffer& from, const Expr& i) {
  return let("seen", builder.atomic(element(from, i), i32(0),
                                    {.kind = UpdateKind::Read, .returns_previous = true}));
}

void Script::atomic_store(const Buffer& to, const Expr& i, const Expr& value) {
  builder.atomic(element(to, i), value, {.kind = UpdateKind::Replace});
}

void Script::atomic_add(const Buffer& to, const Expr& i, const Expr& value) {
  builder.atomic(element(to, i), value, {});
}

Expr Script::fetch_add(const Buffer& to, const Expr& i, const Expr& value) {
  return let("ticket", builder.atomic(element(to, i), value, {.returns_previous = true}));
}

void Script::when(const Expr& condition, const Body& then, const Body& otherwise) {
  if (const auto known = as_int(condition)) {
    if (const Body& arm = *known != 0 ? then : otherwise) arm();
    return;
  }
  builder.begin_if(condition);
  then();
  if (otherwise) {
    builder.begin_else();
    otherwise();
  }
  builder.end();
}

void Script::repeat_while(const std::function<Expr()>& condition, const Body& body) {
  builder.begin_while();
  builder.test_while(condition());
  body();
  builder.end();
}

void Script::loop(const std::string& name, const Expr& extent, const Turn& body, LoopKind kind) {
  body(cast(extent.dtype(), builder.begin_for(name, i32(0), extent, i32(1), kind)));
  builder.end();
}

void Script::unrolled(const std::string& name, int64_t extent, const Turn& body) {
  loop(name, i32(extent), body, LoopKind::Unrolled);
}

void Script::vectorized(const std::string& name, int64_t extent, const Turn& body) {
  loop(name, i32(extent), body, extent > 1 ? LoopKind::Vectorized : LoopKind::Unrolled);
}

void Script::parallel(const std::string& name, int64_t extent, const Turn& body) {
  if (alone_) return loop(name, i32(extent), body);
  body(builder.begin_parallel({name}, {i32(extent)}).front());
  builder.end();
}

void Script::parallel(int64_t rows, int64_t columns,
                      const std::function<void(const Expr&, const Expr&)>& body) {
  parallel("line", rows, [&](const Expr& line) {
    parallel("i", columns, [&](const Expr& i) { body(line, i); });
  });
}

void Script::kernel(const Expr& blocks, int64_t threads, const Turn& body, int64_t blocks_per_sm) {
  body(builder.begin_kernel({"block"}, {blocks}, threads, static_cast<int>(blocks_per_sm)).front());
  builder.end();
}

Tuple Script::combine(const Combiner& op, const Tuple& a, const Tuple& b) {
  const Tuple left = let("left", a);
  const Tuple right = let("right", b);
  return let("combined", cast(types_of(a), op(left, right)));
}

Maybe Script::combine(const Combiner& op, const Maybe& a, const Maybe& b) {
  return {let("present", either(a.present, b.present)),
          let("combined", select(b.present, combine(op, a, b.value), a.value))};
}

Tuple Script::combine(const Combiner& op, const Maybe& a, const Tuple& b) {
  if (is_int(a.present, 0)) return let("combined", b);
  const Tuple right = let("right", b);
  return let("combined", select(a.present, combine(op, a.value, right), right));
}

}  // namespace tw::primitives
