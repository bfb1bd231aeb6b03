#include "tilewright/builder.h"

#include "api/trace.h"

namespace tilewright {
namespace {

using tw::BinaryOp;

std::vector<std::string> names(std::string_view prefix, std::string_view letters, size_t count) {
  std::vector<std::string> result;
  for (size_t i = 0; i < count; ++i) result.push_back(tw::cat(prefix, letters[i % letters.size()]));
  return result;
}

Buffer allocate(const std::shared_ptr<Trace>& trace, tw::Scope scope, const std::string& name,
                DType dtype, const Builder::Shape& shape, const Location& at) {
  return trace->step(at, [&](tw::Builder& b) {
    return Bridge::make<Buffer>(trace, b.allocate(name, internal(dtype), scope, internal(shape)));
  });
}

void trace_loop(Trace& trace, const Value& start, const Value& stop, const Value& step,
                tw::LoopKind kind, const Pipeline& pipeline, const Body& body, const Location& at) {
  trace.step(at, [&](tw::Builder& b) {
    trace.run_sometimes(body, {b.begin_for("k", internal(start), internal(stop), internal(step),
                                           kind, pipeline.stages, pipeline.splits)});
    b.end();
  });
}

BinaryOp operator_of(Reduction op) {
  constexpr std::array kOps{BinaryOp::Add, BinaryOp::Min, BinaryOp::Max};
  return kOps.at(static_cast<size_t>(op));
}

}  // namespace

tw::Builder::Atomic atomic_of(Atomic op) {
  constexpr std::array kOps{BinaryOp::Add, BinaryOp::Min, BinaryOp::Max,
                            BinaryOp::And, BinaryOp::Or,  BinaryOp::Xor};
  if (op == Atomic::Exchange) return {.kind = tw::UpdateKind::Replace};
  return {.op = kOps.at(static_cast<size_t>(op))};
}

tw::Expr fitted(const Value& value, const Slice& to) {
  return internal(value, internal(to).buffer->dtype);
}

Builder::Builder(const std::string& name, Location at)
    : trace_(std::make_shared<Trace>(name, at)) {}

Function Builder::finish(Location at) {
  return trace_->step(at, [&](tw::Builder&) { return trace_->finish(); });
}

Value Builder::size(const std::string& name, DType dtype, Location at) {
  return trace_->step(at, [&](tw::Builder&) {
    if (dtype != DType::Int32 && dtype != DType::Int64)
      throw tw::CompileError({}, "the size '", name, "' must be an int32 or int64, not ", dtype);
    return published(tw::Var(name, internal(dtype)));
  });
}

Buffer Builder::tensor(const std::string& name, DType dtype, const Shape& shape,
                       const Shape& strides, Location at) {
  return trace_->step(at, [&](tw::Builder& b) {
    const tw::Buffer tensor = b.tensor(name, internal(dtype), internal(shape), internal(strides));
    trace_->add(tensor);
    return Bridge::make<Buffer>(trace_, tensor);
  });
}

Value Builder::scalar(const std::string& name, DType dtype, Location at) {
  return trace_->step(at, [&](tw::Builder& b) {
    const tw::Var scalar = b.scalar(name, internal(dtype));
    trace_->add(scalar);
    return published(scalar);
  });
}

Buffer Builder::scratch(const std::string& name, DType dtype, const Shape& shape, Location at) {
  return allocate(trace_, tw::Scope::Global, name, dtype, shape, at);
}

Buffer Builder::shared(const std::string& name, DType dtype, const Shape& shape, Location at) {
  return allocate(trace_, tw::Scope::Shared, name, dtype, shape, at);
}

Buffer Builder::fragment(const std::string& name, DType dtype, const Shape& shape, Location at) {
  return allocate(trace_, tw::Scope::Fragment, name, dtype, shape, at);
}

Buffer Builder::local(const std::string& name, DType dtype, const Shape& shape, Location at) {
  return allocate(trace_, tw::Scope::Local, name, dtype, shape, at);
}

Buffer Builder::reducer(const std::string& name, DType dtype, const Shape& shape, Reduction op,
                        Location at) {
  return trace_->step(at, [&](tw::Builder& b) {
    return Bridge::make<Buffer>(
        trace_, trace_->add_reducer(
                    b.allocate_reducer(name, internal(dtype), internal(shape), operator_of(op))));
  });
}

Buffer Builder::view(const Buffer& of, DType dtype, const Shape& shape, const Shape& strides,
                     Location at) {
  return trace_->step(at, [&](tw::Builder& b) {
    const tw::Buffer& whole = Bridge::impl(of).buffer;
    return Bridge::make<Buffer>(
        trace_, b.alias(whole->name, whole, internal(dtype), internal(shape), internal(strides)));
  });
}

Buffer Builder::tensor_at(const std::string& name, const Value& address, DType dtype,
                          const Shape& shape, const Shape& strides, Location at) {
  return trace_->step(at, [&](tw::Builder& b) {
    return Bridge::make<Buffer>(trace_, b.tensor_at(name, internal(address), internal(dtype),
                                                    internal(shape), internal(strides)));
  });
}

void Builder::pad(const Buffer& tensor, const Value& value, Location at) {
  trace_->step(at,
               [&](tw::Builder& b) { b.pad(Bridge::impl(tensor).buffer, fitted(value, tensor)); });
}

void Builder::place(const Buffer& fragment, const Owner& owner, Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    const tw::Buffer& buffer = Bridge::impl(fragment).buffer;
    if (!buffer.in(tw::Scope::Fragment))
      throw tw::CompileError({}, '\'', buffer->name, "' is not a fragment");
    tw::Ownership wish{buffer.static_shape(), 1, {}, {}, {}};
    while (std::ssize(wish.indices) <= buffer.rank()) wish.indices.emplace_back("i");
    const Value element = tuple_of({wish.indices.begin(), wish.indices.end() - 1});
    wish.thread = internal(calling_user([&] { return owner(element); }), tw::DType::I32);
    b.place(buffer, wish);
  });
}

Value Builder::let(const std::string& name, const Value& value, Location at) {
  return trace_->step(at, [&](tw::Builder& b) { return published(b.bind(name, internal(value))); });
}

Element Builder::variable(const std::string& name, DType dtype, const Value& initial, Location at) {
  const Element element = local(name, dtype, {1}, at).at({0}, at);
  element = Operand(initial, at);
  return element;
}

void Builder::kernel(const Shape& grid, int threads, const Body& body, Location at) {
  cluster_kernel(grid, {}, threads, body, at);
}

void Builder::cluster_kernel(const Shape& grid, const std::vector<int64_t>& cluster, int threads,
                             const Body& body, Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    const auto blocks =
        b.begin_kernel(names("b", "xyz", grid.size()), internal(grid), threads, 0, cluster);
    trace_->run(body, {blocks.begin(), blocks.end()});
    b.end();
  });
}

void Builder::parallel(const Shape& extents, const Body& body, Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    const auto indices = b.begin_parallel(names("", "ijpq", extents.size()), internal(extents));
    trace_->run_in_parallel(body, {indices.begin(), indices.end()});
    b.end();
  });
}

void Builder::serial(const Value& stop, const Body& body, Location at) {
  serial(0, stop, 1, body, at);
}

void Builder::serial(const Value& start, const Value& stop, const Value& step, const Body& body,
                     Location at) {
  trace_loop(*trace_, start, stop, step, tw::LoopKind::Serial, {}, body, at);
}

void Builder::loop(const std::string& name, const Value& start, const Value& stop, const Body& body,
                   Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    trace_->run_sometimes(body,
                          {b.begin_for(name, internal(start), internal(stop), internal(Value(1)))});
    b.end();
  });
}

void Builder::unrolled(const Value& stop, const Body& body, Location at) {
  trace_loop(*trace_, 0, stop, 1, tw::LoopKind::Unrolled, {}, body, at);
}

void Builder::pipelined(const Value& stop, int stages, const Body& body, Location at) {
  pipelined(stop, Pipeline{stages}, body, at);
}

void Builder::pipelined(const Value& stop, const Pipeline& pipeline, const Body& body,
                        Location at) {
  trace_loop(*trace_, 0, stop, 1, tw::LoopKind::Serial, pipeline, body, at);
}

void Builder::while_(const std::function<Value()>& condition, const Body& body, Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    const ControlScope scope(ControlScope::Loop);
    b.begin_while();
    b.test_while(internal(calling_user(condition)));
    trace_->run(body, {});
    scope.check();
    b.end();
  });
}

void Builder::break_(Location at) {
  trace_->step(at, [](tw::Builder& b) { b.jump(true); });
}

void Builder::continue_(Location at) {
  trace_->step(at, [](tw::Builder& b) { b.jump(false); });
}

void Builder::when(const Value& condition, const Body& then, Location at) {
  when_else(
      condition, then, [] {}, at);
}

void Builder::when_else(const Value& condition, const Body& then, const Body& otherwise,
                        Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    b.begin_if(internal(condition));
    trace_->run_sometimes(then, {});
    b.begin_else();
    trace_->run_sometimes(otherwise, {});
    b.end();
  });
}

void Builder::expect(const Value& condition, const std::string& message, Location at) {
  const Value fails = !Operand(condition, at);
  trace_->step(at, [&](tw::Builder& b) {
    b.begin_if(internal(fails));
    b.report(message);
    b.end();
  });
}

void Builder::print(const std::vector<std::string>& texts, const std::vector<Value>& values,
                    Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    if (texts.size() != values.size() + 1)
      throw tw::CompileError({}, values.size(), " values stand between ", values.size() + 1,
                             " texts, not ", texts.size());
    b.print(texts, internal(values));
  });
}

void Builder::prefetch(const Slice& part, Location at) {
  trace_->step(at, [&](tw::Builder& b) { b.prefetch(internal(part)); });
}

void Builder::copy(const Slice& from, const Slice& to, Location at) {
  trace_->step(at, [&](tw::Builder& b) { b.copy(internal(from), internal(to)); });
}

void Builder::fill(const Slice& tile, const Value& value, Location at) {
  trace_->step(at, [&](tw::Builder& b) { b.fill(internal(tile), fitted(value, tile)); });
}

void Builder::gemm(const Slice& a, const Slice& b, const Slice& c, const GemmOptions& options,
                   Location at) {
  trace_->step(at, [&](tw::Builder& builder) {
    builder.gemm(internal(a), internal(b), internal(c), options.transpose_a, options.transpose_b,
                 tw::WarpPolicy::Square, internal(options.clear), options.only_starts,
                 options.metadata ? std::optional(internal(*options.metadata)) : std::nullopt,
                 options.transpose_metadata);
  });
}

void Builder::reduce(Reduction op, const Slice& tile, const Slice& out,
                     const ReduceOptions& options, Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    b.reduce(internal(tile), internal(out), options.axis, {operator_of(op), !options.accumulate});
  });
}

void Builder::atomic(Atomic op, const Slice& target, const Value& value, Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    b.atomic(internal(target), fitted(value, target), atomic_of(op));
  });
}

void Builder::atomic_copy(Atomic op, const Slice& from, const Slice& to, Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    if (op == Atomic::Exchange) throw tw::CompileError({}, "an atomic exchange is of one element");
    b.atomic_copy(internal(from), internal(to), atomic_of(op));
  });
}

Value Builder::atomic_fetch(Atomic op, const Element& target, const Value& value, Location at) {
  return trace_->step(at, [&](tw::Builder& b) {
    tw::Builder::Atomic how = atomic_of(op);
    how.returns_previous = true;
    return published(b.bind("old", b.atomic(internal(Slice(target)), fitted(value, target), how)));
  });
}

Value Builder::atomic_cas(const Element& target, const Value& expected, const Value& value,
                          Location at) {
  return trace_->step(at, [&](tw::Builder& b) {
    const tw::Builder::Atomic how{.kind = tw::UpdateKind::Swap,
                                  .expected = fitted(expected, target)};
    return published(b.bind("old", b.atomic(internal(Slice(target)), fitted(value, target), how)));
  });
}

}  // namespace tilewright
