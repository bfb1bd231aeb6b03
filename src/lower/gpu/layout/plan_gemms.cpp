#include "lower/gpu/layout/plan_gemms.h"

#include <tuple>

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "lower/gpu/layout/shared_layouts.h"
#include "support/integer.h"

namespace tw {
namespace {

/// About so many matrix instructions take as long as a trip through shared memory, with its
/// barriers.
constexpr int64_t kMmasPerConversion = 16;

/// A thread's multiply-adds are written out up to this many, so that its loads can run ahead.
constexpr int64_t kMostUnrolledProducts = 256;

constexpr int64_t kMostAccumulatorRegisters = 224;

bool is_whole_fragment(const Region& region) {
  return region.buffer.in(Scope::Fragment) && region.buffer.rank() == 2 && region.is_whole();
}

bool fills_depth(const Gemm& gemm, const MmaAtom& atom) {
  return gemm.k() % atom.depth(gemm.a.buffer->dtype) == 0;
}

/// Why no descriptor can name an operand. Its corner must be that of a group of eight lines.
std::optional<Declined> obstacle_to_describing(const Region& operand, bool k_major,
                                               const MmaAtom& atom, const Facts& facts) {
  if (operand.buffer.in(Scope::Fragment)) return std::nullopt;
  const int element = bytes(operand.buffer->dtype);
  const auto unreadable = [&](const char* advice) {
    return because("it cannot read '", operand.buffer->name, "': ", advice);
  };
  if (!k_major && element != 2)
    return unreadable("store it with K as its last axis, as all but 16-bit operands must be");
  if (is_on_last_axes(operand) && can_have_panels(operand.buffer) &&
      facts.divides(8, operand.origin[operand.axes[0]]) &&
      facts.divides((k_major ? atom.depth_bytes : 16) / element, operand.origin.back()))
    return std::nullopt;
  return unreadable(
      "the tile and the slice must be whole blocks of 8 rows by 32 bytes, to "
      "which no pointer is taken");
}

/// Groups of warps go along M as far as they can: each instruction is then as wide as it can be.
Choice<WarpTiling> divide_among_groups(const Gemm& gemm, const MmaAtom& atom, const GpuEnv& env) {
  const DType dtype = gemm.a.buffer->dtype;
  if (!fills_depth(gemm, atom))
    return because("K is ", gemm.k(), "; make it a multiple of ", atom.depth(dtype));
  if (auto why = obstacle_to_describing(gemm.a, a_is_k_major(gemm), atom, env.facts)) return *why;
  if (auto why = obstacle_to_describing(gemm.b, b_is_k_major(gemm), atom, env.facts)) return *why;
  // The assembler would have to spill it between instructions, which it is slow at and can get
  // wrong.
  if (gemm.m() * gemm.n() > kMostAccumulatorRegisters * env.threads())
    return because("the accumulator does not fit the registers; give the block more threads");
  const int groups = env.whole_warps() / atom.warps;
  for (int along_n = 1; along_n <= groups; ++along_n) {
    const int warps_m = groups / along_n * atom.warps;
    if (groups % along_n == 0 && gemm.m() % (int64_t{atom.rows} * warps_m) == 0 &&
        gemm.n() % along_n == 0 && atom.has_columns(gemm.n() / along_n, dtype))
      return WarpTiling{&atom, gemm.m(), gemm.n(), warps_m, along_n};
  }
  return because("the GEMM is ", gemm.m(), " x ", gemm.n(), "; give each group of ",
                 atom.warps * env.target.warp_size, " threads a multiple of ",
                 atom.warps * atom.rows, " rows, and up to ", atom.most_columns,
                 " columns in eights");
}

bool asked_for_exact(const Gemm& gemm, const GpuEnv& env) {
  // MFMA is exact in float32.
  return env.options.exact_float32 && bytes(gemm.a.buffer->dtype) >= (env.target.is_amd ? 8 : 4);
}

std::optional<Declined> obstacle_to_tensor_cores(const Gemm& gemm, const GpuEnv& env) {
  const DType a = gemm.a.buffer->dtype;
  const DType b = gemm.b.buffer->dtype;
  const DType c = gemm.c.buffer->dtype;
  const GpuTarget& target = env.target;
  if (asked_for_exact(gemm, env)) return because("exact float32 was asked for");
  if (a != b || tensor_core_sum(a) != accumulator_dtype(c)) {
    return because("it multiplies ", a, " by ", b, " into ", c,
                   "; they take two tiles of one float type up to float32, or int8 into int32");
  }
  if (target.atoms.empty()) return because("those of ", target.arch, " are not supported");
  if (!target.multiplies(a))
    return because("on ", target.arch, " they take only ",
                   join(target.atoms.back()->inputs, " and "));
  return obstacle_to_issuing(*target.atoms.back(), env);
}

class Planner {
 public:
  Planner(const Stmt& body, const GpuTarget& target, Report& report) : report_(report) {
    for_each<Gemm>(target.atoms.empty() ? Stmt() : body, [&](const Gemm& gemm) {
      const MmaAtom& atom = *target.atoms.back();
      chained_ |= gemm.a.buffer.in(Scope::Fragment);
      const int64_t steps = ceil_div(gemm.k(), atom.depth(gemm.a.buffer->dtype));
      small_ &= ceil_div(gemm.n(), atom.columns) * steps <= kMmasPerConversion;
    });
  }

  Stmt plan(Gemm gemm, bool only_starts, const SourceLoc& loc, const GpuEnv& env) {
    Code code(loc, env.facts);
    bool is_staged = false;
    const auto stage = [&](Region& region, Scope scope, DType dtype, bool keeps_value) {
      BufferInfo info = *Buffer(region.buffer->name, dtype, scope, region.shape);
      info.stands_in = scope == Scope::Shared && obstacle_to_tensor_cores(gemm, env);
      const Region copy = Region::whole(code.allocate(Buffer(info)));
      if (keeps_value) code.add(as_loop(Copy{region, copy}, loc, env.facts));
      region = copy;
      is_staged = true;
    };
    // Float16 holds every 8-bit float, for where no instruction takes this pair.
    if (gemm.a.buffer->dtype != gemm.b.buffer->dtype ||
        !env.target.multiplies(gemm.a.buffer->dtype)) {
      for (Region* operand : {&gemm.a, &gemm.b}) {
        if (is_float8(operand->buffer->dtype)) stage(*operand, Scope::Shared, DType::F16, true);
      }
    }
    const std::optional<Declined> obstacle = obstacle_to_tensor_cores(gemm, env);
    const bool a_stays_in_registers = !obstacle && is_whole_fragment(gemm.a) &&
                                      gemm.a.buffer != gemm.c.buffer &&
                                      fills_depth(gemm, *env.target.atoms.back());
    if (!gemm.a.buffer.in(Scope::Shared) && !a_stays_in_registers)
      stage(gemm.a, Scope::Shared, gemm.a.buffer->dtype, true);
    if (!gemm.b.buffer.in(Scope::Shared)) stage(gemm.b, Scope::Shared, gemm.b.buffer->dtype, true);
    const Region result = gemm.c;
    const DType sum = accumulator_dtype(result.buffer->dtype);
    if (!is_whole_fragment(result) || result.buffer->dtype != sum)
      stage(gemm.c, Scope::Fragment, sum, !is_int(gemm.clear, 1));

    const Stmt planned =
        obstacle ? without_tensor_cores(gemm, *obstacle, loc, env) : on_first_atom(gemm, loc, env);
    // Later waits count on this GEMM to have pushed earlier ones out.
    if (only_starts && !is_warpgroup_gemm(planned)) code.run(Opcode::WgmmaWait, {}, {.count = 0});
    code.add(only_starts && !is_staged && is_warpgroup_gemm(planned) ? Stmt(loc, Async{planned})
                                                                     : planned);
    if (gemm.c.buffer != result.buffer) code.add(as_loop(Copy{gemm.c, result}, loc, env.facts));
    return code.finish();
  }

 private:
  Stmt without_tensor_cores(const Gemm& gemm, const Declined& why, const SourceLoc& loc,
                            const GpuEnv& env) {
    if (!asked_for_exact(gemm, env))
      report_.remark(loc, "this GEMM does not use tensor cores: ", why.reason);
    const bool is_short = gemm.m() * gemm.n() * gemm.k() <= kMostUnrolledProducts * env.threads();
    return as_loop(gemm, loc, env.facts, is_short ? LoopKind::Unrolled : LoopKind::Rolled);
  }

  /// A target's last atom takes every shape.
  Stmt on_first_atom(Gemm gemm, const SourceLoc& loc, const GpuEnv& env) {
    for (const MmaAtom* atom : env.target.atoms) {
      const Choice<WarpTiling> tiling = match(gemm, *atom, env);
      if (!tiling) {
        report_.decline(loc, atom->name, tiling.why());
        continue;
      }
      gemm.atom = atom->name;
      gemm.warps_m = tiling->warps_m;
      gemm.warps_n = tiling->warps_n;
      break;
    }
    return {loc, gemm};
  }

  Choice<WarpTiling> match(const Gemm& gemm, const MmaAtom& atom, const GpuEnv& env) const {
    if (auto why = obstacle_to_issuing(atom, env)) return *why;
    if (atom.is_asynchronous) return divide_among_groups(gemm, atom, env);
    return divide_among_warps(gemm, atom, env.whole_warps());
  }

  /// Fewest multiplications in the busiest warp, then no overhang, then fewest operand loads. Where
  /// one GEMM feeds another, whole rows in a warp let it do so without moving data; for small GEMMs
  /// that comes first.
  WarpTiling divide_among_warps(const Gemm& gemm, const MmaAtom& atom, int warps) const {
    const bool rows = chained_ || gemm.policy == WarpPolicy::FullRow;
    const auto cost = [&](const WarpTiling& t) {
      return std::tuple(chained_ && small_ ? t.warps_n : 0, t.row_tiles() * t.column_tiles(),
                        t.accumulator().overhangs(), rows ? t.warps_n : 0,
                        2 * t.row_tiles() + t.column_tiles(), t.warps_m * t.warps_n);
    };
    WarpTiling best{&atom, gemm.m(), gemm.n(), 1, 1};
    for (int m = 1; m <= warps; ++m) {
      for (int n = 1; m * n <= warps; ++n) {
        const WarpTiling tiling{&atom, gemm.m(), gemm.n(), m, n};
        if (cost(tiling) < cost(best)) best = tiling;
      }
    }
    return best;
  }

  Report& report_;
  bool chained_ = false;
  bool small_ = true;  ///< Whether a warp that has whole rows to itself is soon done with them.
};

}  // namespace

std::optional<Declined> obstacle_to_issuing(const MmaAtom& atom, const GpuEnv& env) {
  if (env.whole_warps() == 0) return because("the block has less than a warp of threads");
  if (atom.opcode == Opcode::Wgmma && !env.options.wgmma) return because("TL_DISABLE_WGMMA is set");
  const int group = atom.warps * env.target.warp_size;
  if (atom.warps == 1 || (env.role.first % group == 0 && env.threads() % group == 0))
    return std::nullopt;
  return because("it takes threads in groups of ", group, ", and there are ", env.threads());
}

Stmt plan_gemms(const Stmt& body, const GpuEnv& env, Report& report) {
  Planner planner(body, env.target, report);
  const auto plan = [&](const Stmt& s, const GpuEnv& here) {
    const Gemm* gemm = s.as<Async>() ? started<Gemm>(s) : s.as<Gemm>();
    return gemm ? planner.plan(*gemm, s.as<Async>() != nullptr, s.loc(), here) : s;
  };
  return simplify(rewrite_in_roles(body, env, plan), env.facts);
}

}  // namespace tw
