#include "ops/lanes.h"

#include "api/trace.h"

namespace tilewright::ops {

void vectorized(Builder& b, int count, const Body& body) {
  Trace& trace = Bridge::trace(b);
  trace.step({}, [&](tw::Builder& inner) {
    trace.run_sometimes(body, {inner.begin_for("e", internal(Value(0)), internal(Value(count)),
                                               internal(Value(1)), tw::LoopKind::Vectorized)});
    inner.end();
  });
}

void share_sm(Builder& b, int blocks) {
  Bridge::trace(b).step({}, [&](tw::Builder& inner) { inner.share_sm(blocks); });
}

void announce_start(Builder& b) {
  Bridge::trace(b).step(
      {}, [](tw::Builder& inner) { inner.cluster_barrier(tw::Opcode::ClusterArrive, true); });
}

void await_starts(Builder& b) {
  Bridge::trace(b).step({},
                        [](tw::Builder& inner) { inner.cluster_barrier(tw::Opcode::ClusterWait); });
}

void store_in_block(Builder& b, const Element& word, const Value& value, const Value& rank) {
  Bridge::trace(b).step({}, [&](tw::Builder& inner) {
    inner.store_remotely(internal(Slice(word)), internal(value), internal(rank));
  });
}

void multiply_in_warp(Builder& b, DType dtype, const Element& sums, const Element& left,
                      const Element& right) {
  Bridge::trace(b).step({}, [&](tw::Builder& inner) {
    inner.multiply_in_warp(internal(Slice(sums)), internal(Slice(left)), internal(Slice(right)),
                           {.dtype = internal(dtype), .dtype_b = internal(dtype)});
  });
}

}  // namespace tilewright::ops
