#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/function.h"
#include "ir/operators.h"
#include "sim/simulate.h"

/// Thread-level programs, written by hand.
namespace tw::sim {

using DType::Bool, DType::F16, DType::BF16, DType::F32, DType::F64;
using DType::I8, DType::I16, DType::I32, DType::I64, DType::U8, DType::U16, DType::U32, DType::U64;
using enum Opcode;

using Stmts = std::vector<Stmt>;
using Numbers = std::vector<double>;

Expr get(const Buffer& buffer, const Expr& index, int lanes = 1);
Expr get(const Buffer& buffer, int64_t index, int lanes = 1);
Expr at(const Buffer& buffer, const Expr& index);
Expr at(const Buffer& buffer, int64_t index = 0);

Stmt put(const Buffer& buffer, const Expr& index, const Expr& value);
Stmt put(const Buffer& buffer, int64_t index, const Expr& value);
Stmt let(const Var& var, const Expr& value);
Stmt op(Opcode opcode, std::vector<Expr> operands = {}, Modifiers modifiers = {});
Stmt when(const Expr& condition, const Stmts& then, const Stmts& otherwise = {});
Stmt loop(const Expr& extent, const std::function<Stmts(Expr)>& body);
Stmt loop(int64_t extent, const std::function<Stmts(Expr)>& body);
Stmt unrolled(int extent, const std::function<Stmts(int)>& body);
Stmt sync(int id, int threads);

/// A store or an instruction, said to come from that line of kernel.py.
Stmt line(int number, const Stmt& s);

/// A wgmma descriptor. `span` is the swizzle's, or 16 for none.
Expr descriptor(const Expr& address, int leading_bytes, int stride_bytes, int span);

/// `f(0)`, `f(1)` and so on.
Numbers tabulate(int64_t count, const std::function<double(int)>& f);

/// Integers from -4 to 4, whose products and sums are exact in any order.
Numbers small_integers(int64_t count, int seed);

/// The bytes of a tensor, aligned as on a GPU.
class Tensor {
 public:
  Tensor() = default;
  Tensor(DType dtype, int64_t size);

  int64_t size() const { return size_; }
  Memory memory();

  uint64_t bits(int64_t index) const;
  void set_bits(int64_t index, uint64_t bits);
  double number(int64_t index) const;
  void set_number(int64_t index, double value);
  Numbers numbers() const;

 private:
  struct alignas(16) Piece {
    std::array<std::byte, 16> bytes;
  };

  DType dtype_ = U8;
  int64_t size_ = 0;
  std::vector<Piece> pieces_;
};

using Tensors = std::map<Buffer, Tensor>;

/// One launch and its arguments.
struct Rig {
  explicit Rig(int threads, int64_t grid = 1);

  /// Without values, it holds zeros. Without strides, it is dense.
  Buffer tensor(const std::string& name, DType dtype, const std::vector<int64_t>& shape,
                const Numbers& values = {}, const std::vector<int64_t>& strides = {});
  Buffer shared(const std::string& name, DType dtype, int64_t size);
  Buffer local(const std::string& name, DType dtype, int64_t size);

  /// The box goes innermost first.
  Var map(const Buffer& tensor, const std::vector<int>& box, int swizzle_bytes = 0);

  /// The tensors after a simulated run.
  Tensors simulate(uint64_t seed = 0) const;

  /// The text of the fault that a simulated run ends in; empty if there is none.
  std::string fault(uint64_t seed = 0) const;

  /// The warnings of a simulated run, a line each.
  std::string warnings() const;

  Function function() const;

  Var block{"block"}, blocks{"blocks"}, thread{"thread"};
  Stmts body;

  Launch launch;
  GpuTarget target = GpuTarget::named("sm_90a");
  int64_t grid;
  Tensors tensors;
  std::vector<MakeTensorMap> maps;
  Stmts allocations;

 private:
  Launch complete_launch() const;
  Tensors simulate(uint64_t seed, UndefinedTracker& tracker) const;
};

}  // namespace tw::sim
