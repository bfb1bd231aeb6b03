#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tilewright/array.h"
#include "tilewright/builder.h"
#include "tilewright/exported_team.h"

/// Many GPUs and many machines. docs/comm.md says what is ordered, and what is not.

namespace tilewright::comm {

/// An array that each rank has one of. Copies share its memory, which lasts while its Session does.
class Symmetric : public Array {
 public:
  void* data() const { return const_cast<void*>(Array::data()); }

 private:
  friend class Team;
  Symmetric(const Array& array, std::shared_ptr<const void> memory)
      : Array(array), memory_(std::move(memory)) {}

  std::shared_ptr<const void> memory_;
};

/// Some ranks, numbered from 0. Copies are cheap.
class Team {
 public:
  Team(const Team&) = default;
  Team& operator=(const Team&) = default;

  int rank() const;
  int size() const;
  Device device() const;
  /// Whether kernels reach the other ranks by loads and stores, and not through a library.
  bool is_mapped() const;

  /// All ranks of the world must make each of these three calls together.
  Team split(int64_t color, int64_t key = 0) const;
  Symmetric zeros(DType dtype, const Array::Shape& shape) const;
  void barrier() const;

  /// Makes this the team of the kernels that `work` calls on this thread.
  void run(const std::function<void()>& work) const;

  /// For exported kernels. It lasts as long as any copy of the team.
  const tilewright_team* exported() const;

 private:
  friend struct tilewright::Bridge;
  struct Impl;
  explicit Team(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// A process's part in a job, of which it can have only one. While it lives, kernels are among all
/// ranks unless a team runs them.
class Session {
 public:
  /// Each rank's text, once all have given theirs.
  using Gather = std::function<std::vector<std::string>(const std::string&)>;

  /// Under mpirun, or alone.
  explicit Session(Device device = Device::host());
  /// For GPUs under any other launcher.
  Session(Device gpu, int rank, int size, Gather gather);

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  /// Waits for all ranks, unless an exception is ending it.
  ~Session();

  const Team& world() const { return world_; }

 private:
  Team world_;
};

struct SimulateOptions {
  uint64_t seed = 0;
  bool mapped = false;
};

/// Calls `work` as each of so many ranks, whose kernels run in the GPU simulator. Passes on the
/// first exception, such as the KernelFault of a race or a deadlock.
void simulate(int ranks, const std::function<void(const Team& world)>& work,
              const SimulateOptions& options = {});

// The rest is for programs that are being built.

/// Of the team that makes the call. They may also stand in shapes and grids.
Value rank();
Value size();

enum class Completion : uint8_t { Blocking, Deferred };
enum class SignalOp : uint8_t { Set, Add };
enum class Compare : uint8_t { Eq, Ne, Lt, Le, Gt, Ge };

struct Signal {
  Element element;
  Value value;
  SignalOp op = SignalOp::Set;
};

void put(Builder& b, const Slice& from, const Slice& to, const Value& peer,
         Completion completion = Completion::Blocking, Location at = {});
void put_signal(Builder& b, const Slice& from, const Slice& to, const Signal& signal,
                const Value& peer, Completion completion = Completion::Blocking, Location at = {});
void get(Builder& b, const Slice& from, const Slice& to, const Value& peer,
         Completion completion = Completion::Blocking, Location at = {});
void store(Builder& b, const Element& to, const Value& value, const Value& peer, Location at = {});
Value load(Builder& b, const Element& from, const Value& peer, Location at = {});

void signal(Builder& b, const Signal& signal, const Value& peer, Location at = {});
void wait(Builder& b, const Element& signal, const Value& value, Compare compare = Compare::Ge,
          Location at = {});

void atomic(Builder& b, Atomic op, const Element& target, const Value& value, const Value& peer,
            Location at = {});
Value atomic_fetch(Builder& b, Atomic op, const Element& target, const Value& value,
                   const Value& peer, Location at = {});
Value atomic_cas(Builder& b, const Element& target, const Value& expected, const Value& value,
                 const Value& peer, Location at = {});

void fence(Builder& b, Location at = {});
void quiet(Builder& b, Location at = {});
void barrier(Builder& b, Location at = {});

}  // namespace tilewright::comm
