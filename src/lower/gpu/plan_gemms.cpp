#include "lower/gpu/plan_gemms.h"

#include <tuple>

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "lower/gpu/shared_layouts.h"
#include "support/integer.h"

namespace tw {
namespace {

/// About so many matrix instructions take as long as a trip through shared memory, with its
/// barriers.
constexpr int64_t kProductsPerConversion = 16;

/// A thread's multiply-adds are written out up to this many, so that its loads can run ahead.
constexpr int64_t kMostUnrolledProducts = 256;

bool is_whole_fragment(const Region& region) {
  return region.buffer.in(Scope::Fragment) && region.buffer.rank() == 2 && region.is_whole();
}

class Planner {
 public:
  Planner(const Stmt& body, GpuContext& context) : context_(context) {
    for_each<Gemm>(body, [&](const Gemm& gemm) {
      chained_ |= gemm.a.buffer.in(Scope::Fragment);
      const int64_t steps = ceil_div(gemm.k() * bytes(gemm.a.buffer->dtype), kMmaDepthBytes);
      small_ &= ceil_div(gemm.n(), kMmaColumns) * steps <= kProductsPerConversion;
    });
  }

  Stmt plan(Gemm gemm, const SourceLoc& loc) {
    Code code(loc, context_.facts);
    const bool was_asynchronous = gemm.asynchronous;
    const auto stage = [&](Region& region, Scope scope, DType dtype, bool keeps_value) {
      BufferInfo info = *Buffer(region.buffer->name, dtype, scope, region.shape);
      info.stands_in = scope == Scope::Shared && !obstacle_to_tensor_cores(gemm).empty();
      const Region copy = Region::whole(code.allocate(Buffer(info)));
      if (keeps_value) code.add(as_loop(Copy{region, copy}, loc, context_.facts));
      region = copy;
      gemm.asynchronous = false;
    };

    // Float16 holds every 8-bit float, for where no instruction takes this pair.
    if (gemm.a.buffer->dtype != gemm.b.buffer->dtype || !context_.target.has_float8_mma) {
      for (Region* operand : {&gemm.a, &gemm.b}) {
        if (is_float8(operand->buffer->dtype)) stage(*operand, Scope::Shared, DType::F16, true);
      }
    }
    const std::string obstacle = obstacle_to_tensor_cores(gemm);
    const bool a_stays_in_registers = obstacle.empty() && is_whole_fragment(gemm.a) &&
                                      gemm.a.buffer != gemm.c.buffer && fills_depth(gemm);
    if (!gemm.a.buffer.in(Scope::Shared) && !a_stays_in_registers) {
      stage(gemm.a, Scope::Shared, gemm.a.buffer->dtype, true);
    }
    if (!gemm.b.buffer.in(Scope::Shared)) stage(gemm.b, Scope::Shared, gemm.b.buffer->dtype, true);
    const Region result = gemm.c;
    const DType sum = accumulator_dtype(result.buffer->dtype);
    if (!is_whole_fragment(result) || result.buffer->dtype != sum) {
      stage(gemm.c, Scope::Fragment, sum, !is_int(gemm.clear, 1));
    }

    const bool is_wgmma = obstacle.empty() && try_wgmma(gemm);
    if (was_asynchronous && !is_wgmma) {
      // Later waits count on this product to have pushed earlier ones out.
      code.run(Opcode::WgmmaWait, {}, {.count = 0});
      gemm.asynchronous = false;
    }
    if (!obstacle.empty()) {
      if (!asked_for_exact(gemm))
        context_.remark(loc, "this product does not use tensor cores: ", obstacle);
      const bool is_short =
          gemm.m() * gemm.n() * gemm.k() <= kMostUnrolledProducts * context_.threads();
      code.add(
          as_loop(gemm, loc, context_.facts, is_short ? LoopKind::Unrolled : LoopKind::Rolled));
    } else {
      if (!is_wgmma) plan_mma(gemm);
      if (!is_wgmma && context_.target.has_wgmma)
        context_.decline(loc, "wgmma", {obstacle_to_wgmma(gemm)});
      code.add(gemm);
    }
    if (gemm.c.buffer != result.buffer)
      code.add(as_loop(Copy{gemm.c, result}, loc, context_.facts));
    return code.finish();
  }

 private:
  bool asked_for_exact(const Gemm& gemm) const {
    // MFMA is exact in float32.
    return context_.options.exact_float32 &&
           bytes(gemm.a.buffer->dtype) >= (context_.target.is_amd ? 8 : 4);
  }

  std::string obstacle_to_tensor_cores(const Gemm& gemm) const {
    const DType a = gemm.a.buffer->dtype;
    const DType b = gemm.b.buffer->dtype;
    const DType c = gemm.c.buffer->dtype;
    if (asked_for_exact(gemm)) return "exact float32 was asked for";
    if (a != b || tensor_core_sum(a) != accumulator_dtype(c)) {
      return cat("it multiplies ", a, " by ", b, " into ", c,
                 "; they take two tiles of one float type up to float32, or int8 into int32");
    }
    const GpuTarget& target = context_.target;
    if (!target.is_amd && !target.has_mma)
      return cat("those of ", target.arch, " are not supported");
    if (!target.is_amd && !target.has_deep_mma && a != DType::F16 && a != DType::I8)
      return cat("on ", target.arch, " they take only float16 and int8");
    return context_.whole_warps() == 0 ? "the block has less than a warp of threads" : "";
  }

  static bool fills_depth(const Gemm& gemm) {
    return gemm.k() * bytes(gemm.a.buffer->dtype) % kMmaDepthBytes == 0;
  }

  /// Whether a descriptor can name the operand: its corner must be that of a group of eight lines.
  bool wgmma_can_read(const Region& operand, bool k_major) const {
    if (operand.buffer.in(Scope::Fragment)) return true;
    const int element = bytes(operand.buffer->dtype);
    return is_on_last_axes(operand) && can_have_panels(operand.buffer) &&
           (k_major || element == 2) &&
           context_.facts.divides(8, operand.origin[operand.axes[0]]) &&
           context_.facts.divides((k_major ? kMmaDepthBytes : 16) / element, operand.origin.back());
  }

  std::string obstacle_to_wgmma(const Gemm& gemm) const {
    const int element = bytes(gemm.a.buffer->dtype);
    if (!context_.options.wgmma) return "TL_DISABLE_WGMMA is set";
    if (!context_.has_whole_warpgroups())
      return cat("it takes threads in groups of 128, and there are ", context_.threads());
    if (!fills_depth(gemm))
      return cat("K is ", gemm.k(), "; make it a multiple of ", kMmaDepthBytes / element);
    for (const auto& [operand, k_major] :
         {std::pair(gemm.a, a_is_k_major(gemm)), std::pair(gemm.b, b_is_k_major(gemm))}) {
      if (wgmma_can_read(operand, k_major)) continue;
      return cat("it cannot read '", operand.buffer->name, "': ",
                 !k_major && element != 2
                     ? "store it with K as its last axis, as all but 16-bit operands must be"
                     : "the tile and the slice must be whole blocks of 8 rows by 32 bytes, to "
                       "which no pointer is taken");
    }
    return cat(
        "the product is ", gemm.m(), " x ", gemm.n(),
        "; give each group of 128 threads a multiple of 64 rows, and up to 256 columns in eights");
  }

  /// Warpgroups go along M as far as they can: each instruction is then as wide as it can be.
  bool try_wgmma(Gemm& gemm) const {
    const int group = kWarpgroupWarps * context_.target.warp_size;
    if (!context_.target.has_wgmma || !context_.options.wgmma || !context_.has_whole_warpgroups() ||
        !fills_depth(gemm) || !wgmma_can_read(gemm.a, a_is_k_major(gemm)) ||
        !wgmma_can_read(gemm.b, b_is_k_major(gemm))) {
      return false;
    }
    const int groups = context_.threads() / group;
    for (int along_n = 1; along_n <= groups; ++along_n) {
      const int warps_m = groups / along_n * kWarpgroupWarps;
      if (groups % along_n == 0 && gemm.m() % (int64_t{kMmaRows} * warps_m) == 0 &&
          gemm.n() % along_n == 0 && wgmma_has_columns(gemm.n() / along_n, gemm.a.buffer->dtype)) {
        gemm.unit = GemmUnit::Wgmma;
        gemm.warps_m = warps_m;
        gemm.warps_n = along_n;
        return true;
      }
    }
    return false;
  }

  /// Fewest multiplications in the busiest warp, then no overhang, then fewest operand loads. Where
  /// one product feeds another, whole rows in a warp let it do so without moving data; for small
  /// products that comes first.
  void plan_mma(Gemm& gemm) const {
    const bool rows = chained_ || gemm.policy == WarpPolicy::FullRow;
    const auto cost = [&](const WarpTiling& t) {
      const int64_t columns = t.warp_columns() / t.instruction_columns();
      return std::tuple(chained_ && small_ ? t.warps_n : 0, t.row_tiles() * columns,
                        t.accumulator().overhangs(), rows ? t.warps_n : 0,
                        2 * t.row_tiles() + columns, t.warps_m * t.warps_n);
    };
    WarpTiling best{gemm.m(), gemm.n(), 1, 1, context_.target.is_amd};
    for (int m = 1; m <= context_.whole_warps(); ++m) {
      for (int n = 1; m * n <= context_.whole_warps(); ++n) {
        const WarpTiling tiling{gemm.m(), gemm.n(), m, n, best.is_mfma};
        if (cost(tiling) < cost(best)) best = tiling;
      }
    }
    gemm.unit = best.is_mfma ? GemmUnit::Mfma : GemmUnit::Mma;
    gemm.warps_m = best.warps_m;
    gemm.warps_n = best.warps_n;
  }

  GpuContext& context_;
  bool chained_ = false;
  bool small_ = true;  ///< Whether a warp that has whole rows to itself is soon done with them.
};

}  // namespace

Stmt plan_gemms(const Stmt& body, GpuContext& context) {
  Planner planner(body, context);
  const auto plan = [&](const Stmt& s) {
    return s.as<Gemm>() ? planner.plan(*s.as<Gemm>(), s.loc()) : s;
  };
  return simplify(rewrite_in_teams(body, context, plan), context.facts);
}

}  // namespace tw
