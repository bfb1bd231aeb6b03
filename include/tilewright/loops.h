#pragma once

#include <map>
#include <optional>

#include "tilewright/builder.h"

/// Loop nests: algorithms, and schedules for them that are checked. docs/loops.md has the rules.
namespace tilewright::loops {

/// A command would change what a nest computes: `source` and then `sink` touch one cell of
/// `buffer`.
class IllegalSchedule : public CompileError {
 public:
  using Indices = std::vector<std::pair<std::string, int64_t>>;

  struct Instance {
    std::string statement;
    Indices iteration;
    bool writes = false;
  };

  using CompileError::CompileError;

  Instance source, sink;
  std::string buffer;
  std::vector<std::optional<int64_t>> cell;  ///< Nothing for an index that data decides.
  Indices sizes;
};

/// A buffer of an Algorithm.
class Tensor {
 public:
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;

  /// An element, to be read or updated.
  template <std::convertible_to<Value>... Rest>
  Value operator()(const Operand& first, const Rest&... rest) const {
    return at(std::vector<Value>{first.value, rest...}, first.at);
  }
  Value at(const std::vector<Value>& indices, Location at = {}) const;

 private:
  friend struct tilewright::Bridge;
  struct Impl;

  explicit Tensor(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

struct DomainOptions {
  std::optional<Value> where{};
  std::optional<Value> shares{};  ///< It is in the loops of the one before, down to this iterator.
};

/// Computations over domains, which run in the order of their declarations.
class Algorithm {
 public:
  using Values = std::vector<Value>;

  explicit Algorithm(const std::string& name, Location at = {});
  Algorithm(const Algorithm&) = delete;
  Algorithm& operator=(const Algorithm&) = delete;

  /// A size that each call reads from its tensors.
  Value size(const std::string& name, DType dtype = DType::Int32, Location at = {});

  /// The next parameter.
  Tensor input(const std::string& name, DType dtype, const Values& shape, Location at = {});
  Tensor output(const std::string& name, DType dtype, const Values& shape, Location at = {});
  Value scalar(const std::string& name, DType dtype, Location at = {});

  Tensor temporary(const std::string& name, DType dtype, const Values& shape, Location at = {});

  /// An index from `start` to below `stop`, which may use other iterators and read buffers.
  Value iterator(const std::string& name, const Value& start, const Value& stop, Location at = {});

  /// Stores a value at each point of the iterators: in an element, or in a new temporary.
  void update(const std::string& name, const Values& iterators, const Value& element,
              const Value& value, const DomainOptions& options = {}, Location at = {});
  Tensor computation(const std::string& name, const Values& iterators, const Value& value,
                     const DomainOptions& options = {}, Location at = {});

 private:
  friend struct tilewright::Bridge;
  struct Impl;

  std::shared_ptr<Impl> impl_;
};

enum class Memory : uint8_t { Shared, Registers };

struct AutoOptions {
  bool reorder_sums = true;
  bool verbose = true;  ///< The commands are printed.
};

/// How to run a nest. A command that throws changes nothing, and a copy goes on by itself.
class Schedule {
 public:
  using Name = const std::string&;
  using Names = const std::vector<std::string>&;

  explicit Schedule(const Algorithm& algorithm);

  /// Of a function of plain loops, which has no kernel.
  explicit Schedule(const Function& plain);

  Schedule(const Schedule&) = default;
  Schedule& operator=(const Schedule&) = default;

  Schedule& split(Name loop, int64_t size, Name outer = {}, Name inner = {});
  Schedule& tile(Name a, Name b, int64_t a_size, int64_t b_size);
  Schedule& tile(Name a, Name b, Name c, int64_t a_size, int64_t b_size, int64_t c_size);
  Schedule& interchange(Name a, Name b);
  template <std::convertible_to<std::string>... Each>
  Schedule& reorder(const Each&... names) {
    return give_list(Listed::Reorder, {std::string(names)...});
  }
  Schedule& shift(Name loop, int64_t by);
  Schedule& reverse(Name loop);
  Schedule& skew(Name by, Name loop, int64_t factor = 1);
  template <std::convertible_to<std::string>... Each>
  Schedule& order(const Each&... names) {
    return give_list(Listed::Order, {std::string(names)...});
  }
  Schedule& fuse(Name first, Name second);
  Schedule& distribute(Name loop);
  Schedule& distribute_over_ranks(Names loops);
  Schedule& arrange(const std::map<std::string, std::string>& times);

  template <std::convertible_to<std::string>... Each>
  Schedule& reduction(const Each&... names) {
    return give_list(Listed::Reduction, {std::string(names)...});
  }
  template <std::convertible_to<std::string>... Each>
  Schedule& parallelize(const Each&... names) {
    return give_list(Listed::Parallelize, {std::string(names)...});
  }
  Schedule& vectorize(Name loop, int64_t size = 0);
  Schedule& unroll(Name loop, int64_t size = 0);
  template <std::convertible_to<std::string>... Each>
  Schedule& gpu_blocks(const Each&... names) {
    return give_list(Listed::Blocks, {std::string(names)...});
  }
  template <std::convertible_to<std::string>... Each>
  Schedule& gpu_threads(const Each&... names) {
    return give_list(Listed::Threads, {std::string(names)...});
  }
  Schedule& tensorize(Name a, Name b, Name c);

  Schedule& compute_at(Name buffer, Name loop);
  Schedule& inline_(Name buffer);
  Schedule& store(Name buffer, Name mapping);
  Schedule& fold(Name buffer, int axis, int64_t size);
  Schedule& cache(Name buffer, Name loop, Memory memory = Memory::Shared);

  template <std::convertible_to<std::string>... Each>
  Schedule& skew_to_tile(const Each&... names) {
    return give_list(Listed::SkewToTile, {std::string(names)...});
  }
  template <std::convertible_to<std::string>... Each>
  Schedule& skew_to_parallelize(const Each&... names) {
    return give_list(Listed::SkewToParallelize, {std::string(names)...});
  }
  Schedule& shift_to_fuse(Name first, Name second);

  /// Gives the commands that the cost model chooses for a target.
  Schedule& auto_(Name target, const AutoOptions& options = {});

  /// Those that have been accepted, as Python spells them.
  std::vector<std::string> commands() const;

  /// A program for that kind of target, to be compiled or exported; and that, compiled.
  Function function(Name target) const;
  Kernel compile(Name target, const CompileOptions& options = {}) const;

 private:
  friend struct tilewright::Bridge;
  struct Impl;
  enum class Listed : uint8_t {
    Reorder,
    Order,
    Reduction,
    Parallelize,
    Blocks,
    Threads,
    SkewToTile,
    SkewToParallelize
  };

  Schedule& give_list(Listed command, Names names);

  template <class Command, class... Arguments>
  Schedule& give(Command command, const Arguments&... arguments);

  std::shared_ptr<const Impl> impl_;
};

/// Its loops, for people.
std::string to_string(const Schedule& schedule);

}  // namespace tilewright::loops
