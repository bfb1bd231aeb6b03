/// The device-wide primitives. Each takes the given results, `scratch` and `target`, and then its
/// own arguments.

#include "primitives/calls/primitives.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "primitive_call.h"
#include "primitives/calls/library.h"

namespace tw::python {
namespace {

class Arguments {
 public:
  explicit Arguments(const nb::args& all) : all_(all) {}

  nb::handle operator[](size_t i) const { return all_[i + 3]; }
  bool flag(size_t i) const { return static_cast<bool>(nb::bool_((*this)[i])); }
  int64_t integer(size_t i) const { return nb::cast<int64_t>((*this)[i]); }

 private:
  const nb::args& all_;
};

void define(nb::module_& module, const char* name, void (*run)(PrimitiveCall&, const Arguments&),
            const char* last_result = "out") {
  module.def(name, [name, run, last_result](const nb::args& all) {
    PrimitiveCall call(name, all[0], last_result, all[1], all[2]);
    run(call, Arguments(all));
    return call.finish();
  });
}

template <bool kGreatest>
void find_extreme(PrimitiveCall& call, const Arguments& a) {
  primitives::find_extreme(call, call.sequence("x", a[0]), kGreatest);
}

void reduce_by_key(PrimitiveCall& call, const Arguments& a) {
  const primitives::Sequence keys = call.sequence("keys", a[0]);
  primitives::reduce_by_key(call, keys, call.sequence("values", a[1]),
                            call.operation(a[2], a[3], a[4]));
}

void run_length_encode(PrimitiveCall& call, const Arguments& a) {
  primitives::run_length_encode(call, call.sequence("x", a[0]));
}

template <bool kExclusive>
void scan(PrimitiveCall& call, const Arguments& a) {
  const primitives::Sequence x = call.sequence("x", a[0]);
  primitives::scan(call, x, call.operation(a[1], a[2], a[3]),
                   {kExclusive, call.optional("keys", a[4]), call.optional("offsets", a[5])});
}

template <bool kGivesIndices>
void sort(PrimitiveCall& call, const Arguments& a) {
  const primitives::Sequence keys = call.sequence(a[1].is_none() ? "x" : "keys", a[0]);
  primitives::sort(
      call, keys,
      {call.optional("values", a[1]), call.optional("offsets", a[2]), call.callback("less", a[3]),
       a.flag(4), a[5].is_none() ? std::nullopt : std::optional(a.integer(5)), kGivesIndices});
}

template <void (*kSift)(primitives::Caller&, const primitives::Sequence&, const primitives::Test&)>
void sift(PrimitiveCall& call, const Arguments& a) {
  const primitives::Sequence x = call.sequence("x", a[0]);
  if (PyCallable_Check(a[1].ptr()) != 0) return kSift(call, x, {call.callback("predicate", a[1])});
  const primitives::Sequence flags = call.sequence("predicate", a[1]);
  kSift(call, x, {nullptr, &flags});
}

void unique(PrimitiveCall& call, const Arguments& a) {
  const primitives::Sequence keys = call.sequence(a[1].is_none() ? "x" : "keys", a[0]);
  primitives::unique(call, keys, call.optional("values", a[1]));
}

template <bool kAfterEquals>
void search(PrimitiveCall& call, const Arguments& a) {
  const primitives::Sequence sorted = call.sequence("sorted", a[0]);
  primitives::search(call, sorted, call.sequence("x", a[1]), call.callback("less", a[2]),
                     kAfterEquals);
}

}  // namespace

void bind_primitives(nb::module_& module) {
  using Call = PrimitiveCall&;
  using Given = const Arguments&;
  nb::module_ m = module.def_submodule("primitives");
  define(m, "reduce", [](Call call, Given a) {
    primitives::reduce(call, call.sequence("x", a[0]), call.operation(a[1], a[2], a[3]));
  });
  define(m, "argmin", find_extreme<false>);
  define(m, "argmax", find_extreme<true>);
  define(m, "segmented_reduce", [](Call call, Given a) {
    const primitives::Sequence x = call.sequence("x", a[0]);
    primitives::segmented_reduce(call, x, call.sequence("offsets", a[1]),
                                 call.operation(a[2], a[3], a[4]));
  });
  define(m, "reduce_by_key", reduce_by_key, "count");
  define(m, "run_length_encode", run_length_encode, "count");
  define(m, "inclusive_scan", scan<false>);
  define(m, "exclusive_scan", scan<true>);
  define(m, "sort", sort<false>);
  define(m, "sort_pairs", sort<false>);
  define(m, "argsort", sort<true>);
  define(m, "top_k", [](Call call, Given a) {
    primitives::top_k(call, call.sequence("x", a[0]), a.integer(1), a.flag(2));
  });
  define(m, "select", sift<primitives::select>, "count");
  define(m, "partition", sift<primitives::partition>, "count");
  define(m, "unique", unique, "count");
  define(m, "unique_by_key", unique, "count");
  define(m, "bincount", [](Call call, Given a) {
    primitives::bincount(call, call.sequence("x", a[0]), a.integer(1));
  });
  define(m, "histogram", [](Call call, Given a) {
    const primitives::Sequence x = call.sequence("x", a[0]);
    if (a[2].is_none()) return primitives::histogram(call, x, call.sequence("bins", a[1]));
    primitives::histogram(call, x, a.integer(1), nb::cast<double>(a[2][0]),
                          nb::cast<double>(a[2][1]));
  });
  define(m, "lower_bound", search<false>);
  define(m, "upper_bound", search<true>);
  define(m, "transform", [](Call call, Given a) {
    primitives::transform(call, call.sequence("x", a[0]), call.types(a[1]));
  });
  m.def("retune", primitives::Library::retune);
  m.def("simulate", [](uint64_t seed, int resident_blocks) {
    primitives::Library::configure_simulator({seed, resident_blocks});
  });
}

}  // namespace tw::python
