/// The builder's raw instructions: those of the tensor cores and of TMA.

#include <algorithm>

#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "ir/operators.h"

namespace tw {
namespace {

constexpr int kRegistersA = 4;
constexpr int kRegistersB = 2;
constexpr int kRegistersD = 4;

}  // namespace

Expr Builder::address_of(const View& element) {
  require_kernel("an address");
  require_usable(element);
  if (element.buffer->scope > Scope::Shared) {
    refuse("'", element.buffer->name, "' is kept in registers, so its address is no number");
  }
  if (element.buffer.in(Scope::Shared) && !element.buffer->holds_barriers)
    kernel_.escaping[element.buffer] = true;
  return address(element.buffer, element.origin);
}

Expr Builder::registers(const View& first, int count, std::string_view role) const {
  require_usable(first);
  const Buffer& array = first.buffer;
  if (!array.in(Scope::Local)) {
    refuse(role, " must be in each thread's own array, from T.alloc_local, but '", array->name,
           "' is ", array->scope);
  }
  int64_t start = 0;
  for (int axis = 0; axis < array.rank(); ++axis)
    start = start * array.static_shape()[axis] + as_int(first.origin[axis]).value_or(0);
  start *= bytes(array->dtype);
  if (start % 4 != 0 || start + int64_t{4} * count > array.storage_bytes()) {
    refuse(role, " takes ", count, " whole registers of 4 bytes, but starts at byte ", start,
           " of '", array->name, "', which has ", array.storage_bytes());
  }
  return address(array, first.origin);
}

Expr Builder::shared_address(const View& element, std::string_view role) const {
  require_usable(element);
  if (!element.buffer.in(Scope::Shared))
    refuse(role, " must be a shared tile, but '", element.buffer->name, "' is ",
           element.buffer->scope);
  return address(element.buffer, element.origin);
}

void Builder::load_matrices(const View& rows, const View& to, int count, bool transposes) {
  require_whole_block("ldmatrix");
  if (count != 1 && count != 2 && count != 4)
    refuse("ldmatrix loads 1, 2 or 4 matrices, not ", count);
  emit({loc_, Instruction{Opcode::LoadMatrix,
                          {registers(to, count, "the result of ldmatrix"),
                           shared_address(rows, "the source of ldmatrix")},
                          {.count = count, .transpose_a = transposes}}});
}

void Builder::multiply_in_warp(const View& d, const View& a, const View& b, const Modifiers& form) {
  require_whole_block("mma");
  emit({loc_,
        Instruction{Opcode::Mma,
                    {registers(d, kRegistersD, "the accumulator of mma"),
                     registers(a, kRegistersA, "A of mma"), registers(b, kRegistersB, "B of mma")},
                    form}});
}

void Builder::multiply_in_warpgroup(const View& d, const Operand& a, const Expr& b,
                                    const Expr& accumulates, const Modifiers& form) {
  require_whole_block("wgmma");
  const int step = is_integer(form.dtype) && form.count > 32 ? 16 : 8;
  if (form.count < 8 || form.count > 256 || form.count % step != 0)
    refuse("this wgmma takes a multiple of ", step, " columns up to 256, not ", form.count);
  if ((form.transpose_a || form.transpose_b) && bytes(form.dtype) != 2)
    refuse("only 16-bit operands of wgmma can be MN-major, not those of ", form.dtype);
  if (form.negates && is_integer(form.dtype)) refuse("a wgmma of integers cannot negate them");
  const auto descriptor = [&](const Expr& bits) {
    return snapshot("descriptor", cast(DType::U64, bits));
  };
  const auto* own = std::get_if<View>(&a);
  require_usable(accumulates);
  emit({loc_, Instruction{
                  own ? Opcode::WgmmaRegisters : Opcode::Wgmma,
                  {registers(d, form.count / 2, "the accumulator of wgmma"),
                   own ? registers(*own, kRegistersA, "A of wgmma") : descriptor(std::get<Expr>(a)),
                   descriptor(b), cast(DType::I32, language::truth(accumulates))},
                  form}});
}

Expr Builder::describe_tensor(MakeTensorMap op) {
  constexpr size_t kMostAxes = 5;
  require_kernel("a TMA descriptor");
  require_usable(op.tensor);
  op.tensor = aliases_.storage_of(op.tensor);
  if (!op.tensor.in(Scope::Global) || op.tensor->is_all_memory)
    refuse("a TMA descriptor is of a tensor that the host knows, which '", op.tensor->name,
           "' is not");
  const size_t rank = op.extents.size();
  if (rank < 1 || rank > kMostAxes || op.box.size() != rank || op.byte_strides.size() + 1 != rank)
    refuse("a TMA descriptor has 1 to ", kMostAxes, " axes, not ", rank);
  for (std::vector<Expr>* sizes : {&op.extents, &op.byte_strides}) {
    for (Expr& size : *sizes) {
      require_usable(size =
                         cast(DType::I64, language::as_index(size, "a size in a TMA descriptor")));
      if (!is_known_on_host(size))
        refuse("the host makes a TMA descriptor, and cannot know ", size);
    }
  }
  const int row = op.box.front() * bytes(op.tensor->dtype);
  if (std::ranges::min(op.box) < 1 || std::ranges::max(op.box) > 256 || row % 16 != 0 ||
      (op.swizzle_bytes != 0 && row > op.swizzle_bytes)) {
    refuse("the box (", join(op.box),
           ") must have sides of 1 to 256, and rows of a multiple of 16 ",
           "bytes that are no longer than its swizzle");
  }
  for (const MakeTensorMap& made : kernel_.maps) {
    if (made.tensor == op.tensor && equal(made.extents, op.extents) &&
        equal(made.byte_strides, op.byte_strides) && made.box == op.box &&
        made.swizzle_bytes == op.swizzle_bytes)
      return made.map;
  }
  op.map = scalar(op.tensor->name + "_map", DType::TensorMap);
  emit_on_host({loc_, op});
  return kernel_.maps.emplace_back(op).map;
}

void Builder::load_box(const Expr& map, const View& barrier, const View& tile,
                       const std::vector<Expr>& corner) {
  require_whole_block("a TMA load");
  const auto made = std::ranges::find(kernel_.maps, map.id(),
                                      [](const MakeTensorMap& op) { return op.map.id(); });
  if (made == kernel_.maps.end()) refuse(map, " is no TMA descriptor of this kernel");
  if (corner.size() != made->box.size())
    refuse("this descriptor needs ", made->box.size(), " coordinates, not ", corner.size());
  std::vector operands{shared_address(tile, "the destination of a TMA load"), map,
                       barrier_address(barrier)};
  kernel_.escaping[tile.buffer] = true;
  for (const Expr& coordinate : corner)
    require_usable(
        operands.emplace_back(cast(DType::I32, language::as_index(coordinate, "a coordinate"))));
  emit({loc_, Instruction{Opcode::TmaLoad, operands, {.count = static_cast<int>(corner.size())}}});
}

}  // namespace tw
