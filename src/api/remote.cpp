/// Communication, in programs that are being built.

#include "builder/remote.h"

#include "api/trace.h"
#include "tilewright/comm.h"

namespace tilewright::comm {
namespace {

template <class F>
decltype(auto) step(Builder& builder, const Location& at, F f) {
  return Bridge::trace(builder).step(at, [&](tw::Builder& b) { return f(tw::Remote(b), b); });
}

tw::View view_of(const Element& element) { return internal(Slice(element)); }

tw::Remote::Signal signal_of(const Signal& signal) {
  return {view_of(signal.element), fitted(signal.value, signal.element),
          signal.op == SignalOp::Add};
}

Value fetch(Builder& builder, tw::Builder::Atomic how, const Element& target, const Value& value,
            const Value& peer, const Location& at) {
  how.returns_previous = true;
  return step(builder, at, [&](tw::Remote remote, tw::Builder& b) {
    return published(
        b.bind("old", remote.atomic(view_of(target), fitted(value, target), internal(peer), how)));
  });
}

}  // namespace

Value rank() { return published(tw::world().rank); }
Value size() { return published(tw::world().size); }

void put(Builder& b, const Slice& from, const Slice& to, const Value& peer, Completion completion,
         Location at) {
  step(b, at, [&](tw::Remote remote, tw::Builder&) {
    remote.put(internal(from), internal(to), internal(peer), completion == Completion::Blocking,
               std::nullopt);
  });
}

void put_signal(Builder& b, const Slice& from, const Slice& to, const Signal& signal,
                const Value& peer, Completion completion, Location at) {
  step(b, at, [&](tw::Remote remote, tw::Builder&) {
    remote.put(internal(from), internal(to), internal(peer), completion == Completion::Blocking,
               signal_of(signal));
  });
}

void get(Builder& b, const Slice& from, const Slice& to, const Value& peer, Completion completion,
         Location at) {
  step(b, at, [&](tw::Remote remote, tw::Builder&) {
    remote.get(internal(from), internal(to), internal(peer), completion == Completion::Blocking);
  });
}

void store(Builder& b, const Element& to, const Value& value, const Value& peer, Location at) {
  step(b, at, [&](tw::Remote remote, tw::Builder&) {
    remote.store(view_of(to), fitted(value, to), internal(peer));
  });
}

Value load(Builder& b, const Element& from, const Value& peer, Location at) {
  return step(b, at, [&](tw::Remote remote, tw::Builder& builder) {
    return published(builder.bind("loaded", remote.load(view_of(from), internal(peer))));
  });
}

void signal(Builder& b, const Signal& signal, const Value& peer, Location at) {
  step(b, at,
       [&](tw::Remote remote, tw::Builder&) { remote.signal(signal_of(signal), internal(peer)); });
}

void wait(Builder& b, const Element& signal, const Value& value, Compare compare, Location at) {
  static_assert(static_cast<int>(Compare::Ge) == static_cast<int>(tw::Comparison::Ge));
  step(b, at, [&](tw::Remote remote, tw::Builder&) {
    remote.wait(view_of(signal), static_cast<tw::Comparison>(compare), fitted(value, signal));
  });
}

void atomic(Builder& b, Atomic op, const Element& target, const Value& value, const Value& peer,
            Location at) {
  step(b, at, [&](tw::Remote remote, tw::Builder&) {
    remote.atomic(view_of(target), fitted(value, target), internal(peer), atomic_of(op));
  });
}

Value atomic_fetch(Builder& b, Atomic op, const Element& target, const Value& value,
                   const Value& peer, Location at) {
  return fetch(b, atomic_of(op), target, value, peer, at);
}

Value atomic_cas(Builder& b, const Element& target, const Value& expected, const Value& value,
                 const Value& peer, Location at) {
  const tw::Expr wanted = guarded(at, [&] { return fitted(expected, target); });
  return fetch(b, {.kind = tw::UpdateKind::Swap, .expected = wanted}, target, value, peer, at);
}

void fence(Builder& b, Location at) {
  step(b, at, [](tw::Remote remote, tw::Builder&) { remote.fence(); });
}

void quiet(Builder& b, Location at) {
  step(b, at, [](tw::Remote remote, tw::Builder&) { remote.quiet(); });
}

void barrier(Builder& b, Location at) {
  step(b, at, [](tw::Remote remote, tw::Builder&) { remote.barrier(); });
}

}  // namespace tilewright::comm
