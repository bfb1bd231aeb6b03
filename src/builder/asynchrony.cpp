/// The builder's mbarriers, and the copies that a program starts and awaits itself.

#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

constexpr int64_t kMostArrivals = (1 << 20) - 1;

}  // namespace

Buffer Builder::allocate_barriers(std::string name, const std::vector<int64_t>& arrivals) {
  require_kernel("an mbarrier");
  if (arrivals.empty()) refuse("'", name, "' needs at least one count of arrivals");
  for (const int64_t count : arrivals) {
    if (count < 1 || count > kMostArrivals)
      refuse("an mbarrier counts from 1 to ", kMostArrivals, " arrivals, not ", count);
  }
  Buffer barriers(BufferInfo{.name = std::move(name),
                             .dtype = DType::U64,
                             .scope = Scope::Shared,
                             .shape = {i32(std::ssize(arrivals))},
                             .holds_barriers = true});
  kernel_.barriers[barriers] = arrivals;
  declare(barriers.id());
  return barriers;
}

/// Wherever they are declared, all are made ready once, before threads can part.
Stmt Builder::initialize_barriers() const {
  if (kernel_.barriers.empty()) return {};
  std::vector<Stmt> allocations;
  std::vector<Stmt> steps;
  for (const auto& [barriers, arrivals] : kernel_.barriers) {
    allocations.emplace_back(loc_, Allocate{barriers});
    for (int64_t i = 0; i < std::ssize(arrivals); ++i) {
      steps.emplace_back(
          loc_, Instruction{Opcode::MbarrierInit, {address(barriers, {i32(i)}), i32(arrivals[i])}});
    }
  }
  steps.emplace_back(loc_, Instruction{Opcode::FenceBarrierInit});
  return block(
      {block(allocations),
       {loc_, If{eq(kernel_.thread, 0), block(steps)}},
       {loc_, Instruction{kernel_.shares_barriers ? Opcode::ClusterSync : Opcode::BarrierSync}}});
}

Expr Builder::barrier_address(const View& barrier) const {
  require_usable(barrier);
  if (!kernel_.barriers.contains(barrier.buffer))
    refuse("'", barrier.buffer->name, "' is no mbarrier; make one with T.alloc_barrier");
  return address(barrier.buffer, {cast(DType::I32, barrier.origin[0])});
}

void Builder::signal(Opcode opcode, const View& barrier, const std::optional<Expr>& operand) {
  require_whole_block("an operation on an mbarrier");
  std::vector operands{barrier_address(barrier)};
  if (operand) {
    require_usable(*operand);
    const Expr number =
        cast(DType::I32, language::as_index(*operand, "a parity or a count of bytes"));
    if (opcode == Opcode::MbarrierInit &&
        (as_int(number).value_or(1) < 1 || as_int(number) > kMostArrivals))
      refuse("an mbarrier counts from 1 to ", kMostArrivals, " arrivals, not ", number);
    operands.push_back(opcode == Opcode::MbarrierWait ? number % 2 : number);
  }
  emit({loc_, Instruction{opcode, operands}});
}

void Builder::order(Opcode opcode, int count) {
  require_kernel("a fence or a wait");
  if (count < 0) refuse("a count cannot be negative, but is ", count);
  emit({loc_, Instruction{opcode, {}, {.count = count}}});
}

void Builder::start_copy(const View& source, const View& destination,
                         const std::optional<View>& barrier) {
  require_whole_block("an asynchronous copy");
  if (!source.buffer.in(Scope::Global) || !destination.buffer.in(Scope::Shared)) {
    refuse("an asynchronous copy goes from a tensor to a shared tile, but '", source.buffer->name,
           "' is ", source.buffer->scope, " and '", destination.buffer->name, "' is ",
           destination.buffer->scope);
  }
  const Expr signalled = barrier ? barrier_address(*barrier) : Expr();
  const int64_t before = emitted_;
  copy(source, destination);
  if (emitted_ == before) return;
  Stmt& last = frames_.back().stmts.back();
  if (const auto* op = last.as<Copy>()) {
    last = {loc_, Async{{loc_, Copy{op->source, op->destination, signalled}}}};
  } else if (barrier) {
    this->barrier();  // It has been done at once, and any of the threads may say so.
  }
}

void Builder::start_thread_copy(const View& source, const View& destination, int64_t count,
                                const Expr& wanted) {
  require_kernel("an asynchronous copy");
  require_usable(source);
  require_usable(destination);
  require_usable(wanted);
  const Buffer& from = source.buffer;
  const Buffer& to = destination.buffer;
  const int64_t size = count * bytes(to->dtype);
  if (!from.in(Scope::Global) || !to.in(Scope::Shared) || from->dtype != to->dtype) {
    refuse("an asynchronous copy goes from a tensor to a shared tile of the same dtype, not from '",
           from->name, "' to '", to->name, "'");
  }
  if (size < 1 || size > 16) refuse("a thread copies up to 16 bytes at a time, not ", size);
  const Expr present = both(language::truth(wanted), in_bounds(from, source.origin));
  emit({loc_, Instruction{Opcode::CopyAsync,
                          {address(to, destination.origin), address(from, source.origin),
                           select(present, i32(size), i32(0))},
                          {.count = static_cast<int>(size)}}});
}

}  // namespace tw
