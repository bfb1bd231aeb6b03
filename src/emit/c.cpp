#include <algorithm>

#include "emit/c_like.h"
#include "emit/c_math.h"
#include "emit/c_products.h"
#include "emit/c_vectors.h"
#include "emit/communication.h"
#include "emit/conversions.h"
#include "emit/emit.h"
#include "emit/gathers.h"
#include "emit/identifiers.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/cpu/intrinsics.h"

namespace tw {
namespace {

constexpr std::string_view kInline = "static inline __attribute__((always_inline)) ";

/// A block that polls memory gives up once another has failed, since that may be the one it awaits.
Stmt with_mortal_waits(const Stmt& body, const Buffer& failure) {
  const auto reads_atomically = [](const Stmt& s) {
    const auto* op = s.as<Update>();
    return op && op->previous && op->buffer.in(Scope::Global);
  };
  return rewrite<While>(body, [&](const While& loop, const Stmt& s) {
    if (!any_stmt(s, reads_atomically)) return s;
    const Stmt give_up(s.loc(), Print{.texts = {"another block has failed"}, .fails = true});
    const Stmt test(s.loc(), If{ne(load(failure, {i32(0)}), 0), give_up});
    return Stmt(s.loc(), While{loop.condition, block({test, loop.body})});
  });
}

class CPrinter final : public CLikePrinter {
  using CLikePrinter::print;

  std::string preamble() const override { return "typedef _Bool bool;\nenum { false, true };\n"; }
  std::string_view helper_prefix() const override { return kInline; }
  std::string local_array(const std::string& declarator) const override { return declarator; }

  void print_launch(const Launch& launch) override {
    if (launch.communicates) helper("tw_await", c_communication);
    const Buffer failure("failure", DType::I64, Scope::Global, std::vector<int64_t>{1});
    const std::string block = declare(launch.block.id(), launch.block.name());
    const std::string head = fmt::format(
        "const char* {}(void* const* arguments, i32 {}, char* shared, const volatile i64* {})",
        launch.name, block, declare(failure.id(), "failure"));
    braces(head, [&] {
      for (size_t i = 0; i < launch.parameters.size(); ++i) {
        const auto* var = std::get_if<Var>(&launch.parameters[i]);
        const auto* buffer = std::get_if<Buffer>(&launch.parameters[i]);
        const std::string type = var ? type_name(var->type()) : type_name((*buffer)->dtype) + '*';
        const std::string name =
            var ? declare(var->id(), var->name()) : declare(buffer->id(), (*buffer)->name);
        line("{0} const {1} = *({0} const*)arguments[{2}];", type, name, i);
      }
      const Var zero("zero");
      const Stmt body = hide_truth_values(with_mortal_waits(launch.body, failure), zero);
      if (uses(body, zero))
        line(R"(i32 {0} = 0; __asm__("" : "+r"({0}));)", declare(zero.id(), zero.name()));
      print(body);
      line("return 0;");
    });
  }

  std::string vector_type(Type type) override {
    const std::string element = type_name(type.element);
    const std::string name = cat(element, 'x', type.lanes);
    return helper(name, [&] {
      return fmt::format("typedef {} {} __attribute__((vector_size({}), aligned({})));", element,
                         name, type.lanes * bytes(type.element), bytes(type.element));
    });
  }

  /// Subtracting zero, unlike adding it, keeps the sign of a zero.
  Text print_broadcast(const Expr& e) override {
    return {fmt::format("{} - ({}){{0}}", operand(e.as<Broadcast>()->value, Binding::Sum),
                        type_name(e.type())),
            Binding::Sum};
  }

  std::string loop_pragma(const For& loop) const override {
    if (loop.loop_kind == LoopKind::Vectorized) return "omp simd";
    const int64_t extent = as_int(loop.extent).value_or(0);
    return loop.loop_kind == LoopKind::Unrolled && extent > 1 && extent <= kLongestUnrolledInC
               ? cat("GCC unroll ", extent)
               : "";
  }

  std::string math_function(std::string_view name, DType dtype) override {
    const std::string type = type_name(dtype);
    const std::string own = fmt::format("tw_{}_{}", name, type);
    if (const VectorMath* function = dtype == DType::F32 ? VectorMath::named(name) : nullptr) {
      for (const std::string_view needed : function->needs) math_function(needed, dtype);
      return helper(own, [&] { return cat(kInline, function->definition); });
    }
    if (name == "rsqrt" || name == "exp10") {
      return helper(own, [&] {
        return fmt::format("{0}{1} {2}({1} x) {{ return {3}; }}", kInline, type, own,
                           name == "rsqrt" ? cat("1 / ", math_function("sqrt", dtype), "(x)")
                                           : math_function("pow", dtype) + "(10, x)");
      });
    }
    if (name == "fmin" || name == "fmax") {  // The library's are calls, which stop vectorising.
      return helper(own, [&] {
        return fmt::format("{0}{1} {2}({1} a, {1} b) {{ return (a {3} b) | (b != b) ? a : b; }}",
                           kInline, type, own, name == "fmin" ? '<' : '>');
      });
    }
    return cat("__builtin_", name, dtype == DType::F32 ? "f" : "");
  }

  std::string popcount(DType dtype) override {
    return dtype == DType::U64 ? "(u64)__builtin_popcountll" : "(u32)__builtin_popcount";
  }

  std::string output_function() override {
    return helper("tw_print", [] {
      return "int dprintf(int, const char*, ...);\n#define tw_print(...) dprintf(1, __VA_ARGS__)";
    });
  }

  void print_failure(const std::string& message, const Expr& /*link*/) override {
    line("return {};", string_literal(message));
  }

  void print_instruction(const Instruction& op) override {
    if (op.opcode == Opcode::Prefetch)
      return print_call({std::string(intrinsic::kPrefetch), {op.operands[0], i32(1)}});
    if (op.opcode != Opcode::FenceMemory) return CLikePrinter::print_instruction(op);
    line("__atomic_thread_fence(__ATOMIC_{});", op.modifiers.count == 1 ? "SEQ_CST" : "ACQ_REL");
  }

  std::string atomic_body(const Update& op) override {
    const DType dtype = op.buffer->dtype;
    if (op.kind == UpdateKind::Read)
      return "  __atomic_load(place, &value, __ATOMIC_RELAXED);\n  return value;\n";
    if (op.kind == UpdateKind::Swap) {
      return "  __atomic_compare_exchange(place, &expected, &value, 0, __ATOMIC_RELAXED, "
             "__ATOMIC_RELAXED);\n  return expected;\n";
    }
    if (op.kind == UpdateKind::Combine && op.op == BinaryOp::Add && is_integer(dtype))
      return "  return __atomic_fetch_add(place, value, __ATOMIC_RELAXED);\n";
    return fmt::format(R"(  {} old, next;
  __atomic_load(place, &old, __ATOMIC_RELAXED);
  do next = {};
  while (!__atomic_compare_exchange(place, &old, &next, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
)",
                       type_name(dtype), combination(op));
  }

  std::string conversion(Type from, Type to) override {
    const std::string name = fmt::format("tw_{}_to_{}", type_name(from), type_name(to));
    if (from.lanes > 1) {
      ensure(bytes(from.element) == 2, "a conversion of ", from, " in lowered code");
      type_name({DType::U32, from.lanes});
      return vector_function(type_name(to), name, type_name(from) + " x", to,
                             vector_widening(from, conversion(from.element, to.element)));
    }
    return helper(name, [&] {
      return fmt::format("{}{} {}({} x) {{\n{}}}", kInline, type_name(to), name, type_name(from),
                         portable_conversion(from.element, to.element));
    });
  }

  void print_call(const Call& op) override {
    const std::string function = intrinsic_function(op);
    line("{}{}({});", op.result ? name_of(op.result.id()) + "[0] = " : "", function,
         join(op.arguments, ", ", [&](const Expr& e) { return argument(e); }));
  }

  std::string intrinsic_function(const Call& op) {
    if (op.function == intrinsic::kPrefetch) {
      return helper("tw_prefetch", [] {
        return cat(kInline, R"(void tw_prefetch(const void* first, i32 lines) {
  for (i32 i = 0; i < lines; ++i) __builtin_prefetch((const char*)first + 64 * i, 0, 2);
})");
      });
    }
    const auto name = [&](Type vector) {
      return fmt::format("tw_{}_{}", op.function, type_name(vector));
    };
    if (op.function == intrinsic::kLeastExponent)
      return helper("tw_least_exponent", [] { return kLeastExponent; });
    if (std::ranges::count(intrinsic::kOfTiles, op.function) != 0) {
      helper("tw_flush", [] { return kFlushingFma; });
      helper("tw_tiles", [] { return kTileInstructions; });
      return "tw_" + op.function;
    }
    if (op.function == intrinsic::kDotLanes) {
      const Type vector = op.arguments[1].type();
      const int lanes = vector.lanes / 4;
      return vector_function("void", name(vector),
                             fmt::format("i32* sums, {0} x, {0} y", type_name(vector)),
                             {DType::I32, lanes}, dot_of_lanes(lanes));
    }
    if (op.function == intrinsic::kDot) {
      const auto pointee = [&](int i) { return op.arguments[i].as<Address>()->buffer->dtype; };
      const Type words = op.arguments[2].type();
      helper("tw_flush", [] { return kFlushingFma; });
      return vector_function(
          "void", name({pointee(1), words.lanes}),
          fmt::format("{}* sums, const {}* word, {} words", type_name(pointee(0)),
                      type_name(pointee(1)), type_name(words)),
          {pointee(0), words.lanes}, dot_of_words(pointee(1), words.lanes));
    }
    helper("tw_shuffle", [] { return kShuffleMacro; });
    if (op.function == intrinsic::kTranspose) {
      const Type row(DType::U32, static_cast<int>(*as_int(op.arguments[0])));
      return vector_function("void", name(row),
                             "i32 size, void* to, i64 to_pitch, const void* from, i64 from_pitch",
                             row, transposition(row.lanes));
    }
    ensure(op.function == intrinsic::kAcrossLanes, "a CPU cannot call ", op.function);
    const Type vector = op.arguments[0].type();
    const auto how = static_cast<BinaryOp>(*as_int(op.arguments[1]));
    const std::string mask = type_name({unsigned_like(vector.element), vector.lanes});
    return vector_function(type_name(vector.element), cat(name(vector), '_', op.arguments[1]),
                           type_name(vector) + " x, i32 op", vector,
                           lanes_combined(how, vector.lanes, mask));
  }

  std::string vector_function(const std::string& result, const std::string& name,
                              const std::string& parameters, Type vector, const std::string& body) {
    return helper(name, [&] {
      return fmt::format("{}{} {}({}) {{\n  typedef {} V;\n{}}}", kInline, result, name, parameters,
                         type_name(vector), body);
    });
  }
};

}  // namespace

std::string emit_c(const Function& lowered) {
  CPrinter printer;
  return static_cast<CLikePrinter&>(printer).print(lowered);
}

}  // namespace tw
