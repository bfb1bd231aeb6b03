#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <sstream>

#include "conformance/cases.h"
#include "conformance/hardware.h"
#include "ir/traverse.h"

namespace tw::sim {

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks for this name.
void PrintTo(const Case& c, std::ostream* out) { *out << c.name; }

namespace {

Cases hopper_cases() {
  Cases all;
  for (const auto family : {scalar_cases, synchronisation_cases, copy_cases, matrix_cases}) {
    for (const Case& c : family()) all.push_back(c);
  }
  return all;
}

Cases all_cases() {
  Cases all = hopper_cases();
  for (const Case& c : amd_cases()) all.push_back(c);
  return all;
}

bool alike(const Tensor& a, const Tensor& b, int64_t i, int ulps) {
  if (std::isnan(a.number(i)) || std::isnan(b.number(i))) {
    return std::isnan(a.number(i)) && std::isnan(b.number(i));
  }
  return std::max(a.bits(i), b.bits(i)) - std::min(a.bits(i), b.bits(i)) <=
         static_cast<uint64_t>(ulps);
}

/// The first few differences in each tensor; empty if there are none.
std::string differences(const Tensors& actual, const Tensors& expected, int ulps) {
  std::ostringstream out;
  for (const auto& [buffer, right] : expected) {
    const Tensor& found = actual.at(buffer);
    int count = 0;
    for (int64_t i = 0; i < right.size(); ++i) {
      if (alike(found, right, i, is_float(buffer->dtype) ? ulps : 0) || ++count > 8) continue;
      out << buffer->name << '[' << i << "] is " << found.number(i) << " (0x" << std::hex
          << found.bits(i) << "), not " << right.number(i) << " (0x" << right.bits(i) << ")\n"
          << std::dec;
    }
    if (count > 0) out << count << " of " << right.size() << " differ in " << buffer->name << '\n';
  }
  return out.str();
}

class Conformance : public testing::TestWithParam<Case> {};
class HopperConformance : public Conformance {};

TEST_P(Conformance, SimulatorMeetsTheDefinition) {
  const Experiment e = GetParam().make();
  ASSERT_FALSE(e.expected.empty());
  Tensors expected = e.expected;
  expected.insert(e.tensors.begin(), e.tensors.end());
  EXPECT_EQ(differences(e.simulate(0), expected, e.ulps), "");
  EXPECT_EQ(differences(e.lowered().simulate(5), expected, e.ulps), "");
}

TEST_P(HopperConformance, Compiles) {
  if (!has_nvrtc()) GTEST_SKIP() << "there is no NVRTC";
  EXPECT_TRUE(compile_for_hopper(GetParam().make().lowered()).starts_with("\177ELF"));
}

TEST_P(HopperConformance, ChipAgreesWithSimulator) {
  if (!has_hopper()) GTEST_SKIP() << "there is no sm_90 GPU";
  const Experiment e = GetParam().make().lowered();
  const Tensors simulated = e.simulate();  // First, so that no faulty program reaches the chip.
  const std::string wrong = differences(run_on_hopper(e), simulated, e.ulps);
  EXPECT_TRUE(wrong.empty()) << "on the chip:\n" << wrong;
}

INSTANTIATE_TEST_SUITE_P(All, Conformance, testing::ValuesIn(all_cases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(All, HopperConformance, testing::ValuesIn(hopper_cases()),
                         testing::PrintToStringParamName());

TEST(ConformanceCases, CoverEveryOpcode) {
  std::set<Opcode> used;
  for (const Case& c : all_cases()) {
    for_each<Instruction>(block(c.make().body),
                          [&](const Instruction& i) { used.insert(i.opcode); });
  }
  for (int code = 0; code <= static_cast<int>(AcquireRegisters); ++code) {
    EXPECT_TRUE(used.contains(static_cast<Opcode>(code))) << to_string(static_cast<Opcode>(code));
  }
}

}  // namespace
}  // namespace tw::sim
