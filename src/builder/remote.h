#pragma once

#include "builder/builder.h"
#include "ir/world.h"

namespace tw {

/// Adds operations on other ranks' memory to a builder's kernel; docs/comm.md has their meaning.
///
/// Each is written twice: as plain accesses to a window, for peers that are mapped, and as
/// instructions for the library. It stands between barriers, or the Parallel around it does.
class Remote {
 public:
  struct Signal {
    View element;
    Expr value;
    bool adds;
  };

  explicit Remote(Builder& builder) : b_(builder) {}

  // remote_copies.cpp: tiles, which the block moves together.
  void put(const View& source, const View& destination, const Expr& peer, bool blocks,
           const std::optional<Signal>& signal);
  void get(const View& source, const View& destination, const Expr& peer, bool blocks);

  // remote.cpp: once for the block, or once for each iteration of a Parallel.
  void store(const View& element, const Expr& value, const Expr& peer);
  Expr load(const View& element, const Expr& peer);
  Expr atomic(const View& element, const Expr& value, const Expr& peer, Builder::Atomic how);
  void signal(const Signal& signal, const Expr& peer);
  void wait(const View& element, Comparison comparison, const Expr& value);
  void fence();

  // Only for the block.
  void quiet();
  void barrier();

 private:
  /// Part of a buffer, with an axis of it for each extent of a transfer.
  struct Box {
    Buffer buffer;
    std::vector<Expr> origin;
    std::vector<int> axes;

    Box from(const std::vector<Expr>& corner) const;
    View view(const std::vector<Expr>& extents) const;
    Expr is_inside(const std::vector<Expr>& extents) const;
  };

  struct Transfer {
    Box local, remote;
    std::vector<Expr> extents;
    Expr peer;
    bool gets;
    bool defers = false;
    std::optional<Signal> signal{};
  };

  using Work = std::function<void()>;

  Transfer describe(std::string_view what, const View& source, const View& destination, bool gets);
  void transfer(const Transfer& t);
  void through_window(const Transfer& t);
  void through_staging(const Transfer& t);
  void stage_piece(const Transfer& piece, const std::vector<int64_t>& shape);
  void by_library(Transfer t);
  void signal_afterwards(const Transfer& t);

  // What the next operation works on: checked, named, and noted for its Publish.
  Expr operand(const Expr& value);
  Expr rank_operand(const Expr& peer);
  View symmetric(View view, std::string_view role);
  View element_operand(const View& view, std::string_view role);
  View signal_operand(const View& view);

  void bracketed(bool observes, const Work& work);
  void once(const Work& work);
  Expr once_giving(DType dtype, const std::function<void(const Buffer& result)>& work);
  void either_way(const Work& mapped, const Work& by_library);
  void require(const Expr& condition, const std::string& otherwise);
  void when(const Expr& condition, const Work& work);
  void run(Opcode opcode, std::vector<Expr> operands = {}, Modifiers modifiers = {});

  Buffer for_team(const Buffer& tensor, TeamRole role);
  View in_window(View view, const Expr& peer);
  Expr world_rank(const Buffer& tensor, const Expr& peer);
  void expect_quiet();

  Expr access(RemoteAction action, const View& element, const Expr& peer, const Expr& value,
              const Expr& expected = {});
  Expr update_by_library(const View& element, const Expr& value, const Expr& peer,
                         const Builder::Atomic& how);
  void send(const Signal& signal, const Expr& peer);
  void await(const View& element, Comparison comparison, const Expr& value,
             const std::string& otherwise);

  Builder& b_;
  std::vector<Expr> operands_;
};

}  // namespace tw
