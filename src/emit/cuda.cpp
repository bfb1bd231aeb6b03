#include <algorithm>
#include <cctype>

#include "analysis/effects.h"
#include "emit/basic_blocks.h"
#include "emit/c_like.h"
#include "emit/communication.h"
#include "emit/conversions.h"
#include "emit/cuda_atomics.h"
#include "emit/cuda_vectors.h"
#include "emit/emit.h"
#include "emit/foreign.h"
#include "emit/identifiers.h"
#include "emit/ptxas.h"
#include "emit/rounding.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "target/instructions.h"

namespace tw {
namespace {

constexpr std::string_view kCudaInline = "__device__ __forceinline__ ";

/// Past this many copies of functions that are hundreds of instructions long, they are called.
constexpr int64_t kMostInlinedCalls = 16;

bool is_costly(std::string_view function, DType dtype) {
  if (function == "sin" || function == "cos" || function == "tan" || function == "pow") return true;
  return dtype == DType::F64 && (function.starts_with("exp") || function.starts_with("log") ||
                                 function.ends_with('h') || function == "erf");
}

int64_t costly_calls(const Stmt& body) {
  struct Counter final : Visitor {
    int64_t copies = 1;
    int64_t calls = 0;

    using Visitor::visit;
    void visit(const Expr& e) override {
      if (e.as<Unary>() && is_costly(text(e.as<Unary>()->op), e.dtype())) calls += copies;
      if (e.as<Binary>() && e.as<Binary>()->op == BinaryOp::Pow) calls += copies;
      visit_children(e);
    }
    void visit(const Stmt& s) override {
      const int64_t outer = copies;
      if (const auto* loop = s.as<For>(); loop && loop->loop_kind == LoopKind::Unrolled) {
        copies = std::min(copies * as_int(loop->extent).value_or(1), kMostInlinedCalls + 1);
      }
      visit_children(s);
      copies = outer;
    }
  } counter;
  counter.visit(body);
  return counter.calls;
}

/// A function that runs one instruction, with a parameter for each operand.
/// Stores that never run, since grids have one axis. toolchain/nvrtc.cpp says when they are wanted.
std::string use_of_pinned(int registers) {
  return fmt::format(
      "#ifdef TW_USE_PINNED_REGISTERS\n"
      "  if (blockIdx.z != 0) {{\n"
      "    #pragma unroll\n"
      "    for (i32 i = 0; i < {}; ++i)\n"
      "      asm volatile(\"st.volatile.shared.b32 [%0], %1;\" : : \"r\"(0), "
      "\"r\"(((u32*)r)[i]));\n"
      "  }}\n"
      "#endif\n",
      registers);
}

std::string wrapper(const AsmTemplate& form, const std::string& afterwards) {
  std::vector<std::string> parameters;
  std::vector<std::string> outputs;
  std::vector<std::string> inputs;
  std::map<std::string, std::vector<std::string>> placeholders;
  for (const bool output : {true, false}) {
    for (const AsmOperand& operand : form.operands) {
      if ((operand.constraint.size() > 1) != output) continue;
      const char kind = operand.constraint.back();
      const std::string word = kind == 'f' ? "f32" : kind == 'd' ? "f64" : "u32";
      for (int i = 0; i < std::max(operand.registers, 1); ++i) {
        for (const std::string& name : {operand.name, cat(operand.name, i)})
          placeholders[name].push_back(cat('%', outputs.size() + inputs.size()));
        const std::string value = operand.registers > 0
                                      ? fmt::format("(({}*){})[{}]", word, operand.name, i)
                                      : operand.name;
        (output ? outputs : inputs).push_back(fmt::format("\"{}\"({})", operand.constraint, value));
      }
    }
  }
  for (const AsmOperand& operand : form.operands) {
    const char kind = operand.constraint.back();
    const char* scalar = kind == 'l' ? "u64 " : kind == 'h' ? "u16 " : "u32 ";
    parameters.push_back((operand.registers > 0 ? "void* "
                          : operand.is_pointer  ? "const void* "
                                                : scalar) +
                         operand.name);
  }

  std::string text;
  for (size_t i = 0; i < form.text.size();) {
    if (form.text[i] != '$') {
      text += form.text[i++];
      continue;
    }
    const size_t start = ++i;
    while (i < form.text.size() && std::isalnum(form.text[i]) != 0) ++i;
    text += join(placeholders.at(form.text.substr(start, i - start)));
  }
  return fmt::format(
      "namespace ptx {{ {prefix}void {name}({parameters}) {{\n"
      "  asm{volatile}(\"{text}\" : {outputs} : {inputs}{clobbers});\n"
      "{afterwards}}} }}",
      "afterwards"_a = afterwards, "prefix"_a = kCudaInline, "name"_a = form.name,
      "parameters"_a = join(parameters), "volatile"_a = form.is_pure ? "" : " volatile",
      "text"_a = text, "outputs"_a = join(outputs), "inputs"_a = join(inputs),
      "clobbers"_a = form.touches_memory ? R"( : "memory")" : "");
}

bool is_of_words(Type type) { return type.lanes > 1 && type.lanes * bytes(type.element) >= 8; }

bool is_in_registers(const Expr& e) {
  if (const auto* op = e.as<Select>())
    return is_in_registers(op->if_true) && is_in_registers(op->if_false);
  const auto* op = e.as<Load>();
  return op && op->buffer.in(Scope::Local) && as_int(op->indices[0]);
}

class CudaPrinter final : public CLikePrinter {
  using CLikePrinter::print;

  std::string preamble() const override {
    return "struct alignas(64) TensorMap { u64 opaque[16]; };\n";
  }
  std::string_view helper_prefix() const override { return kCudaInline; }
  std::string local_array(const std::string& declarator) const override {
    return "alignas(16) " + declarator;
  }

  void print_launch(const Launch& launch) override {
    if (launch.communicates)
      helper("tw_await", [&] { return cuda_communication(launch.uses_library); });
    const HiddenZeros zeros;
    const Stmt body = work_around_ptxas(launch.body, zeros);
    survey(body);
    splits_ = find_basic_block_splits(body);
    reports_ = reports_in(body);
    outlines_ = costly_calls(body) > kMostInlinedCalls;
    // Under programmatic dependent launch, a kernel is alive while its inputs are being written.
    inputs_stay_ = launch.distinct_buffers && !contains(body, Opcode::AwaitEarlierKernels);
    streamed_ = {launch.streamed.begin(), launch.streamed.end()};
    std::string parameters = join(launch.parameters, ",\n    ", [&](const Parameter& parameter) {
      if (const auto* var = std::get_if<Var>(&parameter)) {
        return fmt::format("{}{} {}",
                           var->dtype() == DType::TensorMap ? "const __grid_constant__ " : "",
                           type_name(var->type()), declare(var->id(), var->name()));
      }
      const auto& buffer = std::get<Buffer>(parameter);
      // Threads pass values to each other through a tensor that they write.
      const bool read_only = !written_.contains(buffer);
      return fmt::format("{}{}* {}{}", read_only ? "const " : "", type_name(buffer->dtype),
                         read_only && inputs_stay_ ? "__restrict__ " : "",
                         declare(buffer.id(), buffer->name));
    });
    if (!reports_.empty())
      parameters +=
          cat(parameters.empty() ? "" : ",\n    ", "volatile u32* ", declare(&reports_, "fault"));
    const std::string bounds = launch.blocks_per_sm > 0
                                   ? cat(launch.threads, ", ", launch.blocks_per_sm)
                                   : text(launch.threads);
    line(R"(extern "C" __global__ void __launch_bounds__({}){})", bounds,
         launch.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", launch.cluster) : "");
    braces(fmt::format("{}(\n    {})", launch.name, parameters), [&] {
      if (launch.shared_bytes > 0) {
        line("extern __shared__ __align__(1024) char shared[];");
        line("const u32 shared_address = __cvta_generic_to_shared(shared);");
      }
      line("const i32 {} = blockIdx.x, {} = gridDim.x, {} = threadIdx.x;",
           declare(launch.block.id(), launch.block.name()),
           declare(launch.block_count.id(), launch.block_count.name()),
           declare(launch.thread.id(), launch.thread.name()));
      for (const auto& [zero, axis] : {std::pair(zeros.for_values, 'y'), {zeros.for_tests, 'z'}}) {
        if (uses(body, zero))
          line("const i32 {} = blockIdx.{};", declare(zero.id(), zero.name()), axis);
      }
      print(body);
    });
  }

  void survey(const Stmt& body) {
    accessed_ = written_ = {};
    for (const Access& access : accesses_in(body)) {
      accessed_.insert(access.buffer);
      if (access.writes) written_.insert(access.buffer);
    }
    for_each_expr(body, [&](const Expr& e) {
      const auto* op = e.as<Address>();
      if (op) addressed_.try_emplace(op->buffer, op->buffer->name + "_address", DType::U32);
    });
  }

  /// Vectors are only moved, so their bits will do, but for a pair of floats to be narrowed.
  std::string vector_type(Type type) override {
    const int size = type.lanes * bytes(type.element);
    ensure(size <= 16, "a vector of ", size, " bytes");
    if (type == Type(DType::F32, 2)) return "float2";
    return size == 16 ? "uint4" : size == 8 ? "uint2" : cat('u', 8 * size);
  }

  /// NVRTC takes a vector apart in registers, and may then store its words one by one.
  void print_store(const Store& op) override {
    const Type type = op.value.type();
    const auto* source = op.value.as<Load>();
    if (!is_of_words(type) || !op.buffer.in(Scope::Global) || !source ||
        !source->buffer.in(Scope::Local))
      return CLikePrinter::print_store(op);
    const std::string vector = type_name(type);
    helper("tw_store_" + vector, [&] { return vector_store(kCudaInline, vector); });
    const std::string offset = print(op.indices[0]);
    line("tw_store(({}*)&{}[{}], {});", vector, name_of(op.buffer.id()), offset, print(op.value));
  }

  Text print_load(const Load& op, Type type) override {
    if (!is_of_words(type) || !streamed_.contains(op.buffer))
      return CLikePrinter::print_load(op, type);
    const std::string vector = type_name(type);
    const std::string name = inputs_stay_ ? "tw_stream_constant" : "tw_stream";
    helper(cat(name, '_', vector),
           [&] { return streaming_load(kCudaInline, name, vector, inputs_stay_); });
    return {fmt::format("{}((const {}*)&{}[{}])", name, vector, name_of(op.buffer.id()),
                        print(op.indices[0]))};
  }

  /// NVRTC would put each vector together in a branch of its own, unless it is an argument.
  Text print_select(const Select& op) override {
    if (op.if_true.type().lanes == 1 || !is_in_registers(op.if_true) ||
        !is_in_registers(op.if_false))
      return CLikePrinter::print_select(op);
    helper("tw_select", [] {
      return cat("template <class V> ", kCudaInline,
                 "V tw_select(bool first, V a, V b) { return first ? a : b; }");
    });
    const std::string condition = print(op.condition);
    const std::string if_true = print(op.if_true);
    return {fmt::format("tw_select({}, {}, {})", condition, if_true, print(op.if_false))};
  }

  Text print_broadcast(const Expr& e) override {
    ensure(equal(e, constant(e.type(), 0)), "a broadcast of other than zero");
    return {type_name(e.type()) + "{}"};
  }

  /// Grids have one axis, which NVRTC cannot know.
  void print_after(const Stmt& s) override {
    if (splits_.contains(s.id())) line(R"(if (blockIdx.y) asm volatile("");)");
  }

  std::string loop_pragma(const For& loop) const override {
    if (loop.loop_kind == LoopKind::Rolled) return "unroll 1";
    return loop.loop_kind == LoopKind::Unrolled ? "unroll" : "";
  }

  /// The `abs`, `max` or `min` of pairs, which is all the arithmetic on 16-bit floats that is left.
  std::string pair_function(std::string_view op, DType dtype) {
    const std::string form = cat(type_name(dtype), "x2");
    const std::string name = cat("tw_", op, '_', form);
    return helper(name, [&] {
      return fmt::format(
          fmt::runtime(
              op == "abs"
                  ? R"({}u32 {}(u32 x) {{ asm("{}.{} %0, %0;" : "+r"(x)); return x; }})"
                  : R"({}u32 {}(u32 x, u32 y) {{ asm("{}.{} %0, %0, %1;" : "+r"(x) : "r"(y)); return x; }})"),
          kCudaInline, name, op, form);
    });
  }

  std::string math_function(std::string_view name, DType dtype) override {
    if (is_narrow_float(dtype)) return pair_function(name.substr(1), dtype);
    const std::string own = cat("::", name, dtype == DType::F32 ? "f" : "");
    if (!outlines_ || !is_costly(name, dtype)) return own;
    const std::string type = type_name(dtype);
    const std::string shared = fmt::format("tw_{}_{}", name, type);
    const bool binary = name == "pow";
    return helper(shared, [&] {
      // Under fast math it is an instruction or two.
      return fmt::format(R"(#ifdef TW_FAST_MATH
{prefix}
#else
__device__ __noinline__
#endif
{type} {name}({parameters}) {{ return {own}({arguments}); }})",
                         "prefix"_a = kCudaInline, "type"_a = type, "name"_a = shared,
                         "parameters"_a = binary ? fmt::format("{0} x, {0} y", type) : type + " x",
                         "own"_a = own, "arguments"_a = binary ? "x, y" : "x");
    });
  }

  std::string rounding(const Rounded& op) override {
    return is_narrow_float(op.operands.front().dtype()) ? CLikePrinter::rounding(op)
                                                        : cuda_rounding(op);
  }

  std::string own_narrow_fma(DType dtype) override {
    return fmt::format(R"(#if __CUDA_ARCH__ >= 800
  asm("fma.rn.{} %0, %1, %2, %0;" : "+h"(c) : "h"(a), "h"(b));
  return c;
#endif
)",
                       type_name(dtype));
  }

  std::string conversion(Type from, Type to) override {
    const std::string name = fmt::format("tw_{}_to_{}{}", type_name(from.element),
                                         type_name(to.element), to.lanes == 2 ? "x2" : "");
    return helper(name, [&] {
      const DType narrow = from.element == DType::F32 ? to.element : from.element;
      std::string body = narrow == DType::E2M1 || narrow == DType::E8M0
                             ? portable_conversion(from.element, to.element)
                             : fmt::format("  {} y;\n  {}\n  return y;\n", type_name(to),
                                           conversion_statement(from, to));
      if (to.lanes == 1 && (is_float8(narrow) || to == DType::BF16)) {
        body = fmt::format("#if __CUDA_ARCH__ >= {}\n{}#else\n{}#endif\n",
                           to == DType::BF16 ? 800 : 890, body,
                           portable_conversion(from.element, to.element));
      }
      return fmt::format("{}{} {}({} x) {{\n{}}}", kCudaInline, type_name(to), name,
                         type_name(from), body);
    });
  }

  /// Sets `y` from `x`. The 8-bit floats convert in pairs only, and widen by way of float16.
  std::string conversion_statement(Type from, Type to) {
    const std::string source = type_name(from.element);
    const std::string result = type_name(to.element);
    if (from == DType::BF16) return "y = __uint_as_float((u32)x << 16);";
    if (from == DType::F16) return R"(asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));)";
    if (is_float8(from.element) && to == Type(DType::F16, 2))
      return fmt::format(R"(asm("cvt.rn.f16x2.{}x2 %0, %1;" : "=r"(y) : "h"(x));)", source);
    if (is_float8(from.element)) {
      return fmt::format(
          R"(u32 pair; asm("cvt.rn.f16x2.{}x2 %0, %1;" : "=r"(pair) : "h"((u16)x)); y = {}(pair);)",
          source, conversion(DType::F16, DType::F32));
    }
    if (to.lanes == 1 && is_float8(to.element)) {
      return fmt::format(
          R"(u16 pair; asm("cvt.rn.satfinite.{}x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x)); y = pair;)",
          result);
    }
    if (to.lanes == 1)
      return fmt::format(R"(asm("cvt.rn.{}.f32 %0, %1;" : "=h"(y) : "f"(x));)", result);
    ensure(from == Type(DType::F32, 2), "a conversion of ", from, " in lowered code");
    const bool is_byte = is_float8(to.element);
    return fmt::format(R"(asm("cvt.rn{}.{}x2.f32 %0, %2, %1;" : "={}"(y) : "f"(x.x), "f"(x.y));)",
                       is_byte ? ".satfinite" : "", result, is_byte ? 'h' : 'r');
  }

  /// The instructions stop at the limits, but only those between 32-bit types make 0 of NaN.
  std::string truncation(DType from, DType to) override {
    const std::string own = fmt::format("__{}2{}{}_rz", from == DType::F32 ? "float" : "double",
                                        is_signed(to) ? "" : "u", bytes(to) == 4 ? "int" : "ll");
    if (from == DType::F32 && bytes(to) == 4) return own;
    const std::string name = fmt::format("tw_{}_to_{}", type_name(from), type_name(to));
    return helper(name, [&] {
      return fmt::format("{}{} {}({} x) {{ return x == x ? {}(x) : 0; }}", kCudaInline,
                         type_name(to), name, type_name(from), own);
    });
  }

  std::string popcount(DType dtype) override {
    return dtype == DType::U64 ? "(u64)__popcll" : "(u32)__popc";
  }
  std::string output_function() override { return "printf"; }

  void print_failure(const std::string& message, const Expr& link) override {
    if (link) {
      const std::string reason = message.substr(0, kAlarmBytes - 1);
      return line("tw_alarm({}, {}, {});", print(link), string_literal(reason), reason.size());
    }
    line(R"(__assertfail({}, "a Tilewright kernel", 0, "", 1);)", string_literal(message));
  }

  void print_report(const Stmt& report) override {
    const auto found = std::ranges::find(reports_, report.id(), &Stmt::id);
    line("*{} = {};", name_of(&reports_), found - reports_.begin() + 1);
  }

  std::string foreign_source(const std::string& source) override {
    for (const auto& [name, text] : foreign_prerequisites(source))
      helper(name, [text = text] { return text; });
    return source + '\n';
  }

  /// Foreign code has types of its own for narrow floats.
  void print_call(const Call& op) override {
    const auto their = [&](DType dtype) {
      const std::string name = foreign_type(dtype);
      foreign_source(name + ' ' + op.function);
      return name.empty() ? type_name(dtype) : name;
    };
    const auto passed = [&](const Expr& e) {
      if (const auto* at = e.as<Address>())
        return fmt::format("({}*){}", their(at->buffer->dtype), pointer(*at));
      if (!is_narrow_float(e.dtype())) return print(e);
      return fmt::format("({}){}", their(e.dtype()), operand(cast(DType::F32, e), Binding::Prefix));
    };
    const std::string call = fmt::format("{}({})", op.function, join(op.arguments, ", ", passed));
    foreign_source(op.function);
    if (!op.result) return line("{};", call);
    const DType dtype = op.result->dtype;
    line("{}[0] = {};", name_of(op.result.id()),
         is_narrow_float(dtype) ? fmt::format("{}((f32){})", conversion(DType::F32, dtype), call)
                                : call);
  }

  /// Hopper adds a vector in one instruction.
  void print_update(const Update& op) override {
    const Type type = op.value.type();
    if (type.lanes == 1) return CLikePrinter::print_update(op);
    const std::string element = type_name(type.element);
    const std::string name = fmt::format("tw_atomic_add_{}x{}", element, type.lanes);
    helper(name, [&] {
      const bool pairs = type.element != DType::F32;
      const int words = type.lanes * bytes(type.element) / 4;
      std::vector<std::string> places;
      std::vector<std::string> inputs;
      for (int i = 0; i < words; ++i) {
        places.push_back(cat('%', i + 1));
        inputs.push_back(
            fmt::format("\"{}\"((({}*)&value)[{}])", pairs ? 'r' : 'f', pairs ? "u32" : "f32", i));
      }
      const std::string form =
          fmt::format("{}{}.{}{}", pairs ? ".noftz" : "", words > 1 ? cat(".v", words) : "",
                      element, pairs ? "x2" : "");
      return fmt::format(R"({prefix}void {name}({element}* place, {vector} value) {{
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add{form} [%0], {places};" :: "l"(place), {inputs} : "memory");
#else
  for (int i = 0; i < {lanes}; ++i) {add}(place + i, (({element}*)&value)[i]);
#endif
}})",
                         "prefix"_a = kCudaInline, "name"_a = name, "element"_a = element,
                         "vector"_a = type_name(type), "form"_a = form,
                         "places"_a = words > 1 ? cat('{', join(places), '}') : places[0],
                         "inputs"_a = join(inputs), "lanes"_a = type.lanes,
                         "add"_a = atomic_function(op));
    });
    line("{}({}, {});", name, pointer({op.buffer, op.indices}), print(op.value));
  }

  std::string atomic_body(const Update& op) override {
    const DType dtype = op.buffer->dtype;
    const DType raw = unsigned_like(dtype);
    return cuda_atomic(op, {type_name(dtype), type_name(raw), reinterpret(dtype, raw),
                            reinterpret(raw, dtype), [&] { return combination(op); }});
  }

  /// Loads and stores go through a pointer; instructions take a 32-bit address.
  void declare_shared(const Allocate& op) override {
    if (accessed_.contains(op.buffer)) CLikePrinter::declare_shared(op);
    if (!addressed_.contains(op.buffer)) return;
    const Var& start = addressed_.at(op.buffer);
    line("const u32 {} = shared_address + {};", declare(start.id(), start.name()), op.offset);
  }

  Text print_address(const Address& op) override {
    if (!op.buffer.in(Scope::Shared)) return CLikePrinter::print_address(op);
    const Expr offset = cast(DType::I32, op.indices[0]) * bytes(op.buffer->dtype);
    const std::string& start = name_of(addressed_.at(op.buffer).id());
    return is_int(offset, 0)
               ? Text{start}
               : Text{cat(start, " + ", operand(offset, Binding::Product)), Binding::Sum};
  }

  std::string argument(const Expr& e) override {
    return e.dtype() == DType::U32 ? print(e) : CLikePrinter::argument(e);
  }

  void print_instruction(const Instruction& op) override {
    const AsmTemplate form = assembly(op.opcode, op.modifiers);
    ensure(form.operands.size() == op.operands.size(), op.opcode,
           " has the wrong number of operands");
    // The block's own memory can be named since CUDA 12.8, which sm_100 needs in any case.
    if (op.opcode == Opcode::TmaLoad) {
      helper("TW_OWN_SHARED", [] {
        return "#if __CUDA_ARCH__ >= 1000\n#define TW_OWN_SHARED \".shared::cta\"\n#else\n"
               "#define TW_OWN_SHARED \".shared::cluster\"\n#endif";
      });
    }
    const std::string name = helper(form.name, [&] {
      return wrapper(form,
                     op.opcode == Opcode::PinRegisters ? use_of_pinned(op.modifiers.count) : "");
    });
    line("ptx::{}({});", name, join(op.operands, ", ", [&](const Expr& e) {
           return (e.dtype() == DType::TensorMap ? "&" : "") + argument(e);
         }));
  }

  std::set<const void*> splits_;
  std::vector<Stmt> reports_;
  bool outlines_ = false;
  bool inputs_stay_ = false;
  std::set<Buffer> streamed_;
  std::set<Buffer> accessed_, written_;
  std::map<Buffer, Var> addressed_;
};

}  // namespace

std::string emit_cuda(const Function& lowered, std::vector<SourceLoc>* origins) {
  CudaPrinter printer;
  std::string source = static_cast<CLikePrinter&>(printer).print(lowered);
  if (origins) *origins = printer.origins();
  return source;
}

}  // namespace tw
