/// A row on a CPU: each sweep reads it again, from the cache.

#include "ops/rows/program.h"

namespace tilewright::ops {
namespace {

class CpuRow final : public Row {
 public:
  CpuRow(const RowProgram& program, const Value& team, const Value& index)
      : program_(program),
        b_(program.b),
        tile_(program.tiling.tile()),
        team_(team),
        index_(index) {}

  Value index() const override { return index_; }

  Value fold(const Fold& fold) override {
    return fold.measure([&](Reduction op, const Term& term) { return reduce(op, term); });
  }

  void store(const std::function<void(const Cell&)>& visit) override {
    sweep([&](const Value& /*lane*/, Cell cell) {
      cell.store = [&](Output output, const Value& value) {
        program_.outputs[static_cast<size_t>(output)].elements(index_, cell.column) = value;
      };
      cell.add = [&](ColumnSum sum, const Value& value) {
        program_.column_sums[static_cast<size_t>(sum)](team_, cell.column) += value;
      };
      visit(cell);
    });
  }

  void once(const Body& body) override { b_.when(true, body); }

 private:
  Cell cell_at(const Value& column) const { return program_.cell_in_memory(index_, column); }

  void sweep(const std::function<void(const Value& lane, const Cell&)>& visit) {
    b_.serial(ceildiv(program_.width, tile_), [&](const Value& step) {
      b_.parallel({tile_}, [&](const Value& lane) { visit(lane, cell_at(step * tile_ + lane)); });
    });
  }

  Value reduce(Reduction op, const Term& term) {
    std::vector<Buffer> lanes;
    for (int part = term(cell_at(0)).size(); part > 0; --part)
      b_.fill(lanes.emplace_back(b_.fragment("lanes", DType::Float32, {tile_})), identity_of(op));
    sweep([&](const Value& lane, const Cell& cell) {
      const Value terms = term(cell);
      for (int part = 0; part < terms.size(); ++part) {
        const Value own = select(cell.column < program_.width, terms[part], identity_of(op));
        lanes[part](lane) = combined(op, lanes[part](lane), own);
      }
    });
    return tuple_from(static_cast<int>(lanes.size()), [&](int part) {
      const Buffer total = b_.fragment("total", DType::Float32, {1});
      b_.reduce(op, lanes[part], total);
      return Value(total(0));
    });
  }

  const RowProgram& program_;
  Builder& b_;
  int tile_;
  Value team_, index_;
};

}  // namespace

void write_for_cpu(const RowProgram& program, const std::function<void(Row&)>& body) {
  Builder& b = program.b;
  const int tile = program.tiling.tile();
  const Value teams = program.column_sums.empty() ? ceildiv(program.count, program.tiling.rows)
                                                  : program.column_sums[0].shape()[0];
  b.kernel({teams}, 1, [&](const Value& team) {
    for (const Buffer& sums : program.column_sums) {
      b.serial(ceildiv(program.width, tile), [&](const Value& step) {
        b.parallel({tile}, [&](const Value& lane) { sums(team, step * tile + lane) = 0; });
      });
    }
    const Value each =
        program.column_sums.empty() ? program.tiling.rows : ceildiv(program.count, max(teams, 1));
    b.serial(min(each, program.count - team * each), [&](const Value& i) {
      CpuRow row(program, team, team * each + i);
      body(row);
    });
  });
}

}  // namespace tilewright::ops
