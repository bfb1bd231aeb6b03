#include "lower/gpu/expand_gemm.h"

#include "analysis/simplify.h"
#include "lower/gpu/conversions.h"
#include "lower/gpu/expand_parallel.h"
#include "lower/gpu/plan_gemms.h"
#include "lower/indexing.h"
#include "support/integer.h"

namespace tw {
namespace {

/// An instruction takes this many 32-bit registers of each thread.
constexpr int kRegistersB = 2;
constexpr int kRegistersC = 4;

constexpr int kRegistersBesideSums = 32;

class Expander {
 public:
  Expander(const Gemm& gemm, const SourceLoc& loc, GpuContext& context)
      : gemm_(gemm),
        loc_(loc),
        context_(context),
        code_(loc, context.facts),
        tiling_(tiling_of(gemm)),
        dtype_(gemm.a.buffer->dtype),
        packed_(4 / bytes(dtype_)),
        depth_(kMmaDepthBytes / bytes(dtype_)),
        c_(context.registers(gemm.c.buffer)) {}

  Stmt mma() {
    code_.when(lt(context_.thread, tiling_.accumulator().threads()), [&] {
      code_.when(gemm_.clear, [&] { zero(c_); });
      code_.unrolled("step", gemm_.k() / depth_, [&](const Var& step) { mma_step(step, depth_); });
      if (gemm_.k() % depth_ != 0) mma_step(i32(gemm_.k() / depth_), gemm_.k() % depth_);
    });
    return code_.finish();
  }

  Stmt wgmma() {
    const bool a_in_registers = gemm_.a.buffer.in(Scope::Fragment);
    const auto pin_all = [&] {
      if (gemm_.asynchronous) return;
      pin(code_, c_);
      if (a_in_registers) pin(code_, context_.registers(gemm_.a.buffer));
    };
    const int rows = kMmaRows * kWarpgroupWarps;
    const int64_t columns = tiling_.warp_columns();
    const int64_t width = instruction_width();
    const Expr first_row = context_.warp % gemm_.warps_m / kWarpgroupWarps * rows;
    const Expr first_column = context_.warp / gemm_.warps_m * columns;
    const auto a = a_in_registers ? Describe() : describe(gemm_.a, a_is_k_major(gemm_), first_row);
    const auto b = describe(gemm_.b, b_is_k_major(gemm_), first_column);

    pin_all();
    code_.run(Opcode::WgmmaFence);
    code_.unrolled("step", gemm_.k() / depth_, [&](const Var& step) {
      code_.unrolled("part", tiling_.row_tiles() * (columns / width), [&](const Var& part) {
        const Expr row = part / (columns / width);
        code_.run(a_in_registers ? Opcode::WgmmaRegisters : Opcode::Wgmma,
                  {address(c_, {part * (width / 2)}),
                   a_in_registers ? fragment_a(row, step)
                                  : a(row * (kMmaRows * gemm_.warps_m), step * depth_),
                   b(part % (columns / width) * width, step * depth_),
                   cast(DType::I32, either(gt(step, 0), negation(gemm_.clear)))},
                  {.count = static_cast<int>(width),
                   .dtype = dtype_,
                   .transpose_a = !a_in_registers && !a_is_k_major(gemm_),
                   .transpose_b = !b_is_k_major(gemm_)});
      });
    });
    code_.run(Opcode::WgmmaCommit);
    if (!gemm_.asynchronous) code_.run(Opcode::WgmmaWait, {}, {.count = 0});
    pin_all();
    return code_.finish();
  }

 private:
  using Describe = std::function<Expr(const Expr& mn, const Expr& k)>;

  /// The assembler wants one instruction to fit the registers that a thread starts with, however
  /// many it acquires later.
  int64_t instruction_width() const {
    const int64_t unit = b_is_k_major(gemm_) ? kMmaColumns : gemm_.b.buffer->panels.value().width;
    int64_t best = unit;
    for (const int64_t width : divisors(tiling_.warp_columns())) {
      const bool fits = width / 2 + kRegistersBesideSums <= context_.entry_registers;
      if (fits && width % unit == 0 && wgmma_has_columns(width, dtype_)) best = width;
    }
    return best;
  }

  /// The descriptors of an operand, by their distance from `first` along M or N, and along K.
  Describe describe(const Region& operand, bool k_major, const Expr& first) {
    const Buffer& tile = operand.buffer;
    const auto at = [=](const Expr& mn, const Expr& k) {
      return k_major ? operand.at({first + mn, k}) : operand.at({k, first + mn});
    };
    const PanelLayout& layout = tile->panels.value();
    const auto bits =
        static_cast<int64_t>(descriptor_bits(layout.width * bytes(dtype_), layout.lines, k_major));
    const Expr start = binary(BinaryOp::And, address(tile, at(i32(0), i32(0))), 0x3FFFF) / 16;
    const Var base =
        code_.let(tile->name + "_descriptor", binary(BinaryOp::Or, cast(DType::U64, start), bits));
    return [=, this](const Expr& mn, const Expr& k) {
      const Expr distance =
          unswizzled_offset_of(tile, at(mn, k)) - unswizzled_offset_of(tile, at(i32(0), i32(0)));
      return base + cast(DType::U64, simplify(distance * bytes(dtype_) / 16, context_.facts));
    };
  }

  int registers_a() const { return tiling_.is_mfma ? 2 : 4; }

  Expr fragment_a(const Expr& row, const Expr& step) {
    const int64_t steps = gemm_.k() / depth_;
    return address(context_.registers(gemm_.a.buffer),
                   {(row * steps + step) * (registers_a() * packed_)});
  }

  void zero(const Buffer& registers) {
    code_.unrolled("i", registers.storage_size(),
                   [&](const Var& i) { code_.store(registers, {i}, i32(0)); });
  }

  /// Loads a slice of a shared operand into registers. Where it overhangs, they hold zeros.
  Buffer fetch(const Region& operand, bool k_first, const Expr& k, const FragmentLayout& layout) {
    const Buffer fragment =
        with_layout(sibling(operand.buffer, Scope::Fragment, layout.shape()), layout);
    Buffer registers = code_.allocate(context_.registers(fragment));
    if (layout.overhangs()) zero(registers);
    const Region slice =
        operand.part(k_first ? std::vector{k, i32(0)} : std::vector{i32(0), k}, layout.shape());
    const Stmt loop = code_.capture([&] {
      code_.parallel(layout, [&](const std::vector<Expr>& i) {
        code_.store(fragment, i, load(slice.buffer, slice.at(i)));
      });
    });
    code_.add(expand_parallel(*loop.as<Parallel>(), loc_, context_));
    return registers;
  }

  void mma_step(const Expr& step, int64_t depth) {
    const bool a_k_first = !a_is_k_major(gemm_);
    const bool b_k_first = !b_is_k_major(gemm_);
    const Buffer a =
        gemm_.a.buffer.in(Scope::Fragment)
            ? Buffer()
            : fetch(gemm_.a, a_k_first, step * depth_, tiling_.operand_a(depth, dtype_, a_k_first));
    const Buffer b =
        fetch(gemm_.b, b_k_first, step * depth_, tiling_.operand_b(depth, dtype_, b_k_first));
    const int64_t columns = tiling_.warp_columns() / tiling_.instruction_columns();
    code_.unrolled("row", tiling_.row_tiles(), [&](const Var& row) {
      code_.unrolled("column", columns, [&](const Var& column) {
        code_.run(tiling_.is_mfma ? Opcode::Mfma : Opcode::Mma,
                  {address(c_, {(row * columns + column) * kRegistersC}),
                   a ? address(a, {row * (registers_a() * packed_)}) : fragment_a(row, step),
                   address(b, {column * (kRegistersB * packed_)})},
                  {.count = !tiling_.is_mfma && !context_.target.has_deep_mma, .dtype = dtype_});
      });
    });
  }

  const Gemm& gemm_;
  SourceLoc loc_;
  GpuContext& context_;
  Code code_;
  WarpTiling tiling_;
  DType dtype_;
  int64_t packed_;  ///< Elements in a register.
  int64_t depth_;   ///< Elements along K in an instruction.
  Buffer c_;
};

}  // namespace

Stmt expand_gemm(const Gemm& gemm, const SourceLoc& loc, GpuContext& context) {
  if (gemm.finishes_before)
    return {loc, Instruction{Opcode::WgmmaWait, {}, {.count = *gemm.finishes_before}}};
  Expander expander(gemm, loc, context);
  return gemm.unit == GemmUnit::Wgmma ? expander.wgmma() : expander.mma();
}

void pin(Code& code, const Buffer& registers) {
  code.run(Opcode::PinRegisters, {address(registers, {i32(0)})},
           {.count = static_cast<int>(registers.storage_bytes() / 4),
            .dtype = registers->dtype == DType::F32 ? DType::F32 : DType::U32});
}

}  // namespace tw
