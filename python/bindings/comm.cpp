/// Ranks and teams, and the operations that kernels have on them.

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "builder/remote.h"
#include "names.h"
#include "runtime/comm/team.h"
#include "runtime/comm/watchdog.h"
#include "sim/world.h"

namespace tw::python {
namespace {

using namespace nb::literals;
using comm::Team;
using Text = const std::string&;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

struct Memory {
  std::shared_ptr<const comm::Segment> segment;
};

/// `gather` takes bytes, and gives a list of them.
comm::Bootstrap bootstrap_by(int rank, int size, nb::handle gather) {
  return {rank, size, [gather = gather.inc_ref()](const std::string& own) {
            const nb::gil_scoped_acquire locked;
            std::vector<std::string> all;
            for (const nb::handle item : gather(nb::bytes(own.data(), own.size())))
              all.emplace_back(nb::borrow<nb::bytes>(item).c_str(),
                               nb::borrow<nb::bytes>(item).size());
            return all;
          }};
}

void bind_teams(nb::module_& module) {
  nb::class_<Memory>(module, "Memory").def_prop_ro("address", [](const Memory& m) {
    return std::bit_cast<uintptr_t>(m.segment->data);
  });
  nb::class_<Team>(module, "Team")
      .def_prop_ro("rank", &Team::rank)
      .def_prop_ro("size", &Team::size)
      .def_prop_ro("is_mapped", [](const Team& t) { return t.world().engine().is_mapped; })
      .def("require_open", [](const Team& t) { t.world().require_open(); })
      .def("split", &Team::split, Unlocked())
      .def(
          "agree", [](const Team& t, Text call, Text own) { return t.world().agree(call, own); },
          Unlocked())
      .def(
          "allocate",
          [](const Team& t, int64_t bytes, Text what) {
            return Memory{t.world().allocate(bytes, what)};
          },
          Unlocked())
      .def(
          "barrier", [](const Team& t) { t.world().barrier(); }, Unlocked())
      .def(
          "shut_down", [](const Team& t) { t.world().shut_down(); }, Unlocked())
      .def(
          "close", [](const Team& t) { t.world().close(); }, Unlocked())
      .def("abandon", [](const Team& t) { t.world().abandon(); });
  module.def(
      "set_for_thread", [](Team* team) { Team::set_for_thread(team); }, "team"_a.none());
  module.def("set_for_process", &Team::set_for_process, "team"_a.none());
  module.def("end_job", [](Text reason) { comm::end_job(reason); });

  module.def(
      "start_on_cpu", [] { return comm::World::start(comm::mpi_engine()); }, Unlocked());
  module.def(
      "start_by_mpi",
      [](int gpu) {
        return comm::World::start(comm::nvshmem_engine(comm::mpi_bootstrap(), {gpu}));
      },
      Unlocked());
  module.def("start_by_gathering", [](int gpu, int rank, int size, nb::handle gather) {
    const comm::Bootstrap bootstrap = bootstrap_by(rank, size, gather);
    const nb::gil_scoped_release unlocked;
    return comm::World::start(comm::nvshmem_engine(bootstrap, {gpu}));
  });
}

void bind_simulation(nb::module_& module) {
  struct Simulation {
    std::shared_ptr<sim::World> world;
  };
  const nb::exception<sim::Abandoned> abandoned(module, "Abandoned", PyExc_BaseException);
  nb::class_<Simulation>(module, "Simulation")
      .def("__init__",
           [](Simulation* self, int ranks, uint64_t seed) {
             new (self) Simulation{std::make_shared<sim::World>(ranks, seed)};
           })
      .def(
          "enter", [](Simulation& s, int rank) { s.world->enter(rank); }, Unlocked())
      .def("leave", [](Simulation& s, bool has_failed) { s.world->leave(has_failed); })
      .def(
          "start",
          [](Simulation& s, bool is_mapped) {
            return comm::World::start(comm::simulated_engine(s.world, is_mapped));
          },
          Unlocked());
  module.def("is_simulating", [] { return sim::World::seat().world != nullptr; });
}

void bind_operations(nb::module_& module) {
  using Signal = std::tuple<View, Expr, bool>;
  const auto signal_of = [](const Signal& s) {
    return Remote::Signal{std::get<0>(s), std::get<1>(s), std::get<2>(s)};
  };
  module.def("rank", []() -> Expr { return world().rank; });
  module.def("size", []() -> Expr { return world().size; });
  module.def(
      "put",
      [=](Builder& b, const View& source, const View& destination, const Expr& peer, bool blocks,
          const std::optional<Signal>& signal) {
        Remote(b).put(source, destination, peer, blocks,
                      signal ? std::optional(signal_of(*signal)) : std::nullopt);
      },
      "builder"_a, "source"_a, "destination"_a, "peer"_a, "blocks"_a, "signal"_a.none());
  module.def("get", [](Builder& b, const View& source, const View& destination, const Expr& peer,
                       bool blocks) { Remote(b).get(source, destination, peer, blocks); });
  module.def("store", [](Builder& b, const View& element, const Expr& value, const Expr& peer) {
    Remote(b).store(element, value, peer);
  });
  module.def("load", [](Builder& b, const View& element, const Expr& peer) {
    return Remote(b).load(element, peer);
  });
  module.def(
      "atomic",
      [](Builder& b, const View& element, const Expr& value, const Expr& peer, Text action,
         bool returns_previous, const std::optional<Expr>& expected) {
        Builder::Atomic how = atomic_named(action, "system");
        how.returns_previous = returns_previous;
        how.expected = expected.value_or(Expr());
        const Expr old = Remote(b).atomic(element, value, peer, how);
        return old ? std::optional(old) : std::nullopt;
      },
      "builder"_a, "element"_a, "value"_a, "peer"_a, "action"_a, "returns_previous"_a,
      "expected"_a.none());
  module.def("signal", [=](Builder& b, const Signal& signal, const Expr& peer) {
    Remote(b).signal(signal_of(signal), peer);
  });
  module.def("wait", [](Builder& b, const View& element, Text comparison, const Expr& value) {
    Remote(b).wait(element, named(comparison, Comparison::Ge), value);
  });
  module.def("fence", [](Builder& b) { Remote(b).fence(); });
  module.def("quiet", [](Builder& b) { Remote(b).quiet(); });
  module.def("barrier", [](Builder& b) { Remote(b).barrier(); });
}

}  // namespace

void bind_comm(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("comm");
  bind_teams(module);
  bind_simulation(module);
  bind_operations(module);
}

}  // namespace tw::python
