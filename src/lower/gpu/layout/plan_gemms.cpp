#include "lower/gpu/layout/plan_gemms.h"

#include <tuple>

#include <algorithm>
#include <iterator>
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "lower/gpu/layout/shared_layouts.h"
#include "lower/sparse.h"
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
std::optional<Declined> obstacle_to_describing(const Region& operand, bool k_major, int64_t depth,
                                               const Facts& facts) {
  if (operand.buffer.in(Scope::Fragment)) return std::nullopt;
  const int element = bytes(operand.buffer->dtype);
  const auto unreadable = [&](const auto&... advice) {
    return because("it cannot read '", operand.buffer->name, "': ", advice...);
  };
  if (!k_major && element != 2)
    return unreadable("store it with K as its last axis, as all but 16-bit operands must be");
  const int64_t run = k_major ? depth : 16 / element;
  if (is_on_last_axes(operand) && can_have_panels(operand.buffer) &&
      facts.divides(8, operand.origin[operand.axes[0]]) &&
      facts.divides(run, operand.origin.back()) &&
      (run * element <= 32 || facts.divides(run, operand.buffer->shape.back())))
    return std::nullopt;
  return unreadable("the tile and the slice must be whole blocks of 8 rows by ", depth * element,
                    " bytes, to which no pointer is taken");
}

/// Groups of warps go along M as far as they can: each instruction is then as wide as it can be.
Choice<WarpTiling> divide_among_groups(const Gemm& gemm, const MmaAtom& atom, const GpuEnv& env) {
  const DType dtype = gemm.a.buffer->dtype;
  if (!fills_depth(gemm, atom))
    return because("K is ", gemm.k(), "; make it a multiple of ", atom.depth(dtype));
  if (auto why =
          obstacle_to_describing(gemm.a, a_is_k_major(gemm), atom.depth_of_a(dtype), env.facts))
    return *why;
  if (auto why = obstacle_to_describing(gemm.b, b_is_k_major(gemm), atom.depth(dtype), env.facts))
    return *why;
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
  return env.options.exact_float32 && gemm.a.buffer->dtype == DType::F32 && !env.target.is_amd;
}

/// Those of the kind and the type that a GEMM needs, the fastest first. The last takes every shape.
std::vector<const MmaAtom*> atoms_for(const Gemm& gemm, const GpuEnv& env) {
  using enum MmaAtom::Kind;
  const MmaAtom::Kind kind = gemm.is_sparse()             ? Sparse
                             : asked_for_exact(gemm, env) ? InParts
                                                          : Dense;
  std::vector<const MmaAtom*> atoms;
  for (const auto* list : {&env.target.atoms, &env.target.special_atoms}) {
    std::ranges::copy_if(*list, std::back_inserter(atoms), [&](const MmaAtom* atom) {
      return atom->kind == kind && atom->takes(gemm.a.buffer->dtype);
    });
  }
  return atoms;
}

std::optional<Declined> obstacle_to_tensor_cores(const Gemm& gemm, const GpuEnv& env) {
  const DType a = gemm.a.buffer->dtype;
  const DType b = gemm.b.buffer->dtype;
  const DType c = gemm.c.buffer->dtype;
  const GpuTarget& target = env.target;
  if (a != b || tensor_core_sum(a) != accumulator_dtype(c)) {
    return because("it multiplies ", a, " by ", b, " into ", c,
                   "; they take two tiles of one float type, or int8 into int32");
  }
  if (asked_for_exact(gemm, env) &&
      !(gemm.a.buffer.in(Scope::Shared) && gemm.b.buffer.in(Scope::Shared)))
    return because("exact float32 needs both operands in shared memory");
  if (target.atoms.empty()) return because("those of ", target.arch, " are not supported");
  const std::vector<const MmaAtom*> atoms = atoms_for(gemm, env);
  if (atoms.empty() && gemm.is_sparse()) return because(target.arch, " has none for ", a);
  if (atoms.empty())
    return because("on ", target.arch, " they take only ",
                   join(target.atoms.back()->inputs, " and "));
  if (gemm.is_sparse() && !fills_depth(gemm, *atoms.back()))
    return because("K is ", gemm.k(), "; make it a multiple of ", atoms.back()->depth(a));
  return obstacle_to_issuing(*atoms.back(), env);
}

/// Brings a GEMM's metadata into a fragment of the words that instructions take.
void load_metadata(Code& code, Gemm& gemm) {
  const DType word = metadata_word(gemm.a.buffer->dtype);
  const std::vector<int64_t> shape{gemm.m(), gemm.k() / bits(word)};
  const Buffer words = code.allocate({gemm.metadata.buffer->name, word, Scope::Fragment, shape});
  code.parallel(shape, [&](const std::vector<Expr>& i) {
    code.store(words, i, cast(word, metadata_bits(gemm, i[0], i[1], bits(word))));
  });
  gemm.metadata = Region::whole(words);
  gemm.transpose_metadata = false;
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
    bool is_staged = gemm.is_sparse();
    if (const auto why = gemm.is_sparse() ? obstacle_to_tensor_cores(gemm, env) : std::nullopt) {
      report_.remark(loc, "this GEMM does not use sparse tensor cores: ", why->reason);
      gemm = with_zeros(code, gemm);
    }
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
                                      fills_depth(gemm, *atoms_for(gemm, env).back());
    if (!gemm.a.buffer.in(Scope::Shared) && !a_stays_in_registers)
      stage(gemm.a, Scope::Shared, gemm.a.buffer->dtype, true);
    if (!gemm.b.buffer.in(Scope::Shared)) stage(gemm.b, Scope::Shared, gemm.b.buffer->dtype, true);
    const Region result = gemm.c;
    const DType sum = accumulator_dtype(result.buffer->dtype);
    if (!is_whole_fragment(result) || result.buffer->dtype != sum)
      stage(gemm.c, Scope::Fragment, sum, !is_int(gemm.clear, 1));
    if (gemm.is_sparse()) load_metadata(code, gemm);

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

  Stmt on_first_atom(Gemm gemm, const SourceLoc& loc, const GpuEnv& env) {
    for (const MmaAtom* atom : atoms_for(gemm, env)) {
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
