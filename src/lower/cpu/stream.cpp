#include "lower/cpu/stream.h"

#include <algorithm>

#include "ir/traverse.h"
#include "lower/cpu/feeds.h"
#include "lower/cpu/forms.h"
#include "lower/cpu/steps.h"

namespace tw {
namespace {

/// With up to this many rows in a, it is b that streams.
constexpr int64_t kFewRows = 48;

/// a is read in place if it meets no more than this many panels of b: widened, or as words. That
/// takes a second micro-kernel, for the edges.
constexpr int64_t kFewUses = 1, kFewUsesOfWords = 2;

/// With up to this many rows in a, a transposed b is read in place, as dot products of rows.
constexpr int64_t kMostRowsForDots = 8;

/// The rows in a piece that is cut along K. Memory is fastest if few are read side by side, and the
/// multipliers if c is updated seldom.
constexpr int64_t kRowsToReadFast = 8;
constexpr int64_t kRowsToSumLong = 32;

/// The rows of such a piece are tested for bounds in spans, so that few are copied at an edge.
constexpr int64_t kColumnsInSpan = 128;

Expr is_inside(const Region& matrix) {
  const std::vector<Expr> last = matrix.at(i32s({matrix.shape[0] - 1, matrix.shape[1] - 1}));
  return both(in_bounds(matrix.buffer, matrix.origin), in_bounds(matrix.buffer, last));
}

bool suits_dots(const Gemm& gemm) {
  return gemm.transpose_b && !gemm.transpose_a && gemm.m() <= kMostRowsForDots;
}

/// Whether whole squares of 32-bit words make up a transposed b, and can be multiplied as they are.
bool suits_squares(const Gemm& gemm, DType stored, const RegisterBlock& block) {
  return suits_dots(gemm) && stored == gemm.a.buffer->dtype && bytes(gemm.c.buffer->dtype) == 4 &&
         gemm.n() % block.lanes == 0 && gemm.k() % (block.lanes * steps_in_word(stored)) == 0;
}

/// One GEMM, and the tensor that one of its operands comes from.
struct Stream {
  Gemm gemm;
  bool of_b;
  Region source;

  const Buffer& tile() const { return (of_b ? gemm.b : gemm.a).buffer; }
  bool is_cut_along_k() const { return of_b ? !gemm.transpose_b : gemm.transpose_a; }

  Gemm reading(const Region& operand) const {
    Gemm result = gemm;
    (of_b ? result.b : result.a) = operand;
    return result;
  }

  /// A b of bfloat16 is widened, since nothing has searched it for subnormals.
  Gemm in_place() const {
    const bool widens = of_b && is_float(source.buffer->dtype);
    return widens ? with_multiplier(reading(source), Multiplier::Widening) : reading(source);
  }

  /// What `count` rows of the operand from `first` on contribute.
  Stream piece(const Expr& first, int64_t count) const {
    const auto cut = [&](Region& region, bool columns) {
      region = columns ? region.part({i32(0), first}, {region.shape[0], count})
                       : region.part({first, i32(0)}, {count, region.shape[1]});
    };
    Stream part = *this;
    cut(part.source, false);
    cut(of_b ? part.gemm.b : part.gemm.a, false);
    if (is_cut_along_k()) {
      cut(of_b ? part.gemm.a : part.gemm.b, of_b ? !gemm.transpose_a : gemm.transpose_b);
      part.gemm.clear = both(gemm.clear, eq(first, 0));
    } else {
      cut(part.gemm.c, of_b);
    }
    return part;
  }

  /// The same for some columns of a b that is not transposed.
  Stream span(const Expr& first, int64_t count) const {
    Stream part = *this;
    for (Region* region : {&part.source, &part.gemm.b, &part.gemm.c})
      *region = region->part({i32(0), first}, {region->shape[0], count});
    return part;
  }
};

class Streamer {
 public:
  Streamer(const Stmt& body, const CpuEnv& env)
      : target_(env.target),
        facts_(env.facts),
        feeds_(body, env.facts),
        has_fixed_order_(env.options.fixed_order) {}

  Stmt rewrite(std::vector<Stmt> stmts) const {
    for (size_t at = 0; at < stmts.size(); ++at) {
      const auto* gemm = stmts[at].as<Gemm>();
      if (!gemm) continue;
      for (const bool of_b : {true, false}) {
        if (!pays(*gemm, of_b)) continue;
        const auto from = feeds_.find(of_b ? gemm->b : gemm->a, stmts, at);
        if (!from) continue;
        const Stream stream{*gemm, of_b, stmts[*from].as<Copy>()->source};
        if (stream.is_cut_along_k() && !may_reorder(*gemm)) continue;
        stmts[at] = lower(stream, stmts[at].loc());
        stmts[*from] = {};
        break;
      }
    }
    return block(stmts);
  }

 private:
  /// Pieces along K each update all of c, so there the other operand must be small. A multiplier's
  /// b is interleaved whole, unless it may be read in place.
  bool pays(const Gemm& gemm, bool to_stream_b) const {
    if (!to_stream_b) return !gemm.transpose_a || gemm.n() <= kFewRows;
    const Multiplier multiplier = multiplier_of(gemm);
    if (multiplier == Multiplier::Widening) return gemm.m() <= std::min(kFewRows, gemm.n());
    return suits_dots(gemm) &&
           (is_float(gemm.c.buffer->dtype) ? has_fixed_order_ : multiplier == Multiplier::Dots);
  }

  bool may_reorder(const Gemm& gemm) const {
    return !has_fixed_order_ || !is_float(gemm.c.buffer->dtype);
  }

  Stmt lower(const Stream& stream, const SourceLoc& loc) const {
    const RegisterBlock block = RegisterBlock::of(target_, stream.gemm);
    const int64_t steps = block.waits_for_memory(stream.gemm) ? kRowsToReadFast : kRowsToSumLong;
    const int64_t rows = stream.is_cut_along_k() ? steps
                         : stream.of_b           ? block.columns()
                                                 : block.rows;
    Code code(loc, facts_);
    const auto in_pieces = [&](const std::function<void(const Stream&)>& body) {
      in_steps(code, "piece", stream.source.shape[0], rows,
               [&](const Expr& first, int64_t count) { body(stream.piece(first, count)); });
    };
    const auto copied = [&](const Stream& part) {
      const std::vector<int64_t>& shape = part.source.shape;
      const DType dtype = part.tile()->dtype;
      const Form form = part.of_b
                            ? Form::in_panels(shape, dtype, block.columns(), part.gemm.transpose_b)
                            : Form::in_rows(shape, dtype);
      const Region piece = Region::whole(code.allocate(form.tile(part.tile()->name, shape)));
      code.copy(part.source, piece);
      code.add(part.reading(piece));
    };
    const auto in_place = [&](const Stream& part, const std::function<void()>& otherwise) {
      code.when(
          is_inside(part.source), [&] { code.add(part.in_place()); }, otherwise);
    };

    if (!reads_in_place(stream, block)) {
      in_pieces(copied);
    } else if (stream.of_b && stream.gemm.transpose_b) {
      in_place(stream, [&] { in_pieces(copied); });
    } else if (stream.of_b) {
      in_pieces([&](const Stream& piece) {
        in_steps(code, "span", piece.gemm.n(), kColumnsInSpan,
                 [&](const Expr& first, int64_t count) {
                   const Stream part = piece.span(first, count);
                   in_place(part, [&] { copied(part); });
                 });
      });
    } else {
      in_pieces([&](const Stream& part) { in_place(part, [&] { copied(part); }); });
    }
    return code.finish();
  }

  bool reads_in_place(const Stream& stream, const RegisterBlock& block) const {
    const Gemm& gemm = stream.gemm;
    const Buffer& tensor = stream.source.buffer;
    if (!facts_.is_one(tensor->strides[stream.source.axes[1]])) return false;
    const bool same_dtype = tensor->dtype == stream.tile()->dtype;
    if (stream.of_b && !may_reorder(gemm)) return suits_squares(gemm, tensor->dtype, block);
    if (const Multiplier multiplier = multiplier_of(gemm); multiplier != Multiplier::Widening) {
      // A register of AMX would be loaded from beyond a ragged strip.
      const bool is_ragged = multiplier == Multiplier::Tiles && gemm.m() % kTileSize != 0;
      return stream.of_b || (gemm.n() <= kFewUsesOfWords * block.columns() && !is_ragged);
    }
    if (!stream.of_b) return same_dtype && gemm.n() <= kFewUses * block.columns();

    const bool widens = tensor->dtype == DType::F16 || tensor->dtype == DType::BF16;
    if (!same_dtype && !widens) return false;
    return gemm.transpose_b ? suits_dots(gemm) : gemm.n() % block.lanes == 0;
  }

  const CpuTarget& target_;
  Facts& facts_;
  Feeds feeds_;
  bool has_fixed_order_;
};

}  // namespace

Stmt stream_operands(const Stmt& body, const CpuEnv& env) {
  const Streamer streamer(body, env);
  return rewrite<Block>(body,
                        [&](const Block& op, const Stmt&) { return streamer.rewrite(op.stmts); });
}

}  // namespace tw
