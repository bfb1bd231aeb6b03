#include <algorithm>
#include <array>

#include "emit/c_like.h"
#include "emit/conversions.h"
#include "emit/emit.h"
#include "ir/operators.h"

namespace tw {
namespace {

constexpr std::string_view kHipInline = "static inline __attribute__((device, always_inline)) ";

constexpr std::string_view kPreamble =
    R"(#define tw_vector(name, element, lanes) typedef element name __attribute__((ext_vector_type(lanes)))
tw_vector(u32x2, u32, 2);
tw_vector(u32x4, u32, 4);
tw_vector(i16x4, i16, 4);
tw_vector(i32x4, i32, 4);
tw_vector(f16x4, _Float16, 4);
tw_vector(f32x4, f32, 4);
#define tw_lane (__builtin_amdgcn_workitem_id_x() & 63)
#define tw_ballot(predicate) ((u32)(__builtin_amdgcn_ballot_w64(predicate) >> (tw_lane & 32)))
)";

/// The hardware's result has columns across its lanes. It is given b before a, and so makes the
/// transpose, whose layout is that of an a.
std::string mfma(DType dtype) {
  const auto step = [](std::string_view form, std::string_view type, int part = 0) {
    return fmt::format(
        "  sums = __builtin_amdgcn_mfma_{0}(((const {1}*)b)[{2}], ((const {1}*)a)[{2}], "
        "sums, 0, 0, 0);\n",
        form, type, part);
  };
  const std::string start =
      dtype == DType::I8 ? "  i32x4& sums = *(i32x4*)d;\n" : "  f32x4& sums = *(f32x4*)d;\n";
  switch (dtype) {
    case DType::F16: return start + step("f32_16x16x16f16", "f16x4");
    case DType::BF16: return start + step("f32_16x16x16bf16_1k", "i16x4");
    case DType::F32:
      return start + step("f32_16x16x4f32", "f32") + step("f32_16x16x4f32", "f32", 1);
    default:
      return start + fmt::format("#ifdef __gfx90a__\n{}{}#else\n{}#endif\n",
                                 step("i32_16x16x16i8", "i32"), step("i32_16x16x16i8", "i32", 1),
                                 step("i32_16x16x32_i8", "i64"));
  }
}

std::string fence(std::string_view order, std::string_view scope) {
  return fmt::format(R"(__builtin_amdgcn_fence(__ATOMIC_{}, "{}");)", order, scope);
}

std::string barrier(std::string_view kind, std::string_view scope) {
  return fmt::format("{} __builtin_amdgcn_{}_barrier(); {}", fence("RELEASE", scope), kind,
                     fence("ACQUIRE", scope));
}

class HipPrinter final : public CLikePrinter {
  using CLikePrinter::print;

  std::string preamble() const override { return text(kPreamble); }
  std::string_view helper_prefix() const override { return kHipInline; }
  std::string local_array(const std::string& declarator) const override {
    return "alignas(16) " + declarator;
  }

  void print_launch(const Launch& launch) override {
    const std::string parameters =
        join(launch.parameters, ",\n    ", [&](const Parameter& parameter) {
          if (const auto* var = std::get_if<Var>(&parameter))
            return cat(type_name(var->type()), ' ', declare(var->id(), var->name()));
          const auto& buffer = std::get<Buffer>(parameter);
          return cat(type_name(buffer->dtype), "* ", declare(buffer.id(), buffer->name));
        });
    line(R"(extern "C" __attribute__((global, amdgpu_flat_work_group_size({0}, {0}))) void)",
         launch.threads);
    braces(fmt::format("{}(\n    {})", launch.name, parameters), [&] {
      if (launch.shared_bytes > 0)
        line("__attribute__((shared, aligned(1024))) char shared[{}];", launch.shared_bytes);
      line(
          "const i32 {} = __builtin_amdgcn_workgroup_id_x(), "
          "{} = __builtin_amdgcn_grid_size_x() / {}, {} = __builtin_amdgcn_workitem_id_x();",
          declare(launch.block.id(), launch.block.name()),
          declare(launch.block_count.id(), launch.block_count.name()), launch.threads,
          declare(launch.thread.id(), launch.thread.name()));
      print(launch.body);
    });
  }

  /// Vectors are only moved, so their bits will do.
  std::string vector_type(Type type) override {
    const int size = type.lanes * bytes(type.element);
    return size > 4 ? cat("u32x", size / 4) : cat('u', 8 * size);
  }

  Text print_broadcast(const Expr& e) override {
    ensure(equal(e, constant(e.type(), 0)), "a broadcast of other than zero");
    return {type_name(e.type()) + "{}"};
  }

  std::string loop_pragma(const For& loop) const override {
    if (loop.loop_kind == LoopKind::Rolled) return "unroll 1";
    return loop.loop_kind == LoopKind::Unrolled ? "unroll" : "";
  }

  std::string math_function(std::string_view name, DType dtype) override {
    constexpr std::array<std::string_view, 10> kAlways{
        "ldexp", "fabs", "fmin", "fmax", "floor", "ceil", "trunc", "rint", "sqrt", "copysign"};
    constexpr std::array<std::string_view, 4> kInFloat32{"exp", "exp2", "log", "log2"};
    const bool is_single = dtype == DType::F32;
    if (std::ranges::count(kAlways, name) > 0 ||
        (is_single && std::ranges::count(kInFloat32, name) > 0))
      return cat("__builtin_", name, is_single ? "f" : "");
    const std::string type = type_name(dtype), function = fmt::format("__ocml_{}_{}", name, type);
    const bool is_binary = name == "pow" || name == "atan2" || name == "hypot" || name == "fmod";
    return helper(function, [&] {
      return fmt::format(R"(extern "C" __attribute__((device, const)) {0} {1}({0}{2});)", type,
                         function, is_binary ? ", " + type : "");
    });
  }

  std::string conversion(Type from, Type to) override {
    const std::string name = fmt::format("tw_{}_to_{}", type_name(from), type_name(to));
    return helper(name, [&] {
      const std::string body = from == DType::F16 ? "  return __builtin_bit_cast(_Float16, x);\n"
                               : to == DType::F16
                                   ? "  return __builtin_bit_cast(f16, (_Float16)x);\n"
                                   : portable_conversion(from.element, to.element);
      return fmt::format("{}{} {}({} x) {{\n{}}}", kHipInline, type_name(to), name, type_name(from),
                         body);
    });
  }

  std::string popcount(DType dtype) override {
    return dtype == DType::U64 ? "(u64)__builtin_popcountll" : "(u32)__builtin_popcount";
  }
  std::string output_function() override { throw InternalError("a print in code for AMD"); }
  void print_failure(const std::string& /*message*/, const Expr& /*link*/) override {
    line("__builtin_trap();");
  }

  void print_update(const Update& op) override {
    const Type type = op.value.type();
    if (type.lanes == 1) return CLikePrinter::print_update(op);
    braces("", [&] {
      line("const auto tw_all = {};", print(op.value));
      line("for (int tw_i = 0; tw_i < {}; ++tw_i) {}({} + tw_i, ((const {}*)&tw_all)[tw_i]);",
           type.lanes, atomic_function(op), pointer({op.buffer, op.indices}),
           type_name(type.element));
    });
  }

  /// All but sums of integers go through compare-and-swap, which works in any kind of memory.
  std::string atomic_body(const Update& op) override {
    const DType dtype = op.buffer->dtype, raw = unsigned_like(dtype);
    const std::string bits = type_name(raw), to_bits = reinterpret(dtype, raw),
                      from_bits = reinterpret(raw, dtype);
    const char* scope = op.reach == Reach::Block    ? "WORKGROUP"
                        : op.reach == Reach::Device ? "AGENT"
                                                    : "SYSTEM";
    const auto call = [&](std::string_view verb, const std::string& operands) {
      return fmt::format("__hip_atomic_{}(({}*)place, {}__ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_{})",
                         verb, bits, operands, scope);
    };
    const auto swap = [&](const std::string& value) {
      return call("compare_exchange_strong",
                  fmt::format("&seen, {}({}), __ATOMIC_RELAXED, ", to_bits, value));
    };
    const auto giving = [&](const std::string& old) {
      return fmt::format("  return {}({});\n", from_bits, old);
    };
    if (op.kind == UpdateKind::Read) return giving(call("load", ""));
    if (op.kind == UpdateKind::Replace) return giving(call("exchange", to_bits + "(value), "));
    if (op.kind == UpdateKind::Swap)
      return fmt::format("  {} seen = {}(expected);\n  {};\n{}", bits, to_bits, swap("value"),
                         giving("seen"));
    if (op.op == BinaryOp::Add && !is_float(dtype))
      return giving(call("fetch_add", to_bits + "(value), "));
    return fmt::format(R"(  for ({bits} seen = {load};;) {{
    const {type} old = {from_bits}(seen);
    if ({swap}) return old;
  }}
)",
                       "bits"_a = bits, "load"_a = call("load", ""), "type"_a = type_name(dtype),
                       "from_bits"_a = from_bits, "swap"_a = swap(combination(op)));
  }

  void print_instruction(const Instruction& op) override {
    const auto x = [&](size_t i) { return argument(op.operands[i]); };
    const Modifiers& m = op.modifiers;
    switch (op.opcode) {
      case Opcode::BarrierSync: return line("{}", barrier("s", "workgroup"));
      case Opcode::WarpSync: return line("{}", barrier("wave", "wavefront"));
      case Opcode::FenceMemory: {
        const char* scope = m.reach == Reach::Block    ? "workgroup"
                            : m.reach == Reach::Device ? "agent"
                                                       : "";
        return line("{}", fence(m.count == 1 ? "SEQ_CST" : "ACQ_REL", scope));
      }
      case Opcode::Shuffle:
        return line("*(u32*){} = __builtin_amdgcn_ds_bpermute(4 * ({}), *(u32*){});", x(0), x(2),
                    x(1));
      case Opcode::Ballot: return line("*(u32*){} = tw_ballot(({}) != 0);", x(0), x(1));
      case Opcode::ActiveLanes: return line("*(u32*){} = tw_ballot(true);", x(0));
      case Opcode::Match: return line("*(u32*){} = {}({}, {});", x(0), match(), x(1), m.count);
      case Opcode::Sleep: return line("__builtin_amdgcn_s_sleep(2);");
      case Opcode::Prefetch: return;
      case Opcode::Mfma: {
        const std::string name = "tw_mfma_" + type_name(m.dtype);
        helper(name, [&] {
          return fmt::format("{}void {}(void* d, const void* a, const void* b) {{\n{}}}",
                             kHipInline, name, mfma(m.dtype));
        });
        return line("{}({}, {}, {});", name, x(0), x(1), x(2));
      }
      default: CLikePrinter::print_instruction(op);
    }
  }

  std::string match() {
    return helper("tw_match", [] {
      return cat(kHipInline, R"(u32 tw_match(u32 value, int bits) {
  u32 same = ~0u;
  for (int bit = 0; bit < bits; ++bit) same &= tw_ballot(value >> bit & 1) ^ ((value >> bit & 1) - 1);
  return same;
})");
    });
  }
};

}  // namespace

std::string emit_hip(const Function& lowered) {
  HipPrinter printer;
  return static_cast<CLikePrinter&>(printer).print(lowered);
}

}  // namespace tw
