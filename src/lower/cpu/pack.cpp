#include "lower/cpu/pack.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/cpu/forms.h"
#include "lower/elementwise.h"

namespace tw {
namespace {

class Packer {
 public:
  Packer(const CpuTarget& target, const Env& env) : target_(target), facts_(env.facts) {}

  Stmt prepare(Gemm gemm, const SourceLoc& loc) {
    Code code(loc, facts_);
    const Region result = gemm.c;
    const DType dtype = accumulator_dtype(result.buffer->dtype);
    const RegisterBlock block = RegisterBlock::of(target_, dtype);
    const bool in_pairs = multiplies_pairs(gemm, block);

    const auto place = [&](Region& region, bool suits, const auto& form_for, bool keeps_value) {
      if (suits && is_matrix(region) &&
          adopt(region.buffer, form_for(region.buffer.static_shape())))
        return;
      const Region original = region;
      region = new_tile(code, original, form_for(original.shape), original.shape);
      if (keeps_value) code.add(as_loop(Copy{original, region}, loc, facts_));
    };
    const auto rows_of = [](DType element, bool transposed) {
      return [=](const std::vector<int64_t>& shape) {
        return Form::in_rows(shape, element, transposed);
      };
    };
    const auto panels_of = [&](DType element) {
      return [&, element](const std::vector<int64_t>& shape) {
        return Form::in_panels(shape, element, block.columns(), gemm.transpose_b);
      };
    };

    place(gemm.a, true, rows_of(in_pairs ? DType::BF16 : dtype, gemm.transpose_a), true);
    if (in_pairs) {
      gemm.b = pair_up(code, gemm, panels_of(DType::U32));
    } else {
      place(gemm.b, gemm.b.is_whole(), panels_of(dtype), true);
    }
    // A whole vector is stored past the last column, where there must be only padding.
    const bool has_room =
        gemm.n() % block.lanes == 0 ||
        (is_int(result.origin.back(), 0) && is_int(result.buffer->shape.back(), gemm.n()));
    place(gemm.c, has_room && result.buffer->dtype == dtype, rows_of(dtype, false),
          !is_int(gemm.clear, 1));

    code.add(bytes(dtype) >= 4 ? Stmt(loc, gemm) : as_loop(gemm, loc, facts_));
    if (gemm.c.buffer != result.buffer) code.add(as_loop(Copy{gemm.c, result}, loc, facts_));
    return code.finish();
  }

  /// Moves out of a loop the packing of whole tiles that it does not change.
  Stmt hoist(For loop, const SourceLoc& loc) const {
    if (!contains<Gemm>(loop.body)) return {loc, loop};
    std::set<Buffer> changing = effects_of(loop.body).writes;
    for_each<Allocate>(loop.body, [&](const Allocate& op) { changing.insert(op.buffer); });
    const auto is_invariant = [&](const Buffer& tile) {
      const auto source = sources_.find(tile);
      return source != sources_.end() && !changing.contains(source->second);
    };
    std::vector<Stmt> before;
    std::vector<Stmt> within;
    for (const Stmt& s : statements(loop.body)) {
      const auto* store = s.as<Parallel>() ? s.as<Parallel>()->body.as<Store>() : nullptr;
      const bool moves = (store && is_invariant(store->buffer)) ||
                         (s.as<Allocate>() && is_invariant(s.as<Allocate>()->buffer));
      (moves ? before : within).push_back(s);
    }
    loop.body = block(within);
    return block({block(before), Stmt(loc, loop)});
  }

  /// Gives the tiles their forms. A widened tile still holds only values of its declared type.
  Stmt apply(const Stmt& body) const {
    BufferMap packed;
    for (const auto& [tile, form] : forms_)
      packed[tile] = form.tile(tile->name, tile.static_shape());
    const Stmt loaded = rewrite_exprs(body, [&](const Expr& e) {
      const auto* op = e.as<Load>();
      return op && packed.contains(op->buffer)
                 ? cast(e.dtype(), load(packed[op->buffer], op->indices))
                 : e;
    });
    const Stmt stored = rewrite<Store>(loaded, [&](const Store& op, const Stmt& s) {
      if (!packed.contains(op.buffer)) return s;
      const Buffer& tile = packed[op.buffer];
      return Stmt(s.loc(), Store{tile, op.indices, cast(tile->dtype, op.value)});
    });
    return replace_buffers(stored, packed);
  }

 private:
  static bool is_matrix(const Region& region) {
    return region.buffer.in(Scope::Shared) && region.buffer.rank() == 2;
  }

  /// With fewer rows than a register block, pairing b would take longer than the GEMM.
  bool multiplies_pairs(const Gemm& gemm, const RegisterBlock& block) const {
    return target_.has_bfloat16_dot && gemm.a.buffer->dtype == DType::BF16 &&
           gemm.b.buffer->dtype == DType::BF16 &&
           accumulator_dtype(gemm.c.buffer->dtype) == DType::F32 && !gemm.transpose_a &&
           gemm.k() % 2 == 0 && gemm.m() >= block.rows;
  }

  template <class FormFor>
  Region pair_up(Code& code, const Gemm& gemm, const FormFor& form_for) {
    const int k_axis = gemm.transpose_b ? 1 : 0;
    std::vector<int64_t> shape = gemm.b.shape;
    shape[k_axis] /= 2;
    const Region pairs = new_tile(code, gemm.b, form_for(shape), shape);
    code.parallel(shape, [&](const std::vector<Expr>& point) {
      const auto bits_of = [&](int half) {
        std::vector<Expr> at = point;
        at[k_axis] = at[k_axis] * 2 + half;
        return cast(DType::U32, bitcast(DType::U16, load(gemm.b.buffer, gemm.b.at(at))));
      };
      code.store(pairs.buffer, point,
                 binary(BinaryOp::Or, bits_of(0), binary(BinaryOp::Shl, bits_of(1), 16)));
    });
    return pairs;
  }

  Region new_tile(Code& code, const Region& source, const Form& form,
                  const std::vector<int64_t>& shape) {
    const Buffer tile = code.allocate(form.tile(source.buffer->name, shape));
    if (source.is_whole()) sources_[tile] = source.buffer;
    return Region::whole(tile);
  }

  /// Whether the tile itself can have this form.
  bool adopt(const Buffer& tile, const Form& form) {
    const bool exact = tile->dtype == form.dtype || accumulator_dtype(tile->dtype) == form.dtype;
    return exact && forms_.try_emplace(tile, form).first->second == form;
  }

  const CpuTarget& target_;
  Facts& facts_;
  std::map<Buffer, Form> forms_;
  BufferMap sources_;  ///< For each new tile that stands for a whole one, that one.
};

}  // namespace

Stmt pack_operands(const Stmt& body, const CpuEnv& env) {
  Packer packer(env.target, env);
  return packer.apply(rewrite_stmts(body, [&](const Stmt& s) {
    if (const auto* gemm = s.as<Gemm>()) return packer.prepare(*gemm, s.loc());
    return s.as<For>() ? packer.hoist(*s.as<For>(), s.loc()) : s;
  }));
}

}  // namespace tw
