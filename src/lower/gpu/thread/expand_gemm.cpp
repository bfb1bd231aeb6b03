#include "lower/gpu/thread/expand_gemm.h"

#include "analysis/simplify.h"
#include "lower/gpu/layout/conversions.h"
#include "lower/gpu/layout/plan_gemms.h"
#include "lower/gpu/memory/registers.h"
#include "lower/gpu/thread/expand_parallel.h"
#include "lower/gpu/thread/float32_parts.h"
#include "lower/indexing.h"
#include "support/integer.h"
#include "target/instructions.h"

namespace tw {
namespace {

constexpr int kRegistersBesideAccumulators = 32;

class Expander {
 public:
  Expander(const Gemm& gemm, const SourceLoc& loc, const GpuEnv& env)
      : gemm_(gemm),
        loc_(loc),
        env_(env),
        code_(loc, env.facts),
        atom_(atom_of(gemm)),
        tiling_(tiling_of(gemm)),
        dtype_(gemm.a.buffer->dtype),
        packed_(elements_in_register(dtype_)),
        depth_(atom_.depth(dtype_)),
        c_(gemm.c.buffer.registers()) {}

  Stmt mma() {
    code_.when(lt(env_.thread, tiling_.accumulator().threads()), [&] {
      code_.when(gemm_.clear, [&] { zero(c_); });
      for_each_step([&](const Expr& step) { mma_step(step, depth_); });
      if (gemm_.k() % depth_ != 0) mma_step(i32(gemm_.k() / depth_), gemm_.k() % depth_);
    });
    return code_.finish();
  }

  Stmt wgmma(bool only_starts) {
    const bool a_in_registers = gemm_.a.buffer.in(Scope::Fragment);
    const auto pin_all = [&] {
      if (only_starts) return;
      for (const Buffer& fragment : fragments_of(gemm_)) pin(code_, fragment.registers());
    };
    const int rows = atom_.rows * atom_.warps;
    const int64_t columns = tiling_.warp_columns();
    const int64_t width = instruction_width();
    const Expr first_row = env_.warp % gemm_.warps_m / atom_.warps * rows;
    const Expr first_column = env_.warp / gemm_.warps_m * columns;
    const auto a = a_in_registers ? Describe() : describe(gemm_.a, a_is_k_major(gemm_), first_row);
    const auto b = describe(gemm_.b, b_is_k_major(gemm_), first_column);

    pin_all();
    code_.run(Opcode::WgmmaFence);
    for_each_step([&](const Expr& step) {
      code_.unrolled("part", tiling_.row_tiles() * (columns / width), [&](const Var& part) {
        const Expr row = part / (columns / width);
        issue(row, step,
              {a_in_registers ? Opcode::WgmmaRegisters : Opcode::Wgmma,
               {address(c_, {part * (width / 2)}),
                a_in_registers
                    ? fragment_a(row, step)
                    : a(row * (atom_.rows * gemm_.warps_m), step * atom_.depth_of_a(dtype_)),
                b(part % (columns / width) * width, step * depth_),
                cast(DType::I32, either(gt(step, 0), negation(gemm_.clear)))},
               {.count = static_cast<int>(width),
                .dtype = dtype_,
                .transpose_a = !a_in_registers && !a_is_k_major(gemm_),
                .transpose_b = !b_is_k_major(gemm_)}});
      });
    });
    code_.run(Opcode::WgmmaCommit);
    if (!only_starts) code_.run(Opcode::WgmmaWait, {}, {.count = 0});
    pin_all();
    return code_.finish();
  }

 private:
  using Describe = std::function<Expr(const Expr& mn, const Expr& k)>;

  void for_each_step(const std::function<void(const Expr&)>& body) {
    const int64_t steps = gemm_.k() / depth_;
    if (!gemm_.is_sparse()) {
      const bool is_long = atom_.kind == MmaAtom::Kind::InParts;
      return code_.loop("step", i32(steps), is_long ? LoopKind::Rolled : LoopKind::Unrolled, body);
    }
    // A selector is a part of its instruction's name.
    for (int64_t step = 0; step < steps; ++step) body(i32(step));
  }

  /// Adds an instruction for that tile of rows, with any metadata.
  void issue(const Expr& row, const Expr& step, Instruction instruction) {
    if (gemm_.is_sparse()) {
      const Buffer words = gemm_.metadata.buffer.registers();
      const int64_t together = elements_in_register(words->dtype);
      const int64_t number = as_int(step).value(), selector = number % together;
      const Expr first = row * (words.storage_size() / tiling_.row_tiles());
      instruction.operands.push_back(address(words, {first + (number - selector)}));
      instruction.modifiers.selector = static_cast<int>(selector);
    }
    code_.add(instruction);
  }

  /// The assembler wants one instruction to fit the registers that a thread starts with, however
  /// many it acquires later.
  int64_t instruction_width() const {
    const int64_t unit = b_is_k_major(gemm_) ? atom_.columns : gemm_.b.buffer->panels.value().width;
    const int entry = entry_registers(env_);
    int64_t best = unit;
    for (const int64_t width : divisors(tiling_.warp_columns())) {
      const bool fits = width / 2 + kRegistersBesideAccumulators <= entry;
      if (fits && width % unit == 0 && atom_.has_columns(width, dtype_)) best = width;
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
      return base + cast(DType::U64, simplify(distance * bytes(dtype_) / 16, env_.facts));
    };
  }

  Expr fragment_a(const Expr& row, const Expr& step) {
    const int64_t steps = gemm_.k() / depth_;
    return address(gemm_.a.buffer.registers(),
                   {(row * steps + step) * (atom_.a.registers() * packed_)});
  }

  void zero(const Buffer& registers) {
    code_.unrolled("i", registers.storage_size(),
                   [&](const Var& i) { code_.store(registers, {i}, i32(0)); });
  }

  /// Loads a slice of a shared operand into registers. Where it overhangs, they hold zeros.
  Buffer fetch(const Region& operand, bool k_first, const Expr& k, const FragmentLayout& layout) {
    const Buffer fragment =
        with_layout(sibling(operand.buffer, Scope::Fragment, layout.shape()), layout, env_.role);
    Buffer registers = code_.allocate(fragment.registers());
    if (layout.overhangs()) zero(registers);
    const Region slice =
        operand.part(k_first ? std::vector{k, i32(0)} : std::vector{i32(0), k}, layout.shape());
    const Stmt loop = code_.capture([&] {
      code_.parallel(layout, [&](const std::vector<Expr>& i) {
        code_.store(fragment, i, load(slice.buffer, slice.at(i)));
      });
    });
    code_.add(expand_parallel(*loop.as<Parallel>(), loc_, env_));
    return registers;
  }

  void mma_step(const Expr& step, int64_t depth) {
    const bool a_k_first = !a_is_k_major(gemm_);
    const bool b_k_first = !b_is_k_major(gemm_);
    const Buffer a =
        gemm_.a.buffer.in(Scope::Fragment)
            ? Buffer()
            : fetch(gemm_.a, a_k_first, step * atom_.depth_of_a(dtype_),
                    tiling_.operand_a(gemm_.is_sparse() ? depth / 2 : depth, dtype_, a_k_first));
    const Buffer b =
        fetch(gemm_.b, b_k_first, step * depth_, tiling_.operand_b(depth, dtype_, b_k_first));
    if (atom_.kind == MmaAtom::Kind::InParts)
      return multiply_in_parts(code_, {gemm_, a, b, step * depth_, depth}, loc_, env_);
    const int64_t columns = tiling_.column_tiles();
    code_.unrolled("row", tiling_.row_tiles(), [&](const Var& row) {
      code_.unrolled("column", columns, [&](const Var& column) {
        issue(row, step,
              {atom_.opcode,
               {address(c_, {(row * columns + column) * atom_.c.registers()}),
                a ? address(a, {row * (atom_.a.registers() * packed_)}) : fragment_a(row, step),
                address(b, {column * (atom_.b.registers() * packed_)})},
               {.count = atom_.is_issued_in_halves, .dtype = dtype_}});
      });
    });
  }

  const Gemm& gemm_;
  SourceLoc loc_;
  const GpuEnv& env_;
  Code code_;
  const MmaAtom& atom_;
  WarpTiling tiling_;
  DType dtype_;
  int64_t packed_;  ///< Elements in a register.
  int64_t depth_;   ///< Elements along K in an instruction.
  Buffer c_;
};

}  // namespace

Stmt expand_gemm(const Gemm& gemm, const SourceLoc& loc, const GpuEnv& env) {
  Expander expander(gemm, loc, env);
  return atom_of(gemm).is_asynchronous ? expander.wgmma(false) : expander.mma();
}

Stmt start_gemm(const Gemm& gemm, const SourceLoc& loc, const GpuEnv& env) {
  return Expander(gemm, loc, env).wgmma(true);
}

void pin(Code& code, const Buffer& registers) {
  code.run(Opcode::PinRegisters, {address(registers, {i32(0)})},
           {.count = static_cast<int>(registers.storage_bytes() / 4),
            .dtype = registers->dtype == DType::F32 ? DType::F32 : DType::U32});
}

}  // namespace tw
