#include "lower/cpu/pack.h"

#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "cost/cpu_gemm.h"
#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/cpu/feeds.h"
#include "lower/cpu/forms.h"
#include "lower/elementwise.h"
#include "support/integer.h"

namespace tw {
namespace {

class Packer {
 public:
  Packer(const Stmt& body, const CpuEnv& env)
      : target_(env.target),
        facts_(env.facts),
        feeds_(body, env.facts),
        has_fixed_order_(env.options.fixed_order) {}

  Stmt prepare(Gemm gemm, const SourceLoc& loc) {
    Code code(loc, facts_);
    const Region result = gemm.c;
    const DType dtype = accumulator_dtype(result.buffer->dtype);
    const Multiplier multiplier = multiplier_for(gemm);
    gemm = with_multiplier(gemm, multiplier);
    const RegisterBlock block = RegisterBlock::of(target_, gemm);

    const auto place = [&](Region& region, bool suits, const auto& form_for, bool keeps_value) {
      if (suits && is_matrix(region) &&
          adopt(region.buffer, form_for(region.buffer.static_shape())))
        return;
      const Region original = region;
      region = new_tile(code, original,
                        form_for(original.shape).tile(original.buffer->name, original.shape));
      if (keeps_value) code.add(as_loop(Copy{original, region}, loc, facts_));
    };
    const auto rows_of = [](DType element, bool transposed) {
      return [=](const std::vector<int64_t>& shape) {
        return Form::in_rows(shape, element, transposed);
      };
    };
    const auto panels = [&](const std::vector<int64_t>& shape) {
      return Form::in_panels(shape, dtype, block.columns(), gemm.transpose_b);
    };

    if (multiplier == Multiplier::Widening) {
      place(gemm.a, true, rows_of(dtype, gemm.transpose_a), true);
      const Expr& column = gemm.b.origin[gemm.b.axes[gemm.transpose_b ? 0 : 1]];
      place(gemm.b, facts_.divides(block.columns(), column), panels, true);
    } else {
      keep_narrow(code, gemm);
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

  Multiplier multiplier_for(const Gemm& gemm) const {
    const DType dtype = gemm.a.buffer->dtype;
    const DType sums = is_float(dtype) ? DType::F32 : DType::I32;
    if (gemm.b.buffer->dtype != dtype || accumulator_dtype(gemm.c.buffer->dtype) != sums)
      return Multiplier::Widening;
    const bool may_stream = feeds_.could_stream(gemm.b) && !(has_fixed_order_ && is_float(dtype));
    return may_stream ? best_multiplier(target_, dtype, gemm.m(), gemm.transpose_b)
                      : best_multiplier(target_, dtype);
  }

  void keep_narrow(Code& code, Gemm& gemm) {
    auto& a = gemm.a;
    auto& b = gemm.b;
    const DType dtype = a.buffer->dtype;
    const int words = multiplier_of(gemm) == Multiplier::Tiles ? kTileSize : 1;
    const int64_t k = round_up(gemm.k(), words * steps_in_word(dtype));
    const bool is_padded = k != gemm.k();
    if (is_padded || gemm.transpose_a || !is_matrix(a) ||
        !adopt(a.buffer, Form::in_rows(a.buffer.static_shape(), dtype))) {
      const std::vector<int64_t> shape{gemm.m(), k};
      a = padded(code, a, Form::in_rows(shape, dtype).tile(a.buffer->name, shape),
                 std::exchange(gemm.transpose_a, false));
    }
    if (is_padded || !is_matrix(b) || !feeds_.is_only_filled(b)) {
      std::vector<int64_t> shape = b.shape;
      shape[gemm.transpose_b ? 1 : 0] = k;
      b = padded(code, b, Buffer(b.buffer->name, dtype, Scope::Shared, shape), false);
    }
  }

  /// Fills a new tile with `source` or its transpose, and with zeros beyond that.
  Region padded(Code& code, const Region& source, const Buffer& tile, bool transposes) {
    Region region = new_tile(code, source, tile);
    code.parallel(region.shape, [&](const std::vector<Expr>& i) {
      const std::vector<Expr> from = transposes ? std::vector{i[1], i[0]} : i;
      const Expr inside =
          simplify(both(lt(from[0], source.shape[0]), lt(from[1], source.shape[1])), facts_);
      code.store(tile, i,
                 select(inside, load(source.buffer, source.at(from)), constant(tile->dtype, 0)));
    });
    return region;
  }

  Region new_tile(Code& code, const Region& source, const Buffer& tile) {
    if (source.is_whole()) sources_[tile] = source.buffer;
    return Region::whole(code.allocate(tile));
  }

  /// Whether the tile itself can have this form.
  bool adopt(const Buffer& tile, const Form& form) {
    const bool exact = tile->dtype == form.dtype || accumulator_dtype(tile->dtype) == form.dtype;
    return exact && forms_.try_emplace(tile, form).first->second == form;
  }

  const CpuTarget& target_;
  Facts& facts_;
  Feeds feeds_;
  bool has_fixed_order_;
  std::map<Buffer, Form> forms_;
  BufferMap sources_;  ///< For each new tile that stands for a whole one, that one.
};

}  // namespace

Stmt pack_operands(const Stmt& body, const CpuEnv& env) {
  Packer packer(body, env);
  return packer.apply(rewrite_stmts(body, [&](const Stmt& s) {
    if (const auto* gemm = s.as<Gemm>()) return packer.prepare(*gemm, s.loc());
    return s.as<For>() ? packer.hoist(*s.as<For>(), s.loc()) : s;
  }));
}

}  // namespace tw
