#include "sim/rig.h"

#include <bit>
#include <cstring>
#include <random>

#include "sim/undefined_tracker.h"
#include "support/half.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

SourceLoc source_line(int number = 1) { return {"kernel.py", number}; }

std::vector<int64_t> ints(const std::vector<Expr>& exprs) {
  std::vector<int64_t> result;
  result.reserve(exprs.size());
  for (const Expr& e : exprs) result.push_back(as_int(e).value_or(-1));
  return result;
}

}  // namespace

Expr get(const Buffer& buffer, const Expr& index, int lanes) {
  return load(buffer, {index}, lanes);
}
Expr get(const Buffer& buffer, int64_t index, int lanes) { return get(buffer, i32(index), lanes); }
Expr at(const Buffer& buffer, const Expr& index) { return address(buffer, {index}); }
Expr at(const Buffer& buffer, int64_t index) { return at(buffer, i32(index)); }

Stmt put(const Buffer& buffer, const Expr& index, const Expr& value) {
  return {source_line(), Store{buffer, {index}, cast(buffer->dtype, value)}};
}
Stmt put(const Buffer& buffer, int64_t index, const Expr& value) {
  return put(buffer, i32(index), value);
}

Stmt let(const Var& var, const Expr& value) { return {source_line(), Let{var, value}}; }

Stmt op(Opcode opcode, std::vector<Expr> operands, Modifiers modifiers) {
  return {source_line(), Instruction{opcode, std::move(operands), modifiers}};
}

Stmt when(const Expr& condition, const Stmts& then, const Stmts& otherwise) {
  return {source_line(), If{condition, block(then), block(otherwise)}};
}

Stmt loop(const Expr& extent, const std::function<Stmts(Expr)>& body) {
  const Var i("i", extent.type());
  return {source_line(), For{i, extent, block(body(i))}};
}
Stmt loop(int64_t extent, const std::function<Stmts(Expr)>& body) {
  return loop(i32(extent), body);
}

Stmt unrolled(int extent, const std::function<Stmts(int)>& body) {
  Stmts result;
  for (int i = 0; i < extent; ++i) result.push_back(block(body(i)));
  return block(result);
}

Stmt sync(int id, int threads) { return op(BarrierSync, {i32(id), i32(threads)}); }

Stmt line(int number, const Stmt& s) {
  if (const auto* store = s.as<Store>()) return {source_line(number), *store};
  return {source_line(number), *s.as<Instruction>()};
}

Expr descriptor(const Expr& address, int leading_bytes, int stride_bytes, int span) {
  const uint64_t mode = std::map<int, uint64_t>{{16, 0}, {128, 1}, {64, 2}, {32, 3}}.at(span);
  const uint64_t rest = static_cast<uint64_t>(leading_bytes / 16) << 16 |
                        static_cast<uint64_t>(stride_bytes / 16) << 32 | mode << 62;
  return cast(U64, address % 0x40000 / 16) + static_cast<int64_t>(rest);
}

Numbers tabulate(int64_t count, const std::function<double(int)>& f) {
  Numbers result(count);
  for (int i = 0; i < count; ++i) result[i] = f(i);
  return result;
}

Numbers small_integers(int64_t count, int seed) {
  std::mt19937 random(seed);
  return tabulate(count, [&](int) { return static_cast<int>(random() % 9) - 4; });
}

Tensor::Tensor(DType dtype, int64_t size)
    : dtype_(dtype), size_(size), pieces_(ceil_div(size * bytes(dtype), 16)) {}

Memory Tensor::memory() {
  return {reinterpret_cast<std::byte*>(pieces_.data()), size_ * bytes(dtype_)};
}

uint64_t Tensor::bits(int64_t index) const {
  const int64_t offset = index * bytes(dtype_);
  uint64_t bits = 0;
  std::memcpy(&bits, &pieces_.at(offset / 16).bytes[offset % 16], bytes(dtype_));
  return bits;
}

void Tensor::set_bits(int64_t index, uint64_t bits) {
  const int64_t offset = index * bytes(dtype_);
  std::memcpy(&pieces_.at(offset / 16).bytes[offset % 16], &bits, bytes(dtype_));
}

double Tensor::number(int64_t index) const {
  const uint64_t raw = bits(index);
  if (is_float(dtype_)) return decode_float(dtype_, raw);
  if (dtype_ == U64) return static_cast<double>(raw);
  return static_cast<double>(wrap(dtype_, static_cast<int64_t>(raw)));
}

void Tensor::set_number(int64_t index, double value) {
  set_bits(index, is_float(dtype_) ? encode_float(dtype_, value)
                                   : static_cast<uint64_t>(static_cast<int64_t>(value)));
}

Numbers Tensor::numbers() const {
  return tabulate(size_, [&](int i) { return number(i); });
}

Rig::Rig(int threads, int64_t grid) : grid(grid) {
  launch.name = "kernel";
  launch.threads = threads;
}

Buffer Rig::tensor(const std::string& name, DType dtype, const std::vector<int64_t>& shape,
                   const Numbers& values, const std::vector<int64_t>& strides) {
  Buffer buffer(BufferInfo{name, dtype, Scope::Global, i32s(shape), i32s(strides)});
  int64_t size = 1;
  for (int axis = 0; axis < buffer.rank(); ++axis) {
    size += (shape[axis] - 1) * ints(buffer->strides)[axis];
  }
  Tensor& data = tensors[buffer] = Tensor(dtype, size);
  for (int64_t i = 0; i < std::ssize(values); ++i) data.set_number(i, values[i]);
  return buffer;
}

Buffer Rig::shared(const std::string& name, DType dtype, int64_t size) {
  Buffer buffer(name, dtype, Scope::Shared, {size});
  const int64_t offset = round_up(launch.shared_bytes, 1024);
  allocations.emplace_back(source_line(), Allocate{buffer, offset});
  launch.shared_bytes = offset + buffer.storage_bytes();
  return buffer;
}

Buffer Rig::local(const std::string& name, DType dtype, int64_t size) {
  Buffer buffer(name, dtype, Scope::Local, {size});
  allocations.emplace_back(source_line(), Allocate{buffer});
  return buffer;
}

Var Rig::map(const Buffer& tensor, const std::vector<int>& box, int swizzle_bytes) {
  MakeTensorMap map{
      Var(tensor->name + "_map", DType::TensorMap), tensor, {}, {}, box, swizzle_bytes};
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    map.extents.push_back(cast(I64, tensor->shape[axis]));
    if (axis == 0) break;
    map.byte_strides.push_back(cast(I64, tensor->strides[axis - 1]) * bytes(tensor->dtype));
  }
  return maps.emplace_back(map).map;
}

Launch Rig::complete_launch() const {
  Launch result = launch;
  for (const auto& [buffer, data] : tensors) result.parameters.emplace_back(buffer);
  for (const MakeTensorMap& map : maps) result.parameters.emplace_back(map.map);
  result.grid = i64(grid);
  result.block = block;
  result.block_count = blocks;
  result.thread = thread;
  result.body = tw::block({tw::block(allocations), tw::block(body)});
  return result;
}

Function Rig::function() const {
  Function result{"test", {}, {}};
  for (const auto& [buffer, data] : tensors) result.parameters.emplace_back(buffer);
  Stmts host;
  for (const MakeTensorMap& map : maps) host.emplace_back(source_line(), map);
  host.emplace_back(source_line(), complete_launch());
  result.body = tw::block(host);
  return result;
}

Tensors Rig::simulate(uint64_t seed) const {
  UndefinedTracker tracker;
  return simulate(seed, tracker);
}

std::string Rig::warnings() const {
  UndefinedTracker tracker;
  simulate(0, tracker);
  std::string all;
  for (const auto& [loc, text] : tracker.warnings()) all += cat(loc, ": ", text, '\n');
  return all;
}

Tensors Rig::simulate(uint64_t seed, UndefinedTracker& tracker) const {
  Tensors result = tensors;
  std::vector<Argument> arguments;
  for (auto& [buffer, data] : result) arguments.emplace_back(data.memory());
  for (const MakeTensorMap& map : maps) {
    arguments.emplace_back(TensorMap{map.tensor, result.at(map.tensor).memory(), ints(map.extents),
                                     ints(map.byte_strides), map.box, map.swizzle_bytes,
                                     map.walks});
  }
  sim::simulate(complete_launch(), grid, arguments, target, {.seed = seed}, tracker);
  return result;
}

std::string Rig::fault(uint64_t seed) const {
  try {
    simulate(seed);
    return "";
  } catch (const KernelFault& fault) {
    return fault.what();
  }
}

}  // namespace tw::sim
