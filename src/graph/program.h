#pragma once

#include <atomic>

#include "graph/launch.h"

namespace tilewright::graph {

/// The front end's side of one run of a program.
class Host : public ops::Caller {
 public:
  using Request = std::pair<tw::CompiledKernel*, tw::CompiledKernel::Placement>;

  /// It must have the dtype, the shape and the strides of `like`.
  virtual tw::Tensor input(size_t number, const tw::Tensor& like) = 0;
  virtual tw::Tensor output(size_t number, const tw::Tensor& like) = 0;

  /// No later step uses it.
  virtual void release_input(size_t number) = 0;

  /// Does work that compiles. A front end may let go of its locks around it.
  virtual void while_compiling(const std::function<void()>& work) = 0;
};

/// A graph that has been planned for a processor. Threads may share it.
class Program {
 public:
  struct Kernel {
    std::string name;
    double seconds;  ///< As predicted for the usual sizes.
  };

  Program(Graph graph, const ops::Processor& processor);

  /// The first run compiles all its kernels at once.
  void run(Host& host, tw::Device device, const Sizes& sizes);

  std::vector<Kernel> kernels() const;

 private:
  struct Frame;
  class StepCaller;

  /// When a buffer is in use.
  struct Life {
    int first = INT32_MAX, last = -1;
  };

  std::shared_ptr<const Frame> frame_for(tw::Device device, const Sizes& sizes);
  void launch(size_t step, StepCaller& caller, const Frame& frame,
              const std::vector<std::byte*>& addresses) const;
  void compile(StepCaller& caller, const Frame& frame, std::vector<std::byte*> addresses) const;

  const Graph graph_;
  const ops::Processor& processor_;
  Plan plan_;
  std::vector<Launch> launches_;
  std::vector<Life> lives_;
  Terms spans_;  ///< Of the buffers.
  /// For each step, the outputs that it first writes, and the inputs that it last reads.
  std::vector<std::vector<size_t>> births_, deaths_;

  std::atomic<bool> is_compiled_ = false;
  std::mutex mutex_;
  std::shared_ptr<const Frame> latest_;
};

}  // namespace tilewright::graph
