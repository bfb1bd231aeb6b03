#pragma once

#include "loops/nest/nest.h"
#include "loops/sets/bounds.h"

namespace tw::loops {

/// Who runs a part of a nest.
enum class Runner : uint8_t {
  Host,
  Block,   ///< A GPU's block of threads, or a CPU's task.
  Thread,  ///< One thread of a GPU, or one lane of a CPU's vector.
};

/// Gives each temporary a home: the innermost loop whose iterations share none of its cells. There
/// it gets a box around the cells of one iteration, on the chip if that is small and constant.
class Storage {
 public:
  struct Home {
    Span body;
    Vars cell;
    Set footprint;
    std::vector<Bounds> axes;

    /// While code for the body is being written.
    Buffer buffer{};
    std::vector<Expr> copy{};  ///< Which of the copies that concurrent iterations have.
  };

  Storage(const Nest& nest, bool on_gpu);

  const Home* home_of(const Buffer& buffer) const;
  bool is_a_home(Span body) const;

  /// The allocations that open a loop's body.
  Stmt enter(Span body, Runner runner);

  /// `e` with its reads made of real storage.
  Expr placed(const Expr& e);

  /// Whether tensors are named as they are, with tests of their bounds. A nest needs no tests, but
  /// copies of tiles rely on them, and one kernel must not know a tensor by two names.
  void keep_tests(bool keeps) { keeps_tests_ = keeps; }

  /// What the host must allocate first.
  Stmt on_host() const { return block(on_host_); }

 private:
  Buffer on_chip(const Buffer& logical, const Home& home, Runner runner) const;
  void put_in_memory(const Buffer& logical, Home& home, Runner runner);
  Buffer without_tests(const Buffer& tensor);

  const Nest& nest_;
  bool on_gpu_;
  bool keeps_tests_ = false;
  std::map<Buffer, Home> homes_;
  BufferMap views_;
  std::vector<Stmt> on_host_;
};

}  // namespace tw::loops
