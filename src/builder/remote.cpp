/// Scalars, signals and order between ranks, and what all remote operations share.

#include "builder/remote.h"

#include <algorithm>

#include "builder/arithmetic.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// The words of a team's state that its barriers use.
enum Word : uint8_t { kTickets, kRound, kArrivals };

Expr as_bits(const Expr& value) {
  const DType raw = unsigned_like(value.dtype());
  return cast(DType::U64, value.dtype() == DType::Bool ? cast(raw, value) : bitcast(raw, value));
}

Expr from_bits(DType dtype, const Expr& bits) {
  const Expr raw = cast(unsigned_like(dtype), bits);
  return dtype == DType::Bool ? ne(raw, 0) : bitcast(dtype, raw);
}

/// The library's own action, if it has one.
std::optional<RemoteAction> action_for(const Builder::Atomic& how, DType dtype) {
  if (how.kind == UpdateKind::Swap) return RemoteAction::Swap;
  if (how.kind == UpdateKind::Replace) return RemoteAction::Exchange;
  if (is_float(dtype)) return std::nullopt;
  switch (how.op) {
    case BinaryOp::Add: return how.returns_previous ? RemoteAction::FetchAdd : RemoteAction::Add;
    case BinaryOp::And: return RemoteAction::FetchAnd;
    case BinaryOp::Or: return RemoteAction::FetchOr;
    case BinaryOp::Xor: return RemoteAction::FetchXor;
    default: return std::nullopt;
  }
}

}  // namespace

void Remote::store(const View& element, const Expr& value, const Expr& peer) {
  const View to = element_operand(element, "what is stored to");
  const Expr stored = operand(cast(to.buffer->dtype, value));
  const Expr rank = rank_operand(peer);
  bracketed(false, [&] {
    once([&] {
      either_way(
          [&] {
            const View there = in_window(to, rank);
            b_.emit({b_.loc_, Store{there.buffer, there.origin, stored}});
          },
          [&] {
            when(in_bounds(to.buffer, to.origin),
                 [&] { access(RemoteAction::Put, to, rank, stored); });
          });
    });
  });
}

Expr Remote::load(const View& element, const Expr& peer) {
  const View from = element_operand(element, "what is loaded");
  const Expr rank = rank_operand(peer);
  const DType dtype = from.buffer->dtype;
  return once_giving(dtype, [&](const Buffer& result) {
    either_way(
        [&] {
          const View there = in_window(from, rank);
          b_.store(result, {i32(0)}, tw::load(there.buffer, there.origin));
        },
        [&] {
          when(in_bounds(from.buffer, from.origin), [&] {
            b_.store(result, {i32(0)}, access(RemoteAction::Get, from, rank, constant(dtype, 0)));
          });
        });
  });
}

Expr Remote::atomic(const View& element, const Expr& value, const Expr& peer, Builder::Atomic how) {
  const View at = element_operand(element, "the target of a remote atomic operation");
  const DType dtype = at.buffer->dtype;
  if (bytes(dtype) < 4) {
    b_.refuse("a remote atomic operation needs elements of 32 bits or more, but '", at.buffer->name,
              "' holds ", dtype);
  }
  b_.require_atomic(at.buffer, how);
  const Expr given = operand(cast(dtype, value));
  if (how.expected) how.expected = operand(cast(dtype, how.expected));
  how.reach = Reach::System;
  const Expr rank = rank_operand(peer);
  const auto update = [&](const Buffer& result) {
    const auto keep = [&](const Expr& old) {
      if (result) b_.store(result, {i32(0)}, old);
    };
    either_way([&] { keep(b_.atomic(in_window(at, rank), given, how)); },
               [&] {
                 when(in_bounds(at.buffer, at.origin),
                      [&] { keep(update_by_library(at, given, rank, how)); });
               });
  };
  if (how.returns_previous) return once_giving(dtype, update);
  bracketed(false, [&] { once([&] { update({}); }); });
  return {};
}

/// What the library has no action for is tried until nobody has come between.
Expr Remote::update_by_library(const View& element, const Expr& value, const Expr& peer,
                               const Builder::Atomic& how) {
  const DType dtype = value.dtype();
  if (const auto action = action_for(how, dtype))
    return access(*action, element, peer, value, how.expected);
  const Buffer old = b_.allocate("old", dtype, Scope::Local, {});
  const Buffer is_stale = b_.allocate("is_stale", DType::Bool, Scope::Local, {});
  b_.store(old, {i32(0)}, i32(0));
  b_.store(is_stale, {i32(0)}, boolean(true));
  b_.begin_while();
  b_.test_while(tw::load(is_stale, {i32(0)}));
  const Expr guess = b_.bind("guess", tw::load(old, {i32(0)}));
  const Expr seen = access(RemoteAction::Swap, element, peer, binary(how.op, guess, value), guess);
  b_.store(is_stale, {i32(0)}, ne(as_bits(seen), as_bits(guess)));
  b_.store(old, {i32(0)}, seen);
  b_.end();
  return tw::load(old, {i32(0)});
}

void Remote::signal(const Signal& signal, const Expr& peer) {
  const View at = signal_operand(signal.element);
  const Signal named{at, operand(cast(at.buffer->dtype, signal.value)), signal.adds};
  const Expr rank = rank_operand(peer);
  bracketed(false, [&] { once([&] { send(named, rank); }); });
}

void Remote::send(const Signal& signal, const Expr& peer) {
  b_.fence(Reach::System, false);
  either_way(
      [&] {
        b_.atomic(in_window(signal.element, peer), signal.value,
                  {signal.adds ? UpdateKind::Combine : UpdateKind::Replace, BinaryOp::Add,
                   Reach::System});
      },
      [&] {
        access(signal.adds ? RemoteAction::Add : RemoteAction::Set, signal.element, peer,
               signal.value);
      });
}

void Remote::wait(const View& element, Comparison comparison, const Expr& value) {
  const View at = signal_operand(element);
  const Expr wanted = operand(cast(at.buffer->dtype, value));
  bracketed(true, [&] {
    once([&] {
      await(at, comparison, wanted, cat("the signal in '", at.buffer->name, "' has not come"));
    });
  });
}

void Remote::await(const View& element, Comparison comparison, const Expr& value,
                   const std::string& otherwise) {
  const Buffer in_time = b_.allocate("in_time", DType::I32, Scope::Local, {});
  b_.store(in_time, {i32(0)}, i32(0));
  run(Opcode::AwaitSignal,
      {address(in_time, {i32(0)}), address(element.buffer, element.origin), value, world().link},
      {.count = static_cast<int>(comparison), .dtype = value.dtype()});
  require(ne(tw::load(in_time, {i32(0)}), 0),
          otherwise + " within TILEWRIGHT_COMM_TIMEOUT; a rank has died, or is elsewhere");
}

void Remote::fence() {
  b_.require_kernel("T.comm.fence");
  bracketed(false, [&] {
    either_way([&] { b_.fence(Reach::System, false); },
               [&] { once([&] { run(Opcode::RemoteFence, {world().link}); }); });
  });
}

void Remote::quiet() {
  b_.require_whole_block("T.comm.quiet");
  bracketed(true, [&] {
    either_way([] {},
               [&] {
                 once([&] { run(Opcode::RemoteQuiet, {world().link}); });
                 b_.barrier();
               });
    b_.fence(Reach::System, false);
  });
}

/// The last block of each rank to come tells all ranks. A rank can be one round ahead, but only
/// once all have come to this one.
void Remote::barrier() {
  b_.require_whole_block("T.comm.barrier");
  const Buffer state = for_team({}, TeamRole::State);
  const auto word = [&](Word which) { return View{state, {i32(which)}, {Expr()}}; };
  const auto fetch = [&](Word which, UpdateKind kind, int64_t value) {
    return b_.bind("old",
                   b_.atomic(word(which), i64(value), {kind, BinaryOp::Add, Reach::Device, true}));
  };
  bracketed(true, [&] {
    once([&] {
      either_way([] {}, [&] { run(Opcode::RemoteQuiet, {world().link}); });
      const Expr round = fetch(kRound, UpdateKind::Read, 0);
      b_.fence(Reach::System, false);
      const Expr ticket = fetch(kTickets, UpdateKind::Combine, 1);
      when(eq(cast(DType::I64, ticket) + 1, b_.kernel_.blocks), [&] {
        b_.fence(Reach::System, false);
        fetch(kTickets, UpdateKind::Replace, 0);
        fetch(kRound, UpdateKind::Combine, 1);
        const Expr peer = b_.begin_for("peer", i32(0), world().size, i32(1));
        send({word(kArrivals), constant(DType::U64, 1), true}, peer);
        b_.end();
      });
      await(word(kArrivals), Comparison::Ge, (round + 1) * cast(DType::U64, world().size),
            "some ranks have not come to this barrier");
    });
  });
}

Expr Remote::operand(const Expr& value) {
  b_.require_usable(value);
  return operands_.emplace_back(b_.snapshot("operand", value));
}

Expr Remote::rank_operand(const Expr& peer) {
  const Expr given = operand(language::as_index(peer, "a rank"));
  if (as_int(given).value_or(0) < 0) b_.refuse("there is no rank ", given);
  require(both(le(0, given), index_binary(BinaryOp::Lt, given, world().size)),
          "the team has no such rank");
  return cast(DType::I32, given);
}

/// The host refuses a tensor that is not symmetric when it looks for its routes.
View Remote::symmetric(View view, std::string_view role) {
  b_.require_kernel("communication");
  b_.require_usable(view);
  const Buffer& tensor = view.buffer;
  if (!tensor.in(Scope::Global))
    b_.refuse(role, " must be in a symmetric tensor, but '", tensor->name, "' is ", tensor->scope);
  if (b_.aliases_.contains(tensor)) {
    b_.refuse(role, " must be in a symmetric tensor or a dense view of one, but '", tensor->name,
              "' has no address of its own");
  }
  operands_.push_back(world_rank(tensor, i32(0)));
  for (Expr& index : view.origin) index = operand(index);
  return view;
}

View Remote::element_operand(const View& view, std::string_view role) {
  if (!view.is_element()) b_.refuse(role, " must be one element of '", view.buffer->name, "'");
  return symmetric(view, role);
}

View Remote::signal_operand(const View& view) {
  View element = element_operand(view, "a signal");
  const Buffer& tensor = element.buffer;
  if (tensor->dtype != DType::I64 && tensor->dtype != DType::U64)
    b_.refuse("a signal is an int64 or a uint64, but '", tensor->name, "' holds ", tensor->dtype);
  require(in_bounds(tensor, element.origin), cat("the signal is outside '", tensor->name, "'"));
  return element;
}

void Remote::bracketed(bool observes, const Work& work) {
  const auto instruction = [&](Opcode opcode, std::vector<Expr> operands = {}) {
    return Stmt(b_.loc_, Instruction{opcode, std::move(operands)});
  };
  const Stmt barrier = instruction(Opcode::BarrierSync);
  const Stmt after = block({barrier, observes ? instruction(Opcode::Observe) : Stmt()});
  const auto loop =
      std::ranges::find(b_.frames_, Builder::FrameKind::Parallel, &Builder::Frame::kind);
  if (loop == b_.frames_.end()) {
    b_.emit(block({instruction(Opcode::Publish, operands_), clone(barrier)}));
    work();
    return b_.emit(after);
  }

  std::erase_if(operands_, std::not_fn(reads_memory));  // What is left keeps the routes.
  if (!loop->before.empty()) {
    const std::vector<Expr>& earlier = loop->before[0].as<Instruction>()->operands;
    operands_.insert(operands_.end(), earlier.begin(), earlier.end());
  }
  loop->before = {instruction(Opcode::Publish, operands_), clone(barrier)};
  if (loop->after.empty() || observes) loop->after = {after};
  work();
}

void Remote::once(const Work& work) {
  if (b_.inside(Builder::FrameKind::Parallel)) return work();
  b_.begin_parallel({"once"}, {i32(1)});
  work();
  b_.end();
}

/// The result is zero unless `work` stores another.
Expr Remote::once_giving(DType dtype, const std::function<void(const Buffer& result)>& work) {
  const bool is_own = b_.inside(Builder::FrameKind::Parallel);
  const Buffer result = b_.allocate("fetched", dtype, is_own ? Scope::Local : Scope::Shared, {});
  bracketed(false, [&] {
    once([&] {
      b_.store(result, {i32(0)}, i32(0));
      work(result);
    });
  });
  if (!is_own) return b_.bind("fetched", tw::load(result, {i32(0)}));
  b_.atomic_results_.insert(result);
  return tw::load(result, {i32(0)});
}

void Remote::either_way(const Work& mapped, const Work& by_library) {
  b_.begin_if(world().is_mapped);
  mapped();
  b_.begin_else();
  by_library();
  b_.end();
}

void Remote::require(const Expr& condition, const std::string& otherwise) {
  when(negation(condition), [&] { b_.emit({b_.loc_, Print{{otherwise}, {world().link}, true}}); });
}

void Remote::when(const Expr& condition, const Work& work) {
  b_.begin_if(condition);
  work();
  b_.end();
}

void Remote::run(Opcode opcode, std::vector<Expr> operands, Modifiers modifiers) {
  b_.emit({b_.loc_, Instruction{opcode, std::move(operands), modifiers}});
}

Buffer Remote::for_team(const Buffer& tensor, TeamRole role) {
  Buffer& made = b_.kernel_.of_team[{tensor.id(), role}];
  if (made) return made;
  BufferInfo info{"team", DType::U64, Scope::Global, {i32(kTeamStateWords)}};
  if (role == TeamRole::Routes) {
    info = {tensor->name + "_routes", DType::I64, Scope::Global, {i32(2), world().size}};
    info.unguarded = true;
  } else if (role == TeamRole::Window) {
    info = *tensor;
    info.name += "_window";
    info.shape.insert(info.shape.begin(), i64(INT32_MAX));
    info.strides.insert(info.strides.begin(), i64(kRouteBytes / bytes(tensor->dtype)));
  }
  info.role = role;
  if (tensor) info.made_from = std::make_shared<const BufferInfo>(*tensor);
  made = Buffer(info);
  b_.emit_on_host(
      {b_.loc_, Allocate{.buffer = made, .over = tensor ? b_.memory_of(tensor) : tensor}});
  b_.in_scope_.insert(made.id());
  return made;
}

View Remote::in_window(View view, const Expr& peer) {
  const Buffer routes = for_team(view.buffer, TeamRole::Routes);
  view.origin.insert(view.origin.begin(), b_.bind("route", tw::load(routes, {i32(0), peer})));
  view.extents.insert(view.extents.begin(), Expr());
  return {for_team(view.buffer, TeamRole::Window), view.origin, view.extents};
}

Expr Remote::world_rank(const Buffer& tensor, const Expr& peer) {
  return cast(DType::I32, tw::load(for_team(tensor, TeamRole::Routes), {i32(1), peer}));
}

/// A block ends only when what it has left to the library is complete.
void Remote::expect_quiet() {
  const SourceLoc& loc = b_.loc_;
  const Stmt quiet(loc, Instruction{Opcode::RemoteQuiet, {world().link}});
  b_.kernel_.ending = {loc, If{negation(world().is_mapped),
                               block({{loc, Instruction{Opcode::BarrierSync}},
                                      {loc, Parallel{{Var("once")}, {i32(1)}, quiet}}})}};
}

Expr Remote::access(RemoteAction action, const View& element, const Expr& peer, const Expr& value,
                    const Expr& expected) {
  if (action < RemoteAction::Get) expect_quiet();
  const Buffer old = b_.allocate("old", DType::U64, Scope::Local, {});
  b_.store(old, {i32(0)}, i32(0));
  run(Opcode::RemoteAccess,
      {world().link, address(old, {i32(0)}), address(element.buffer, element.origin),
       as_bits(value), as_bits(expected ? expected : value), world_rank(element.buffer, peer)},
      {.count = static_cast<int>(action), .dtype = unsigned_like(value.dtype())});
  return from_bits(value.dtype(), tw::load(old, {i32(0)}));
}

}  // namespace tw
