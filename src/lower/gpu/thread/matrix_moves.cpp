#include "lower/gpu/thread/matrix_moves.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "analysis/contiguity.h"
#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/thread/vectorize.h"
#include "lower/indexing.h"

namespace tw {
namespace {

/// A register of each lane makes a matrix: groups of four lanes go along one axis of the loop,
/// holding 16 bytes between them, and the eight groups go along another.
struct MatrixForm {
  int along, across;
};

std::optional<MatrixForm> matrix_form(const FragmentLayout& layout, int64_t packed) {
  const std::vector<Digit>& thread = layout.thread_digits();
  const std::vector<Digit>& slot = layout.slot_digits();
  if (thread.size() < 2 || layout.overhangs() || thread[0].replicates() || thread[1].replicates() ||
      thread[0].extent != 4 || thread[0].stride != packed || thread[1].extent % 8 != 0 ||
      thread[1].stride != 1) {
    return std::nullopt;
  }
  if (packed > 1 && (slot.empty() || slot[0] != Digit{packed, thread[0].axis, 1}))
    return std::nullopt;
  return MatrixForm{thread[0].axis, thread[1].axis};
}

/// Whether 16 bytes along a loop axis, from a multiple of that, are one aligned piece of the tile.
bool has_whole_rows(const Parallel& loop, const Load& access, int axis, Facts& facts) {
  const int64_t row = kVectorBytes / bytes(access.buffer->dtype);
  const Var piece("piece");
  const Var within("within");
  facts.define_index(piece, ceil_div(loop.extents[axis], row));
  facts.define_index(within, i32(row));
  std::vector<Expr> indices = access.indices;
  for (Expr& index : indices)
    index = simplify(substitute(index, {{loop.vars[axis], piece * row + within}}), facts);
  return vector_width(access.buffer, indices, within, row, facts) == row;
}

/// Whether all lanes of a warp would compute the same value, given the same loop variables.
bool is_uniform(const Expr& index) {
  return std::ranges::none_of(effects_of(index).reads,
                              [](const Buffer& b) { return b.in(Scope::Fragment); });
}

/// The first load that a value is sure to make from a shared tile, at a place of its own for each
/// iteration.
Expr matrix_in(const Expr& value, const Parallel& loop) {
  if (const auto* op = value.as<Cast>()) return matrix_in(op->value, loop);
  if (const auto* op = value.as<Unary>()) return matrix_in(op->value, loop);
  if (const auto* op = value.as<Binary>(); op && value.dtype() != DType::Bool) {
    const Expr first = matrix_in(op->a, loop);
    return first ? first : matrix_in(op->b, loop);
  }
  const auto* op = value.as<Load>();
  if (!op || !op->buffer.in(Scope::Shared)) return {};
  const auto moves_it = [&](const Var& var) {
    return std::ranges::any_of(
        op->indices, [&](const Expr& index) { return bool(without_unit_term(index, var)); });
  };
  return std::ranges::count_if(loop.vars, moves_it) > 1 ? value : Expr();
}

/// The store with which a loop's body ends, if all before it only names parts of its value.
const Store* last_store(const Stmt& body) {
  const auto* all = body.as<Block>();
  const Store* store = (all ? all->stmts.back() : body).as<Store>();
  if (!all || !store) return store;
  const auto names_a_part = [&](const Stmt& s) {
    return s.as<Let>() && !uses(address(store->buffer, store->indices), s.as<Let>()->var);
  };
  return std::all_of(all->stmts.begin(), all->stmts.end() - 1, names_a_part) ? store : nullptr;
}

}  // namespace

bool is_matrix_layout(const FragmentLayout& layout) {
  return std::ranges::any_of(std::array{1, 2, 4},
                             [&](int packed) { return matrix_form(layout, packed).has_value(); });
}

Stmt try_matrix_moves(const Parallel& loop, const Expr& first, int64_t count,
                      const Instantiate& iteration, const SourceLoc& loc, const GpuEnv& env) {
  const Store* store = last_store(loop.body);
  if (!store) return {};
  const FragmentLayout& layout = loop.layout.value();
  const Expr source = store->buffer.in(Scope::Fragment) ? matrix_in(store->value, loop) : Expr();
  if (source && loop.body.as<Block>()) return {};
  const bool loads = bool(source);
  const Load access = loads ? *source.as<Load>() : Load{store->buffer, store->indices};
  const int element = bytes(access.buffer->dtype);
  if (!env.target.has_matrix_loads || !access.buffer.in(Scope::Shared) || element > 4 ||
      !std::ranges::all_of(access.indices, is_uniform) ||
      (!loads && (!env.target.has_tma || layout.is_replicated()))) {
    return {};
  }

  // One lane stores a whole row, so no other may still be about to read it.
  if (!loads && effects_of(loop.body).reads.contains(access.buffer)) return {};

  const int64_t packed = 4 / element;
  const auto form = matrix_form(layout, packed);
  if (!form || count % packed != 0 || layout.threads() % env.target.warp_size != 0) return {};
  const bool transposed = !has_whole_rows(loop, access, form->along, env.facts);
  if (transposed && (element != 2 || !has_whole_rows(loop, access, form->across, env.facts)))
    return {};

  const int matrices = static_cast<int>(std::gcd(count / packed, 4));
  const Modifiers modifiers{.count = matrices, .transpose_a = transposed};
  const auto with_element = [&](const Expr& element) {
    return rewrite_exprs(store->value,
                         [&](const Expr& e) { return equal(e, source) ? element : e; });
  };
  const bool reads_memory_too = std::ranges::any_of(
      effects_of(loop.body).reads, [](const Buffer& b) { return b->scope <= Scope::Shared; });
  Code code(loc, env.facts);
  code.unrolled("i", count / packed / matrices, [&](const Var& round) {
    // Lane 8q + r gives the address of row r of matrix q.
    const Expr slot = first + round * (matrices * packed);
    const Expr warp_start = env.thread / env.target.warp_size * env.target.warp_size;
    std::vector<Expr> point =
        coordinates(layout, warp_start, slot + env.lane / 8 % matrices * packed);
    Expr& row = point[transposed ? form->along : form->across];
    row = row + env.lane % 8;
    Substitution values;
    for (size_t axis = 0; axis < point.size(); ++axis) values[loop.vars[axis]] = point[axis];
    const Expr place = substitute(address(access.buffer, access.indices), values);

    const Buffer held = code.local(access.buffer->name + (loads ? "_in" : "_out"),
                                   access.buffer->dtype, matrices * packed);
    const std::vector<Expr> operands{address(held, {i32(0)}), place};
    if (loads) code.run(Opcode::LoadMatrix, operands, modifiers);
    const auto at = [&](const Expr& e) {
      std::vector<Stmt> body = statements(loop.body);
      body.back() = {body.back().loc(),
                     loads ? Store{store->buffer, store->indices, with_element(load(held, {e}))}
                           : Store{held, {e}, store->value}};
      return iteration(block(body), slot + e);
    };
    if (loads || !reads_memory_too) {
      code.unrolled("e", matrices * packed, [&](const Var& e) { code.add(at(e)); });
    } else {
      code.unrolled("matrix", matrices, [&](const Var& matrix) {
        const Var e("e");
        env.facts.define_index(e, i32(packed));
        code.add(vectorize(e, packed, simplify(at(matrix * packed + e), env.facts), env.facts));
      });
    }
    if (!loads) code.run(Opcode::StoreMatrix, operands, modifiers);
  });
  return code.finish();
}

}  // namespace tw
