/// Attention, with pages and without.

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "op_call.h"
#include "ops/attention/attention.h"
#include "ops/attention/tiles.h"

namespace tw::python {
namespace {

template <class T>
std::optional<T> number(std::string_view name, Object value) {
  if (value.is_none()) return std::nullopt;
  if (T read{}; nb::try_cast(value, read)) return read;
  throw ArgumentTypeError(cat('\'', name, "' must be ",
                              std::integral<T> ? "an integer" : "a number", ", not ",
                              nb::repr(value).c_str()));
}

/// In the order of `Scoring` in ops/_scoring.py. The captured tensors come last.
ops::Scoring read_scoring(OpCall& call, const std::vector<Object>& all) {
  constexpr size_t kFirstCaptured = 12;
  ops::Scoring scoring{
      .causal = nb::cast<bool>(all.at(0)),
      .window = number<int64_t>("window", all.at(1)),
      .scale = number<double>("scale", all.at(2)),
      .cells = call.optional("block_mask", all.at(5)),
      .sinks = call.optional("sinks", all.at(6)),
      .dropout = number<double>("dropout", all.at(7)).value_or(0),
      .seed = call.optional("seed", all.at(8)),
      .scales = {call.optional("q_scale", all.at(9)), call.optional("k_scale", all.at(10)),
                 call.optional("v_scale", all.at(11))}};
  for (const Object tensor : std::span(all).subspan(kFirstCaptured)) {
    if (!tensor.is_none()) scoring.captured.push_back(call.read("a captured tensor", tensor));
  }
  scoring.mods = ops::Mods::parse(nb::cast<std::string_view>(all[3]),
                                  nb::cast<std::string_view>(all[4]), scoring.captured);
  return scoring;
}

/// q, k, v, the two sides' starts, and the longest sequence.
using Operands = std::array<Object, 6>;

ops::Qkv read_operands(OpCall& call, const Operands& all, bool are_caches = false) {
  return {call.read("q", all[0]),
          call.read(are_caches ? "k_cache" : "k", all[1]),
          call.read(are_caches ? "v_cache" : "v", all[2]),
          call.optional("q_starts", all[3]),
          call.optional("k_starts", all[4]),
          number<int64_t>("max_q_length", all[5]).value_or(0)};
}

nb::object attention(const Operands& given, const std::vector<Object>& scoring, bool saves,
                     Object out) {
  OpCall call;
  const ops::Qkv operands = read_operands(call, given);
  return call.run([](auto&... all) { ops::attention(all...); }, out, operands,
                  read_scoring(call, scoring), saves);
}

/// The lowest bit of `learns` is for the sinks, and the others for the captured tensors.
nb::object attention_backward(const std::array<Object, 4>& outcome, const Operands& given,
                              const std::vector<Object>& scoring, unsigned learns,
                              bool is_repeatable) {
  OpCall call;
  const ops::Qkv operands = read_operands(call, given);
  return call.run([](auto&... all) { ops::attention_backward(all...); }, nb::none(),
                  ops::Outcome{call.read("grad", outcome[0]), call.read("out", outcome[1]),
                               call.read("lse", outcome[2]), call.optional("lse_grad", outcome[3])},
                  operands, read_scoring(call, scoring),
                  ops::Wanted{(learns & 1) != 0, learns >> 1, is_repeatable});
}

nb::object block_mask(Object q, Object k, const std::vector<Object>& scoring) {
  OpCall call;
  const Tensor first = call.read("q", q);
  return call.run([](auto&... all) { ops::block_mask(all...); }, nb::none(), first,
                  call.read("k", k), read_scoring(call, scoring));
}

ops::Paging read_paging(OpCall& call, Object table, Object lengths) {
  return {call.read("block_table", table), call.read("lengths", lengths)};
}

nb::object paged_attention(const Operands& given, Object table, Object lengths,
                           const std::vector<Object>& scoring, Object out) {
  OpCall call;
  const ops::Qkv operands = read_operands(call, given, true);
  return call.run([](auto&... all) { ops::paged_attention(all...); }, out, operands,
                  read_paging(call, table, lengths), read_scoring(call, scoring));
}

nb::object mla_decode(Object q, Object cache, Object table, Object lengths, double scale,
                      int64_t value_size, Object out) {
  OpCall call;
  const Tensor first = call.read("q", q);
  return call.run([](auto&... all) { ops::mla_decode(all...); }, out, first,
                  call.read("cache", cache), read_paging(call, table, lengths), scale, value_size);
}

nb::object append_to_cache(Object k, Object v, Object k_cache, Object v_cache, Object table,
                           Object positions, Object k_scale, Object v_scale) {
  OpCall call;
  const Tensor first = call.read("k", k);
  call.results = {call.read("k_cache", k_cache), call.read("v_cache", v_cache)};
  call.note_given(k_cache), call.note_given(v_cache);
  ops::append_to_cache(call, first, call.read("v", v), call.read("block_table", table),
                       call.read("positions", positions), call.optional("k_scale", k_scale),
                       call.optional("v_scale", v_scale));
  call.finish();
  return nb::none();
}

}  // namespace

void bind_attention_ops(nb::module_& module) {
  define(module, "attention", attention);
  define(module, "attention_backward", attention_backward);
  define(module, "block_mask", block_mask);
  define(module, "paged_attention", paged_attention);
  define(module, "mla_decode", mla_decode);
  define(module, "append_to_cache", append_to_cache);
  module.def(
      "overrule_attention_tiles",
      [](const std::optional<std::tuple<int, int, int, int, int, bool>>& tiles) {
        const auto of = [](auto... fields) { return ops::AttentionTiles{fields...}; };
        ops::overruling_attention_tiles =
            tiles ? std::optional(std::apply(of, *tiles)) : std::nullopt;
      },
      nb::arg().none());
}

}  // namespace tw::python
