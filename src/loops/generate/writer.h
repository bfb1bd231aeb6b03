#pragma once

#include "loops/generate/exchanges.h"
#include "loops/generate/storage.h"

namespace tw::loops {

/// Walks down a nest, and writes each loop with the bounds and tests that are not yet implied.
/// loops.cpp has what is serial, and concurrency.cpp the rest.
class Writer {
 public:
  Writer(const Nest& whole, bool on_gpu)
      : whole_(whole),
        exchanges_(whole, on_gpu),
        nest_(exchanges_.own_part()),
        on_gpu_(on_gpu),
        storage_(nest_, on_gpu) {}

  Function function();

 private:
  struct Site {
    Set context;  ///< What holds here.
    Runner runner;
    bool is_separated = false;         ///< Full tiles have been told from partial ones.
    std::vector<size_t> concurrent{};  ///< The depths of loops around that really are.
  };

  /// Loops that are run as one, outermost first.
  struct Band {
    Vars vars{};
    std::vector<Bounds> ranges{};
    Span body;
    Site inside;
    Expr needed = boolean(true);
  };

  Stmt body(Span span, const Site& site);
  Stmt parts(Span span, const Site& site);
  Stmt part(Span span, size_t depth, const Site& site);
  Stmt separated(Span span, Site site, const std::function<Stmt(const Site&)>& write);
  Stmt serial(Span span, const Site& site, LoopKind kind, Runner inner_runner);
  Stmt statement(size_t at, const Site& site);
  Stmt combine(size_t at, const Expr& term, const Site& site);
  Bounds range_of(Span span, const Vars& beside, const Set& context, bool wants_box);
  Stmt by_one_thread(const Stmt& work) const;
  Stmt when(const Expr& condition, const Stmt& then) const;
  bool has_loop(Span span, const std::function<bool(const Loop&)>& test) const;

  Stmt on_host(Span span, const Site& site);
  bool opens_kernel(Span span, size_t depth) const;
  Band band(Span span, const Site& site, const std::function<bool(Tag)>& joins, bool wants_boxes);
  Stmt kernel(Span span, const Site& site, bool has_grid);
  Stmt spread(Band& grid, const Stmt& body);
  Stmt together(const Band& band, Span span, const Site& site);
  Stmt vector(Span span, const Site& site);
  Stmt products(Span span, const Site& site);
  bool is_carried(size_t at, size_t from, size_t to) const;
  bool can_sum_apart(size_t at, Span span) const;

  const Nest&
      whole_;  ///< The host's loops are those of all ranks, since all join in each exchange.
  const Exchanges exchanges_;
  const Nest nest_;
  const bool on_gpu_;
  Storage storage_;

  // Of the kernel that is being written.
  int64_t threads_ = 1;
  int64_t threads_for_products_ = 0;
  std::vector<Stmt> tiles_;
  std::map<size_t, Buffer> partial_sums_;  ///< By statement.
};

}  // namespace tw::loops
