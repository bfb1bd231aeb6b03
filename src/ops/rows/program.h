#pragma once

#include "ops/parameters.h"
#include "ops/rows/tiling.h"

/// The program of an operation along rows. It says what becomes of one row, in sweeps over its
/// elements; the tiling says who makes those, and where the row is kept between them.
namespace tilewright::ops {

/// Matrices of the program's shape, and a vector of sums down their columns.
enum class Input : uint8_t {};
enum class Output : uint8_t {};
enum class ColumnSum : uint8_t {};

/// One column of a row, during a sweep. Numbers are float32.
struct Cell {
  Value column;
  std::function<Value(Input)> read;
  /// A sweep that stores does so once to every output, and not under a condition.
  std::function<void(Output, const Value&)> store{};
  std::function<void(ColumnSum, const Value&)> add{};

  Value operator[](Input input) const { return read(input); }
};

/// A number for each cell, or a tuple of them.
using Term = std::function<Value(const Cell&)>;

/// A tuple that can be measured for any part of a row, and merged for several parts.
struct Fold {
  using OverCells = std::function<Value(Reduction, const Term&)>;
  using OverParts = std::function<Value(Reduction, const UnaryFunction&)>;

  Value empty;  ///< That of no cells.
  std::function<Value(const OverCells&)> measure;
  std::function<Value(const OverParts&)> merge;
};

class Row {
 public:
  virtual ~Row() = default;

  /// It may lie beyond the last, where all reads give zero and nothing is written.
  virtual Value index() const = 0;

  virtual Value fold(const Fold& fold) = 0;
  virtual void store(const std::function<void(const Cell&)>& visit) = 0;

  /// For what one thread does on behalf of the row.
  virtual void once(const Body& body) = 0;

  /// Of a term that has so many parts.
  Value sum(int parts, const Term& term);
};

struct Matrix {
  Buffer elements;
  /// The same in whole vectors, beyond which nothing is read or written. If the rows lie end to end
  /// among the vectors, it is one row.
  Buffer vectors;
};

class RowProgram {
 public:
  RowProgram(Builder& b, const RowTiling& tiling);

  /// Apart from `in_place_of`, these declare the next parameter. One that is not wanted may be left
  /// out of a call.
  std::optional<Input> input(const std::string& name, DType dtype, bool is_wanted = true);
  std::optional<Output> output(const std::string& name, DType dtype, bool is_wanted = true);
  Output in_place_of(Input input);
  /// Its argument has a float32 row for each team, and the columns' sums are the sums of those.
  std::optional<ColumnSum> column_sum(const std::string& name, bool is_wanted = true);

  /// Writes the kernel, with all the barriers that it needs.
  void for_each_row(const std::function<void(Row&)>& body) const;

  /// Outside any sweep. It must be read before a fold if a result may take its place.
  Cell cell_in_memory(const Value& row, const Value& column) const;

  Builder& b;
  RowTiling tiling;
  Value count, width;
  std::vector<Matrix> inputs, outputs;
  std::vector<Buffer> column_sums;

 private:
  Matrix matrix(const std::string& name, DType dtype);

  std::vector<Matrix> declared_;
  std::optional<Value> teams_;
};

/// The two machines' ways to write that kernel.
void write_for_gpu(const RowProgram& program, const std::function<void(Row&)>& body);
void write_for_cpu(const RowProgram& program, const std::function<void(Row&)>& body);

/// Of each part of a tuple.
Value combined(Reduction op, const Value& a, const Value& b);
/// For a maximum, the lowest number: unlike infinity, it can be taken from itself.
Value identity_of(Reduction op);

/// The tuple of `part(0)`, `part(1)` and so on.
Value tuple_from(int parts, const std::function<Value(int)>& part);

}  // namespace tilewright::ops
