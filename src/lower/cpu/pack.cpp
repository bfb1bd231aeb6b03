#include "lower/cpu/pack.h"

#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/cpu/micro_kernels.h"
#include "lower/elementwise.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int64_t kCacheLine = 64;

/// How a tile is to be stored.
struct Form {
  DType dtype;
  PanelLayout layout;

  bool operator==(const Form&) const = default;
};

/// Rows an odd number of cache lines apart use all of the cache's sets.
Form in_rows(const std::vector<int64_t>& shape, DType dtype) {
  const int64_t line = kCacheLine / bytes(dtype);
  return {dtype, {.width = (ceil_div(shape[1], line) | 1) * line, .lines = shape[0]}};
}

/// An odd number of lines does the same for a row that goes across the panels.
Form in_panels(const std::vector<int64_t>& shape, DType dtype, int64_t width, bool transposed) {
  return {dtype,
          {.width = width,
           .lines = shape[transposed ? 1 : 0] | 1,
           .panels = ceil_div(shape[transposed ? 0 : 1], width),
           .transposed = transposed}};
}

class Packer {
 public:
  Packer(const CpuTarget& target, Context& context) : target_(target), context_(context) {}

  Stmt prepare(Gemm gemm, const SourceLoc& loc) {
    Code code(loc, context_.facts);
    const Region result = gemm.c;
    const DType dtype = accumulator_dtype(result.buffer->dtype);
    const int64_t width = RegisterBlock::of(target_, dtype).columns();
    const auto place = [&](Region& region, const Form& form, bool in_place, bool keeps_value) {
      if (in_place && adopt(region, form)) return;
      const Region copy =
          Region::whole(code.allocate({region.buffer->name, dtype, Scope::Shared, region.shape}));
      forms_.emplace(copy.buffer, form);
      if (keeps_value) code.add(as_loop(Copy{region, copy}, loc, context_.facts));
      region = copy;
    };

    place(gemm.a, in_rows(gemm.a.shape, dtype), gemm.a.buffer != result.buffer, true);
    place(gemm.b, in_panels(gemm.b.shape, dtype, width, gemm.transpose_b),
          gemm.b.buffer != result.buffer, true);
    place(gemm.c, in_panels(gemm.c.shape, dtype, width, false), result.buffer->dtype == dtype,
          !is_int(gemm.clear, 1));
    if (bytes(dtype) >= 4) {
      code.add(gemm);
    } else {
      code.add(as_loop(gemm, loc, context_.facts));
    }
    if (gemm.c.buffer != result.buffer)
      code.add(as_loop(Copy{gemm.c, result}, loc, context_.facts));
    return code.finish();
  }

  /// Gives the tiles their forms. A widened tile still holds only values of its declared type.
  Stmt apply(const Stmt& body) const {
    BufferMap packed;
    for (const auto& [tile, form] : forms_) {
      BufferInfo info = *tile;
      info.dtype = form.dtype;
      info.panels = form.layout;
      packed[tile] = Buffer(info);
    }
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
  /// Whether the region's own buffer can have this form.
  bool adopt(const Region& region, const Form& form) {
    const Buffer& tile = region.buffer;
    const bool exact = tile->dtype == form.dtype || accumulator_dtype(tile->dtype) == form.dtype;
    return tile.in(Scope::Shared) && tile.rank() == 2 && region.is_whole() && exact &&
           forms_.try_emplace(tile, form).first->second == form;
  }

  const CpuTarget& target_;
  Context& context_;
  std::map<Buffer, Form> forms_;
};

}  // namespace

Stmt pack_operands(const Stmt& body, const CpuTarget& target, Context& context) {
  Packer packer(target, context);
  return packer.apply(rewrite<Gemm>(
      body, [&](const Gemm& gemm, const Stmt& s) { return packer.prepare(gemm, s.loc()); }));
}

}  // namespace tw
