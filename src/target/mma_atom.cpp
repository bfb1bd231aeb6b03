#include "target/mma_atom.h"

#include <algorithm>

#include "support/error.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int kK = 1;

MmaAtom mma_sync(std::string_view name, std::vector<DType> inputs) {
  return {.name = name,
          .opcode = Opcode::Mma,
          .inputs = std::move(inputs),
          .a = {{{4, kK, 1}, {8, 0, 1}}, {{2, 0, 8}, {2, kK, 4}}},
          .b = {{{4, kK, 1}, {8, 0, 1}}, {{2, kK, 4}}},
          .c = {{{4, 1, 2}, {8, 0, 1}}, {{2, 1, 1}, {2, 0, 8}}}};
}

std::vector<MmaAtom> all_atoms() {
  using enum DType;
  const std::vector wide{I8, F16, BF16, F32};
  const std::vector any{I8, F16, BF16, F32, E4M3, E5M2};

  MmaAtom turing = mma_sync("mma_sm75", {I8, F16});
  turing.is_issued_in_halves = true;

  MmaAtom wgmma = mma_sync("wgmma", any);
  wgmma.opcode = Opcode::Wgmma;
  wgmma.most_columns = 256;
  wgmma.warps = kWarpgroupWarps;
  wgmma.is_asynchronous = true;

  const MmaAtom::Operand line{{{16, 0, 1}, {4, kK, 2}}, {{2, kK, 1}}};
  const MmaAtom mfma{.name = "mfma",
                     .opcode = Opcode::Mfma,
                     .inputs = wide,
                     .columns = 16,
                     .a = line,
                     .b = line,
                     .c = {{{16, 0, 1}, {4, 1, 4}}, {{4, 1, 1}}}};

  MmaAtom in_parts = mma_sync("mma_in_parts", {F32});
  in_parts.kind = MmaAtom::Kind::InParts;
  in_parts.depth_bytes *= 2;
  for (auto* operand : {&in_parts.a, &in_parts.b}) operand->slots.push_back({2, kK, 8});

  const auto of_doubles = [](std::string_view name, bool in_halves) {
    MmaAtom atom = mma_sync(name, {F64});
    atom.a.slots.pop_back(), atom.b.slots.pop_back();
    atom.is_issued_in_halves = in_halves;
    return atom;
  };
  const auto sparse = [](std::string_view name, MmaAtom atom) {
    atom.name = name;
    atom.kind = MmaAtom::Kind::Sparse;
    atom.b.slots.front().extent *= 2;
    std::erase(atom.inputs, F32);
    return atom;
  };
  const MmaAtom ampere = mma_sync("mma_sm80", wide), ada = mma_sync("mma_sm89", any);
  return {turing,
          ampere,
          ada,
          wgmma,
          mfma,
          in_parts,
          of_doubles("dmma_sm80", true),
          of_doubles("dmma_sm90", false),
          sparse("sparse_mma_sm80", ampere),
          sparse("sparse_mma_sm89", ada),
          sparse("sparse_wgmma", wgmma)};
}

std::vector<Digit> joined(std::vector<Digit> digits, const std::vector<Digit>& more) {
  digits.insert(digits.end(), more.begin(), more.end());
  return digits;
}

/// `tile` goes through the warp's tiles, and `warps` through the warps.
FragmentLayout lay_out(const MmaAtom::Operand& operand, int64_t step, int64_t length, int64_t depth,
                       DType dtype, bool k_first, const std::vector<Digit>& warps,
                       const Digit& tile) {
  const int64_t packed = elements_in_register(dtype);
  const auto in_elements = [&](std::vector<Digit> digits) {
    for (Digit& digit : digits) digit.stride *= digit.axis == kK ? packed : 1;
    return digits;
  };
  std::vector<Digit> thread = joined(in_elements(operand.lanes), warps);
  std::vector<Digit> slot = joined(joined({{packed, kK, 1}}, in_elements(operand.slots)),
                                   {{ceil_div(depth, step), kK, step}, tile});
  if (!k_first) return {{length, depth}, thread, slot};
  for (std::vector<Digit>* digits : {&thread, &slot}) {
    for (Digit& digit : *digits) digit.axis = digit.replicates() ? digit.axis : 1 - digit.axis;
  }
  return {{depth, length}, thread, slot};
}

}  // namespace

int64_t MmaAtom::Operand::registers() const {
  int64_t count = 1;
  for (const Digit& digit : slots) count *= digit.extent;
  return count;
}

const MmaAtom& MmaAtom::named(std::string_view name) {
  static const std::vector<MmaAtom> atoms = all_atoms();
  const auto found = std::ranges::find(atoms, name, &MmaAtom::name);
  ensure(found != atoms.end(), "there is no matrix instruction '", name, "'");
  return *found;
}

bool MmaAtom::takes(DType input) const { return std::ranges::count(inputs, input) > 0; }

bool MmaAtom::has_columns(int64_t count, DType input) const {
  return count <= most_columns && count % (is_integer(input) && count > 32 ? 16 : columns) == 0;
}

std::optional<DType> tensor_core_sum(DType input) {
  if (input == DType::I8) return DType::I32;
  if (input == DType::F64) return input;
  const bool is_taken = is_float8(input) || (input >= DType::F16 && input <= DType::F32);
  return is_taken ? std::optional(DType::F32) : std::nullopt;
}

int64_t WarpTiling::row_tiles() const { return ceil_div(m, int64_t{atom->rows} * warps_m); }

int64_t WarpTiling::warp_columns() const { return round_up(ceil_div(n, warps_n), atom->columns); }

FragmentLayout WarpTiling::accumulator() const {
  return {{m, n},
          joined(atom->c.lanes, {{warps_m, 0, atom->rows}, {warps_n, 1, warp_columns()}}),
          joined(atom->c.slots, {{column_tiles(), 1, atom->columns},
                                 {row_tiles(), 0, int64_t{atom->rows} * warps_m}})};
}

FragmentLayout WarpTiling::operand_a(int64_t depth, DType dtype, bool k_first) const {
  return lay_out(atom->a, atom->depth_of_a(dtype), m, depth, dtype, k_first,
                 {{warps_m, 0, atom->rows}, {warps_n}},
                 {row_tiles(), 0, int64_t{atom->rows} * warps_m});
}

FragmentLayout WarpTiling::operand_b(int64_t depth, DType dtype, bool k_first) const {
  return lay_out(atom->b, atom->depth(dtype), n, depth, dtype, k_first,
                 {{warps_m}, {warps_n, 0, warp_columns()}}, {column_tiles(), 0, atom->columns});
}

FragmentLayout WarpTiling::metadata(int64_t depth, DType dtype) const {
  const int64_t words = depth / bits(metadata_word(dtype));
  const std::vector<Digit> rows{{8, 0, 1}, {warps_m, 0, atom->rows}, {warps_n}};
  const Digit lower{2, 0, 8}, down{row_tiles(), 0, int64_t{atom->rows} * warps_m};
  if (bytes(dtype) == 2)
    return {{m, words}, joined({{4, kK, 1}}, rows), {lower, {ceil_div(words, 4), kK, 4}, down}};
  return {{m, words}, joined({lower, {2, kK, 1}}, rows), {{words / 2, kK, 2}, down}};
}

}  // namespace tw
