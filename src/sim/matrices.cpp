#include <cstring>
#include <span>

#include <cmath>
#include "ir/integers.h"
#include "sim/effects.h"
#include "sim/memory.h"
#include "sim/races.h"
#include "sim/undefined.h"
#include "support/half.h"
#include "target/instructions.h"

/// In the formulas, as in NVIDIA's, g = lane / 4 and t = lane % 4.
namespace tw::sim {
namespace {

constexpr int kLanes = 32;
constexpr int kRows = 16;        ///< Of a warp's share of any MMA.
constexpr int kDepthBytes = 32;  ///< Of any MMA's a.

void require_full_warp(const WarpStep& step) {
  if (step.lanes == first_lanes(kLanes)) return;
  step.fault(step.code.instruction().opcode, " needs a warp of 32 lanes");
}

int matrix_count(const WarpStep& step) {
  const int count = step.modifiers().count;
  ensure(count == 1 || count == 2 || count == 4, "a move of ", count, " matrices");
  return count;
}

/// The 8 x 8 matrices in shared memory that ldmatrix or stmatrix moves.
class Matrices {
 public:
  static constexpr int64_t kRowBytes = 16;

  Matrices(const WarpStep& step, Touch touch)
      : count_(matrix_count(step)), transposed_(step.modifiers().transpose_a) {
    require_full_warp(step);
    const Value address = step.operand(1);
    for (int lane = 0; lane < 8 * count_; ++lane) {
      const WarpStep one = step.with(only(lane));
      rows_[lane] =
          shared_bytes(one, access_by(one, touch), step.block(), 1, address[lane], kRowBytes);
    }
  }

  std::span<const Place> rows() const { return std::span(rows_).first(8 * size_t(count_)); }

  /// Calls `f(lane, byte, place)` for each 16-bit element, which is at that byte of the registers.
  template <class F>
  void for_each_element(F f) const {
    for (int64_t matrix = 0; matrix < count_; ++matrix) {
      const Place* rows = &rows_[8 * matrix];
      for (int lane = 0; lane < kLanes; ++lane) {
        const int64_t g = lane / 4;
        const int64_t t = lane % 4;
        f(lane, 4 * matrix, transposed_ ? rows[2 * t] + 2 * g : rows[g] + 4 * t);
        f(lane, 4 * matrix + 2, transposed_ ? rows[2 * t + 1] + 2 * g : rows[g] + (4 * t + 2));
      }
    }
  }

 private:
  int count_;
  bool transposed_;
  std::array<Place, kLanes> rows_;
};

/// One warp's d += a b, of 16 rows.
class MatrixMultiply {
 public:
  MatrixMultiply(const Modifiers& form, int columns)
      : dtype_(form.dtype),
        dtype_b_(form.dtype_b.value_or(form.dtype)),
        sign_(form.negates ? -1 : 1),
        per_register_(4 / bytes(dtype_)),
        depth_(kDepthBytes / bytes(dtype_)),
        selector_(form.selector),
        columns_(columns) {
    ensure(dtype_ == DType::U8 || tensor_core_sum(dtype_), "an MMA of ", dtype_);
  }

  /// These take an element in the low bits.
  void set_a(int m, int k, uint32_t bits) { a_[m][k] = sign_ * decode(dtype_, bits); }
  void set_b(int n, int k, uint32_t bits) { b_[k][n] = decode(dtype_b_, bits); }

  /// An undefined element spoils its row of a or its column of b; `find` gives its origin.
  template <class F>
  void taint_a(int m, F find) {
    if (row_origins_[m] == kDefined) tainted_ |= (row_origins_[m] = find()) != kDefined;
  }
  template <class F>
  void taint_b(int n, F find) {
    if (column_origins_[n] == kDefined) tainted_ |= (column_origins_[n] = find()) != kDefined;
  }

  void read_a(const Registers& a) {
    for_each_element(a, [&](int g, int r, int k, uint32_t bits) {
      set_a(g + 8 * (r % 2), k + 4 * per_register_ * (r / 2), bits);
    });
    for_each_undefined(a, [&](int g, int r, auto find) { taint_a(g + 8 * (r % 2), find); });
  }

  void read_b(const Registers& b) {
    for_each_element(
        b, [&](int g, int r, int k, uint32_t bits) { set_b(g, k + 4 * per_register_ * r, bits); });
    for_each_undefined(b, [&](int g, int /*r*/, auto find) { taint_b(g, find); });
  }

  /// Finds the term of b that each of a's meets. Bits count along K, two to each term of a.
  void read_metadata(const WarpStep& step, const Registers& e) {
    const bool is_wide = bytes(dtype_) == 2;
    if (bytes(dtype_) > 2 || selector_ > (is_wide ? 1 : 0))
      step.fault("there is no sparse MMA of ", dtype_, " with the selector ", selector_);
    for (int m = 0; m < kRows; ++m) {
      for (int k = 0; k < depth_; k += 2) {
        const int lane = 4 * (m % 8) + (is_wide ? 2 * selector_ + k / 8 : m / 8 + k / 16 * 2);
        const int bit = is_wide ? m / 8 * 16 + k % 8 * 2 : k % 16 * 2;
        const uint32_t first = e.get(lane, 0) >> bit & 3, second = e.get(lane, 0) >> (bit + 2) & 3;
        taint_a(m, [&] { return e.origin(lane, bit / 8, 1); });
        // Rows and terms past the ends of a tensor have zeros for both.
        if (first >= second && row_origins_[m] == kDefined &&
            (a_[m][k] != 0 || a_[m][k + 1] != 0)) {
          step.fault("sparse metadata keeps the places ", first, " and ", second,
                     " of four terms, but the first must be the earlier");
        }
        terms_[m][k] = 2 * k + first, terms_[m][k + 1] = 2 * k + second;
      }
    }
  }

  void write(const Registers& d, bool accumulate) const {
    pass_origins(d, accumulate);
    // One instruction's sum of 8-bit integers is exact in a float.
    const bool integers = is_integer(dtype_);
    for (int m = 0; m < kRows; ++m) {
      std::array<std::byte*, 4> lanes;
      for (int t = 0; t < 4; ++t) lanes[t] = d.bytes(4 * (m % 8) + t) + m / 8 * sizeof(Pair);
      for (int first = 0; first < columns_; first += 8) {
        const size_t offset = first / 4 * sizeof(Pair);
        std::array<Pair, 4> old{};
        for (int t = 0; accumulate && t < 4; ++t)
          std::memcpy(&old[t], lanes[t] + offset, sizeof(Pair));
        const Eight sums = add_terms(integers ? Eight{} : std::bit_cast<Eight>(old), m, first);
        auto results = std::bit_cast<std::array<Pair, 4>>(sums);
        for (int n = 0; integers && n < 8; ++n)
          results[n / 2][n % 2] = old[n / 2][n % 2] + static_cast<int32_t>(sums[n / 4][n % 4]);
        for (int t = 0; t < 4; ++t) std::memcpy(lanes[t] + offset, &results[t], sizeof(Pair));
      }
    }
  }

 private:
  using Pair = std::array<uint32_t, 2>;  ///< What a lane has of eight columns.
  using Four = float __attribute__((vector_size(4 * sizeof(float))));
  using Eight = std::array<Four, 2>;

  Eight add_terms(Eight sums, int m, int first) const {
    for (int k = 0; k < depth_; ++k) {
      Eight b;
      std::memcpy(&b, &b_[selector_ < 0 ? k : terms_[m][k]][first], sizeof b);
      sums = {sums[0] + a_[m][k] * b[0], sums[1] + a_[m][k] * b[1]};
    }
    return sums;
  }

  static float decode(DType dtype, uint32_t bits) {
    if (dtype == DType::F32) return std::bit_cast<float>(bits & ~uint32_t{0x1FFF});
    if (dtype == DType::F16) return float16_to_float(static_cast<uint16_t>(bits));
    if (dtype == DType::BF16) return bfloat16_to_float(static_cast<uint16_t>(bits));
    return is_integer(dtype) ? static_cast<float>(wrap(dtype, bits))
                             : static_cast<float>(decode_float(dtype, bits));
  }

  void pass_origins(const Registers& d, bool accumulate) const {
    if (!accumulate) d.define();
    if (!tainted_ && d.is_defined()) return;
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int64_t r = 0; r < d.count(); ++r) {
        const Origin of_row = row_origins_[lane / 4 + 8 * (r / 2 % 2)];
        const Origin of_column = column_origins_[r / 4 * 8 + int64_t{2} * (lane % 4) + r % 2];
        d.taint(lane, 4 * r, 4, first_of(d.origin(lane, 4 * r, 4), first_of(of_row, of_column)));
      }
    }
  }

  /// Unless all are defined, calls `f(g, register, a function that finds its origin)`.
  template <class F>
  static void for_each_undefined(const Registers& registers, F f) {
    if (registers.is_defined()) return;
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int r = 0; r < registers.count(); ++r) {
        f(lane / 4, r, [&] { return registers.origin(lane, int64_t{4} * r, 4); });
      }
    }
  }

  /// Calls `f(g, register, k, bits)`, where k counts within the four lanes that share a g.
  template <class F>
  void for_each_element(const Registers& registers, F f) const {
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int r = 0; r < registers.count(); ++r) {
        const uint32_t bits = registers.get(lane, r);
        for (int j = 0; j < per_register_; ++j) {
          f(lane / 4, r, per_register_ * (lane % 4) + j, bits >> 32 / per_register_ * j);
        }
      }
    }
  }

  DType dtype_, dtype_b_;
  float sign_;
  int per_register_;
  int depth_;  ///< Of a.
  int selector_;
  int columns_;
  std::array<std::array<uint8_t, kDepthBytes>, kRows> terms_;
  std::array<std::array<float, kDepthBytes>, kRows> a_;
  std::array<std::array<float, 256>, size_t{2} * kDepthBytes> b_;
  bool tainted_ = false;
  std::array<Origin, kRows> row_origins_{};
  std::array<Origin, 256> column_origins_{};
};

/// Where a wgmma operand is in shared memory.
class Descriptor {
 public:
  Descriptor(const WarpStep& step, size_t operand, uint64_t bits, bool mn_major)
      : operand_(operand),
        start_(field(bits, 0)),
        leading_(field(bits, 16)),
        stride_(field(bits, 32)),
        span_(std::array{16, 128, 64, 32}[bits >> 62]),
        element_bytes_(bytes(step.modifiers().dtype)),
        depth_bytes_(operand == 2 && step.modifiers().is_sparse() ? 2 * kDepthBytes : kDepthBytes),
        mn_major_(mn_major) {
    if (!mn_major && span_ > 16 && span_ < depth_bytes_)
      step.fault("the rows of a sparse wgmma's b are longer than its swizzle");
    if (mn_major && element_bytes_ != 2)
      step.fault("only 16-bit operands of wgmma can be MN-major");
    if ((bits & ~0xC000'3FFF'3FFF'3FFFULL) != 0) {
      step.fault("a wgmma descriptor has a base offset or reserved bits set");
    }
  }

  /// Calls `f(mn, k, bits)` for each element of the rows below `extent`; and, if it may be
  /// undefined, `taint(mn, a function that finds its origin)`.
  template <class F, class G>
  void read(const WarpStep& step, int extent, F f, G taint) const {
    const Access access = access_by(step, Touch::WgmmaRead, step.warp.wgmmas.open());
    const int run = 16 / element_bytes_;
    for (int mn = 0; mn < extent; mn += mn_major_ ? run : 1) {
      for (int k = 0; k < depth_bytes_ / element_bytes_; k += mn_major_ ? 1 : run) {
        const int64_t address = swizzle(start_ + offset(mn, k), span_);
        std::array<uint32_t, 4> words{};
        const Place piece = shared_bytes(step, access, step.block(), operand_, address, 16);
        std::memcpy(words.data(), piece.data, 16);
        for (int i = 0; i < run; ++i) {
          const uint32_t bits = words[i * element_bytes_ / 4] >> i * element_bytes_ % 4 * 8;
          f(mn_major_ ? mn + i : mn, mn_major_ ? k : k + i, bits);
        }
        if (plainly_defined(piece, 16)) continue;
        for (int i = 0; i < run; ++i) {
          const Place element = piece + int64_t{i} * element_bytes_;
          taint(mn_major_ ? mn + i : mn,
                [&] { return origin_of_read(step, element, element_bytes_); });
        }
      }
    }
  }

 private:
  static int64_t field(uint64_t bits, int low) {
    return static_cast<int64_t>(bits >> low & 0x3FFF) << 4;
  }

  int64_t offset(int64_t mn, int64_t k) const {
    const bool swizzled = span_ > 16;
    if (!mn_major_) {
      const int64_t byte = k * element_bytes_;
      return mn / 8 * stride_ + mn % 8 * span_ +
             (swizzled ? byte : byte / 16 * leading_ + byte % 16);
    }
    const int64_t byte = mn * element_bytes_;
    return byte / span_ * (swizzled ? leading_ : stride_) + byte % span_ +
           k / 8 * (swizzled ? stride_ : leading_) + k % 8 * span_;
  }

  size_t operand_;
  int64_t start_, leading_, stride_, span_;
  int element_bytes_, depth_bytes_;
  bool mn_major_;
};

/// Hands registers to the tensor cores, until a wait covers the open group.
void lend(const WarpStep& step, const Registers& registers, bool accumulates) {
  Warp& warp = step.warp;
  const int64_t accumulator = accumulates ? registers.first() : -1;
  for (int i = 0; i < registers.count(); ++i) {
    RegisterState& state = warp.registers[registers.first() + i];
    if (state.fences == warp.wgmma_fences) {
      if (state.writer == nullptr) step.fault("the first wgmma needs a wgmma fence before it");
      step.fault("wgmma needs a wgmma fence after the write to ", registers.name(i), " at ",
                 state.writer->source.loc());
    }
    if (state.wgmma != nullptr && warp.wgmmas.end(state.group) == kNever) {
      const bool same_shape = state.wgmma->instruction().modifiers.count == step.modifiers().count;
      if (state.accumulator != accumulator || (accumulates && !same_shape)) {
        step.fault("race on ", registers.name(i), ": the wgmma at ", state.wgmma->source.loc(),
                   " still uses it, in another role or shape; put T.wait_wgmma between them");
      }
    }
    state.wgmma = &step.code;
    state.group = warp.wgmmas.open();
    state.accumulator = accumulator;
  }
}

/// Lane 4 g + t has term t of a's rows g and g + 8, and of b's column g.
void multiply_doubles(const WarpStep& step) {
  constexpr int64_t kSize = sizeof(double);
  const Registers d(step, 0, 8, Touch::Write), a(step, 1, 4, Touch::Read),
      b(step, 2, 2, Touch::Read);
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int slot = 0; slot < 4; ++slot) {
      Origin origin = kDefined;
      const auto number = [&](const Registers& from, int holder, int index) {
        double x = 0;
        std::memcpy(&x, from.bytes(holder) + index * kSize, kSize);
        origin = first_of(origin, from.origin(holder, index * kSize, kSize));
        return x;
      };
      double sum = number(d, lane, slot);
      for (int t = 0; t < 4; ++t) {
        const double x = number(a, lane / 4 * 4 + t, slot / 2);
        sum = std::fma(x, number(b, 4 * (lane % 4 * 2 + slot % 2) + t, 0), sum);
      }
      std::memcpy(d.bytes(lane) + slot * kSize, &sum, kSize);
      d.taint(lane, slot * kSize, kSize, origin);
    }
  }
}

}  // namespace

void load_matrix(const WarpStep& step) {
  const Registers to(step, 0, matrix_count(step), Touch::Write);
  const Matrices from(step, Touch::Read);
  from.for_each_element([&](int lane, int64_t byte, const Place& element) {
    std::memcpy(to.bytes(lane) + byte, element.data, 2);
  });
  to.define();
  const auto is_plain = [](const Place& row) { return plainly_defined(row, Matrices::kRowBytes); };
  if (std::ranges::all_of(from.rows(), is_plain)) return;
  from.for_each_element([&](int lane, int64_t byte, const Place& element) {
    for (const int i : {0, 1}) to.taint(lane, byte + i, 1, origin_of_read(step, element + i, 1));
  });
}

void store_matrix(const WarpStep& step) {
  const Registers from(step, 0, matrix_count(step), Touch::Read);
  const Matrices to(step, Touch::Write);
  to.for_each_element([&](int lane, int64_t byte, const Place& element) {
    std::memcpy(element.data, from.bytes(lane) + byte, 2);
  });
  for (const Place& row : to.rows()) define(row, Matrices::kRowBytes);
  if (from.is_defined()) return;
  to.for_each_element([&](int lane, int64_t byte, const Place& element) {
    for (const int i : {0, 1}) taint(step, element + i, 1, from.origin(lane, byte + i, 1));
  });
}

void mma(const WarpStep& step) {
  require_full_warp(step);
  if (step.modifiers().dtype == DType::F64) return multiply_doubles(step);
  const bool is_sparse = step.modifiers().is_sparse();
  MatrixMultiply multiply(step.modifiers(), 8);
  multiply.read_a(Registers(step, 1, 4, Touch::Read));
  multiply.read_b(Registers(step, 2, is_sparse ? 4 : 2, Touch::Read));
  if (is_sparse) multiply.read_metadata(step, Registers(step, 3, 1, Touch::Read));
  multiply.write(Registers(step, 0, 4, Touch::Write), true);
}

void wgmma(const WarpStep& step) {
  const Modifiers& modifiers = step.modifiers();
  const int columns = modifiers.count;
  if (columns < 8 || columns > 256 || columns % 8 != 0) {
    step.fault("wgmma takes a multiple of 8 columns up to 256, not ", columns);
  }
  if (is_integer(modifiers.dtype) && columns > 32 && columns % 16 != 0) {
    step.fault("an integer wgmma of over 32 columns takes a multiple of 16, not ", columns);
  }
  const bool a_in_registers = step.code.instruction().opcode == Opcode::WgmmaRegisters;
  const uint64_t a = a_in_registers ? 0 : step.uniform_operand(1, "the descriptor of a");
  const uint64_t b = step.uniform_operand(2, "the descriptor of b");
  const uint64_t accumulate = step.uniform_operand(3, "whether to accumulate");
  keep_in_step(step, {a, b, accumulate});

  MatrixMultiply multiply(modifiers, columns);
  if (a_in_registers) {
    const Registers registers(step, 1, 4, Touch::WgmmaRead);
    lend(step, registers, false);
    multiply.read_a(registers);
  } else {
    // A warp needs only its own rows, but nothing promises that it reads no others.
    const int share = step.warp.index % kWarpsPerGroup;
    Descriptor(step, 1, a, modifiers.transpose_a)
        .read(
            step, kRows * kWarpsPerGroup,
            [&](int m, int k, uint32_t bits) {
              if (m / kRows == share) multiply.set_a(m % kRows, k, bits);
            },
            [&](int m, auto find) {
              if (m / kRows == share) multiply.taint_a(m % kRows, find);
            });
  }
  Descriptor(step, 2, b, modifiers.transpose_b)
      .read(
          step, columns, [&](int n, int k, uint32_t bits) { multiply.set_b(n, k, bits); },
          [&](int n, auto find) { multiply.taint_b(n, find); });
  if (modifiers.is_sparse()) {
    const Registers metadata(step, 4, 1, Touch::WgmmaRead);
    lend(step, metadata, false);
    multiply.read_metadata(step, metadata);
  }

  const Registers d(step, 0, columns / 2, Touch::WgmmaRead);
  lend(step, d, true);
  multiply.write(d, accumulate != 0);
}

}  // namespace tw::sim
