#include "tilewright/threads.h"

#include "api/trace.h"

namespace tilewright::threads {
namespace {

using tw::Opcode;

template <class F>
decltype(auto) step(Builder& builder, const Location& at, F f) {
  return Bridge::trace(builder).step(at, f);
}

tw::View view_of(const Element& element) { return internal(Slice(element)); }

std::optional<tw::View> view_of(const std::optional<Element>& element) {
  return element ? std::optional(view_of(*element)) : std::nullopt;
}

void order(Builder& b, Opcode opcode, int count, const Location& at) {
  step(b, at, [&](tw::Builder& own) { own.order(opcode, count); });
}

std::vector<tw::Builder::Operand> operands_of(const std::vector<Argument>& arguments) {
  std::vector<tw::Builder::Operand> operands;
  for (const Argument& argument : arguments)
    std::visit([&](const auto& given) { operands.emplace_back(internal(given)); }, argument);
  return operands;
}

}  // namespace

Value index(Builder& b, Location at) {
  return step(b, at, [](tw::Builder& own) { return published(own.thread()); });
}

Value shuffle(Builder& b, const Value& value, const Value& lane, const Value& mask, Location at) {
  return step(b, at, [&](tw::Builder& own) {
    return published(
        own.bind("shuffled", own.shuffle(internal(value), internal(lane), internal(mask))));
  });
}

Value ballot(Builder& b, const Value& predicate, const Value& mask, Location at) {
  return step(b, at, [&](tw::Builder& own) {
    return published(own.bind("votes", own.ballot(internal(predicate), internal(mask))));
  });
}

Value match(Builder& b, const Value& value, const Value& mask, Location at) {
  return step(b, at, [&](tw::Builder& own) {
    return published(own.bind("peers", own.match(internal(value), internal(mask))));
  });
}

void sync_warp(Builder& b, const Value& mask, Location at) {
  step(b, at, [&](tw::Builder& own) { own.warp_barrier(internal(mask)); });
}

void sync_block(Builder& b, Location at) {
  step(b, at, [](tw::Builder& own) { own.barrier(); });
}

void sync_cluster(Builder& b, Location at) {
  step(b, at, [](tw::Builder& own) { own.cluster_barrier(Opcode::ClusterSync); });
}

void sync_grid(Builder& b, Location at) {
  step(b, at, [](tw::Builder& own) { own.grid_barrier(); });
}

void sync_some(Builder& b, const Value& id, const Value& count, bool waits, Location at) {
  step(b, at,
       [&](tw::Builder& own) { own.numbered_barrier(internal(id), internal(count), waits); });
}

void fence(Builder& b, Reach reach, Location at) {
  constexpr std::array kReaches{tw::Reach::Block, tw::Reach::Device, tw::Reach::System};
  step(b, at, [&](tw::Builder& own) { own.fence(kReaches.at(static_cast<size_t>(reach)), false); });
}

Buffer barriers(Builder& b, const std::string& name, const std::vector<int64_t>& arrivals,
                bool for_cluster, Location at) {
  return step(b, at, [&](tw::Builder& own) {
    return Bridge::make<Buffer>(Bridge::trace(b).shared_from_this(),
                                for_cluster ? own.allocate_cluster_barriers(name, arrivals)
                                            : own.allocate_barriers(name, arrivals));
  });
}

void arrive(Builder& b, const Element& barrier, const std::optional<Value>& rank, Location at) {
  step(b, at, [&](tw::Builder& own) {
    rank ? own.arrive_remotely(view_of(barrier), internal(*rank))
         : own.signal(Opcode::MbarrierArrive, view_of(barrier), {});
  });
}

void wait(Builder& b, const Element& barrier, const Value& parity, Location at) {
  step(b, at, [&](tw::Builder& own) {
    own.signal(Opcode::MbarrierWait, view_of(barrier), internal(parity));
  });
}

void start_copy(Builder& b, const Slice& from, const Slice& to,
                const std::optional<Element>& barrier, Location at) {
  step(b, at,
       [&](tw::Builder& own) { own.start_copy(internal(from), internal(to), view_of(barrier)); });
  if (!barrier) order(b, Opcode::CopyAsyncCommit, 0, at);
}

void wait_for_copies(Builder& b, int pending, Location at) {
  order(b, Opcode::CopyAsyncWait, pending, at);
}
void wait_for_gemms(Builder& b, int pending, Location at) {
  order(b, Opcode::WgmmaWait, pending, at);
}
void wish_for_registers(Builder& b, int count, Location at) {
  order(b, Opcode::AcquireRegisters, count, at);
}

Value cluster_rank(Builder& b, Location at) {
  return step(b, at, [](tw::Builder& own) { return published(own.cluster_rank()); });
}

void copy_to_block(Builder& b, const Slice& from, const Slice& to, const Value& rank,
                   const std::optional<Element>& barrier, Location at) {
  step(b, at, [&](tw::Builder& own) {
    own.copy_remotely(internal(from), internal(to), internal(rank), view_of(barrier));
  });
}

void multicast(Builder& b, const Slice& from, const Slice& to, int mask,
               const std::optional<Element>& barrier, Location at) {
  step(b, at, [&](tw::Builder& own) {
    own.multicast(internal(from), internal(to), mask, view_of(barrier));
  });
}

void include(Builder& b, const std::string& source, Location at) {
  step(b, at, [&](tw::Builder& own) { own.include(source); });
}

void call(Builder& b, const std::string& function, const std::vector<Argument>& arguments,
          Location at) {
  step(b, at, [&](tw::Builder& own) { own.call(function, operands_of(arguments), std::nullopt); });
}

Value call(Builder& b, DType result, const std::string& function,
           const std::vector<Argument>& arguments, Location at) {
  return step(b, at, [&](tw::Builder& own) {
    return published(
        own.bind("result", own.call(function, operands_of(arguments), internal(result))));
  });
}

}  // namespace tilewright::threads
