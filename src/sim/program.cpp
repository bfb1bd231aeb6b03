#include "sim/program.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

bool overlap(const Array& a, const Array& b) {
  const int64_t distance = std::bit_cast<int64_t>(a.data) - std::bit_cast<int64_t>(b.data);
  return distance < b.bytes && -distance < a.bytes;
}

/// Sums and products of int32, whose low bits do not depend on the width in which they are taken.
bool can_overflow(const Expr& e) {
  const auto* op = e.as<Binary>();
  return op != nullptr && e.dtype() == DType::I32 &&
         (op->op == BinaryOp::Add || op->op == BinaryOp::Sub || op->op == BinaryOp::Mul);
}

class Translator {
 public:
  Translator(const Launch& launch, int64_t blocks, const std::vector<Argument>& arguments,
             const Config& config)
      : launch_(launch), config_(config) {
    ensure(arguments.size() == launch.parameters.size(), launch.name, " has ",
           launch.parameters.size(), " parameters, but got ", arguments.size(), " arguments");
    for (size_t i = 0; i < arguments.size(); ++i) bind(launch.parameters[i], arguments[i]);
    bind(launch.block_count, Scalar{static_cast<uint64_t>(blocks)});
    declare(launch.block);
    declare(launch.thread);
  }

  Program run(UndefinedTracker& tracker) && {
    scoped(launch_.body);
    emit({Step::Kind::Exit, launch_.body});
    // A store through a bare pointer could have defined anything.
    if (std::ranges::any_of(written_, [](const Array* a) { return a->buffer->is_all_memory; })) {
      tracker.remove_all();
    }
    for (auto& [buffer, array] : program_.arrays) {
      if (!buffer.in(Scope::Global)) continue;
      // Half of a byte is written by reading the other half.
      if (buffer->dtype == DType::E2M1x2) tracker.remove(array.data);
      for (const Array* written : written_) array.watched |= overlap(array, *written);
    }
    for (auto& [buffer, array] : program_.arrays) array.fresh = tracker.find(array.data);
    return std::move(program_);
  }

 private:
  /// The jumps out of a loop's body, whose targets are not known yet.
  struct Loop {
    std::vector<int> breaks, continues;
  };

  void bind(const Parameter& parameter, const Argument& argument) {
    if (const auto* memory = std::get_if<Memory>(&argument)) {
      add_global(std::get<Buffer>(parameter), *memory);
    } else if (const auto* map = std::get_if<TensorMap>(&argument)) {
      maps_[std::get<Var>(parameter)] = {.array = add_global(map->tensor, map->memory), .map = map};
    } else {
      const Var& var = std::get<Var>(parameter);
      uint64_t bits = std::get<Scalar>(argument).bits;
      reinterpretation(var.dtype())(&bits, {&bits}, {}, 1);
      values_[var] = add({.kind = Node::Kind::Constant, .bits = bits});
      if (is_integer(var.dtype())) {
        program_.definitions[var] = constant(var.type(), static_cast<int64_t>(bits));
      }
    }
  }

  const Array* add_global(const Buffer& buffer, const Memory& memory) {
    return &(
        program_.arrays[buffer] = {buffer, bytes(buffer->dtype), memory.bytes, 0, memory.data});
  }

  Array* array(const Buffer& buffer) {
    const auto found = program_.arrays.find(buffer);
    ensure(found != program_.arrays.end(), "the buffer ", buffer->name, " is not in scope");
    return &found->second;
  }

  int declare(const Var& var) {
    const auto slot = static_cast<int>(in_scope_.size());
    in_scope_.push_back(var);
    values_[var] = add({.kind = Node::Kind::Variable, .slot = slot});
    program_.variables = std::max(program_.variables, slot + 1);
    return slot;
  }

  const Node* add(const Node& node) { return &program_.nodes.emplace_back(node); }

  /// Adds a node that needs room for its result.
  const Node* compute(const Expr& e, Node node) {
    node.width = e.type().lanes;
    node.slot = scratch_;
    scratch_ += node.width * kRow;
    program_.scratch = std::max(program_.scratch, scratch_);
    return add(node);
  }

  const Node* apply(const Expr& e, Operation operation, const Expr& value) {
    return compute(e, {.kind = Node::Kind::Apply, .a = node(value), .operation = operation});
  }

  const Node* choose(const Expr& e, const Expr& condition, const Expr& a, const Expr& b) {
    return compute(e,
                   {.kind = Node::Kind::Select, .a = node(a), .b = node(b), .c = node(condition)});
  }

  /// The simplifier reorders sums, so only the whole of one can be blamed for overflowing.
  const Node* exactly(const Expr& e) {
    if (!can_overflow(e)) return node(e);
    const Binary& op = *e.as<Binary>();
    return compute(e, {.kind = Node::Kind::Apply,
                       .a = exactly(op.a),
                       .b = exactly(op.b),
                       .operation = operation(op.op, DType::I64)});
  }

  const Node* binary_node(const Expr& e, const Binary& op) {
    if (config_.sanitizes && can_overflow(e)) {
      return compute(e, {.kind = Node::Kind::Narrow, .a = exactly(e)});
    }
    if (op.a.type() == DType::Bool) {
      if (op.op == BinaryOp::And) return choose(e, op.a, op.b, boolean(false));
      if (op.op == BinaryOp::Or) return choose(e, op.a, boolean(true), op.b);
    }
    const bool divides = !is_float(e.dtype()) && is_division(op.op);
    return compute(e, {.kind = divides ? Node::Kind::Divide : Node::Kind::Apply,
                       .a = node(op.a),
                       .b = node(op.b),
                       .operation = operation(op.op, op.a.dtype())});
  }

  const Node* rounded_node(const Expr& e, const Rounded& op) {
    if (op.rounding == Rounding::Roughly) return node(unrounded(op));
    std::array<const Node*, 3> operands{};
    for (size_t i = 0; i < operands.size(); ++i)
      operands[i] = i < op.operands.size() ? node(op.operands[i]) : operands[0];
    return compute(e, {.kind = Node::Kind::Round,
                       .a = operands[0],
                       .b = operands[1],
                       .c = operands[2],
                       .rounded = &op});
  }

  const Node* address_node(const Expr& e, const Address& op) {
    ensure(!op.buffer.in(Scope::Local), "the address of ", op.buffer->name, " is used as a number");
    const Array& in = *array(op.buffer);
    const int64_t base =
        op.buffer.in(Scope::Shared) ? kSharedBase + in.offset : std::bit_cast<int64_t>(in.data);
    return node(cast(e.dtype(), op.indices.at(0)) * in.element_bytes + base);
  }

  const Node* node(const Expr& e) {
    switch (e.kind()) {
      case ExprKind::IntImm:
        return add({.kind = Node::Kind::Constant, .bits = static_cast<uint64_t>(*as_int(e))});
      case ExprKind::FloatImm:
        return add(
            {.kind = Node::Kind::Constant, .bits = float_bits(e.dtype(), e.as<FloatImm>()->value)});
      case ExprKind::Variable: {
        const auto found = values_.find(Var::from(e));
        ensure(found != values_.end(), "the variable ", e, " is not in scope");
        return found->second;
      }
      case ExprKind::Cast: {
        const Expr& value = e.as<Cast>()->value;
        return apply(e, conversion(value.dtype(), e.dtype()), value);
      }
      case ExprKind::Bitcast: return apply(e, reinterpretation(e.dtype()), e.as<Bitcast>()->value);
      case ExprKind::Unary:
        return apply(e, operation(e.as<Unary>()->op, e.dtype()), e.as<Unary>()->value);
      case ExprKind::Binary: return binary_node(e, *e.as<Binary>());
      case ExprKind::Rounded: return rounded_node(e, *e.as<Rounded>());
      case ExprKind::Select: {
        const Select& op = *e.as<Select>();
        return choose(e, op.condition, op.if_true, op.if_false);
      }
      case ExprKind::Broadcast: return node(e.as<Broadcast>()->value);
      case ExprKind::Load: {
        const Operand from = element(e.as<Load>()->buffer, e.as<Load>()->indices);
        return compute(e,
                       {.kind = Node::Kind::Load,
                        .a = from.value,
                        .operation = e.dtype() == DType::Bool ? conversion(DType::U8, DType::Bool)
                                     : is_signed(e.dtype())   ? reinterpretation(e.dtype())
                                                              : nullptr,
                        .array = from.array});
      }
      case ExprKind::Address: return address_node(e, *e.as<Address>());
    }
    throw InternalError("an expression of unknown kind");
  }

  Operand element(const Buffer& buffer, const std::vector<Expr>& indices) {
    ensure(indices.size() == 1, "an access to ", buffer->name, " is not flat");
    return {node(indices[0]), array(buffer)};
  }

  /// Adds the shared buffers from whose addresses `e` is computed.
  void find_tiles(const Expr& e, std::set<Buffer>& tiles) const {
    for_each_expr(e, [&](const Expr& part) {
      if (const auto* op = part.as<Address>(); op && op->buffer.in(Scope::Shared)) {
        tiles.insert(op->buffer);
      } else if (part.as<Variable>()) {
        const auto found = tiles_in_.find(Var::from(part));
        if (found != tiles_in_.end()) tiles.insert(found->second.begin(), found->second.end());
      }
    });
  }

  Operand operand(const Expr& e) {
    if (e.dtype() == DType::TensorMap) return maps_.at(Var::from(e));
    const auto* op = e.as<Address>();
    if (op && !op->buffer.in(Scope::Shared)) return element(op->buffer, op->indices);
    std::set<Buffer> tiles;
    find_tiles(e, tiles);
    return {.value = node(e), .tile = tiles.size() == 1 ? array(*tiles.begin()) : nullptr};
  }

  int here() const { return static_cast<int>(program_.steps.size()); }

  int emit(Step step) {
    program_.steps.push_back(std::move(step));
    scratch_ = 0;
    return here() - 1;
  }

  void land_here(const std::vector<int>& jumps) {
    for (const int jump : jumps) program_.steps[jump].target = here();
  }

  int define(const Stmt& s, const Var& var, const Expr& value) {
    ensure(value.type().lanes == 1, "the variable ", var, " is a vector");
    const Operand computed{node(value)};
    const int slot = declare(var);
    emit({Step::Kind::Assign, s, {computed}, slot});
    return slot;
  }

  template <class F>
  void in_new_scope(F body) {
    const size_t outer = in_scope_.size();
    body();
    for (; in_scope_.size() > outer; in_scope_.pop_back()) values_.erase(in_scope_.back());
  }

  void scoped(const Stmt& body) {
    in_new_scope([&] {
      for (const Stmt& s : statements(body)) translate(s);
    });
  }

  template <class F>
  void loop(const Stmt& s, const Expr& condition, const Stmt& body, F advance) {
    const int head = emit({Step::Kind::Branch, s, {{node(condition)}}});
    loops_.push_back({{head}, {}});
    scoped(body);
    land_here(loops_.back().continues);
    advance();
    emit({Step::Kind::Goto, s, {}, head});
    land_here(loops_.back().breaks);
    loops_.pop_back();
  }

  void count(const Stmt& s, const For& op) {
    const Var extent("extent", op.var.type());
    define(s, extent, op.extent);
    const int slot = define(s, op.var, constant(op.var.type(), 0));
    loop(s, lt(op.var, extent), op.body, [&] {
      emit({Step::Kind::Assign, s, {{node(op.var + 1)}}, slot});
    });
  }

  void branch(const Stmt& s, const If& op) {
    int skip = emit({Step::Kind::Branch, s, {{node(op.condition)}}});
    scoped(op.then_body);
    if (op.else_body) {
      land_here({std::exchange(skip, emit({Step::Kind::Goto, s}))});
      scoped(op.else_body);
    }
    land_here({skip});
  }

  void allocate(const Stmt& s, const Allocate& op) {
    const Buffer& buffer = op.buffer;
    const int64_t size = buffer.storage_bytes();
    if (buffer.in(Scope::Shared)) {
      ensure(op.offset >= 0 && op.offset + size <= launch_.shared_bytes, buffer->name,
             " is not placed within the block's shared memory");
      program_.arrays[buffer] = {buffer, bytes(buffer->dtype), size, op.offset};
      array(buffer)->tag = 1 + tiles_++ % (MemoryMarks::kAnyTile - 1);
      return;
    }
    ensure(buffer.in(Scope::Local), "a thread allocates the ", buffer->scope, " ", buffer->name);
    if (!program_.arrays.contains(buffer)) {
      program_.arrays[buffer] = {buffer, bytes(buffer->dtype), size, program_.local_bytes};
      program_.local_bytes += round_up(size, 16);
    }
    emit({Step::Kind::Allocate, s, {{.array = array(buffer)}}});
  }

  void store(const Stmt& s, const Store& op) {
    if (op.buffer.in(Scope::Global)) written_.insert(array(op.buffer));
    emit({.kind = Step::Kind::Store,
          .source = s,
          .operands = {element(op.buffer, op.indices), {node(op.value)}},
          .width = op.value.type().lanes});
  }

  void update(const Stmt& s, const Update& op) {
    if (op.buffer.in(Scope::Global)) written_.insert(array(op.buffer));
    Step step{Step::Kind::Update, s, {element(op.buffer, op.indices), {node(op.value)}}};
    step.width = op.value.type().lanes;
    if (op.previous) step.operands.push_back(element(op.previous, {i32(0)}));
    if (op.expected) step.operands.push_back({node(op.expected)});
    program_.has_block_atomics |= op.reach == Reach::Block;
    emit(std::move(step));
  }

  void instruction(const Stmt& s, const Instruction& op) {
    if (instructions_++ == config_.omitted_instruction) return;
    Step step{Step::Kind::Instruction, s};
    program_.has_fences |= config_.sanitizes && op.opcode == Opcode::FenceMemory;
    for (const Expr& e : op.operands) {
      const Operand& added = step.operands.emplace_back(operand(e));
      if (added.array == nullptr) continue;
      if (op.opcode == Opcode::TmaStore || op.opcode == Opcode::TmaAdd)
        written_.insert(added.array);
      if (op.opcode == Opcode::Wgmma || op.opcode == Opcode::WgmmaRegisters) {
        array(added.array->buffer)->watched = true;
      }
    }
    emit(std::move(step));
  }

  void translate(const Stmt& s) {
    switch (s.kind()) {
      case StmtKind::Let:
        program_.definitions[s.as<Let>()->var] = s.as<Let>()->value;
        find_tiles(s.as<Let>()->value, tiles_in_[s.as<Let>()->var]);
        define(s, s.as<Let>()->var, s.as<Let>()->value);
        return;
      case StmtKind::Allocate: return allocate(s, *s.as<Allocate>());
      case StmtKind::Store: return store(s, *s.as<Store>());
      case StmtKind::Update: return update(s, *s.as<Update>());
      case StmtKind::If: return branch(s, *s.as<If>());
      case StmtKind::For: return in_new_scope([&] { count(s, *s.as<For>()); });
      case StmtKind::While: return loop(s, s.as<While>()->condition, s.as<While>()->body, [] {});
      case StmtKind::Jump: {
        ensure(!loops_.empty(), "a jump outside a loop");
        auto& jumps = s.as<Jump>()->leaves_loop ? loops_.back().breaks : loops_.back().continues;
        return jumps.push_back(emit({Step::Kind::Goto, s}));
      }
      case StmtKind::Instruction: return instruction(s, *s.as<Instruction>());
      case StmtKind::Print: {
        Step step{Step::Kind::Print, s};
        for (const Expr& value : s.as<Print>()->values) step.operands.push_back({node(value)});
        emit(std::move(step));
        return;
      }

      default: throw InternalError("this is not thread-level code:\n", s);
    }
  }

  const Launch& launch_;
  const Config& config_;
  Program program_;
  std::map<Var, const Node*> values_;
  std::map<Var, Operand> maps_;
  std::map<Var, std::set<Buffer>> tiles_in_;
  std::vector<Var> in_scope_;  ///< By slot.
  std::vector<Loop> loops_;
  std::set<const Array*> written_;
  int64_t scratch_ = 0;
  int tiles_ = 0;
  int instructions_ = 0;
};

}  // namespace

Program translate(const Launch& launch, int64_t blocks, const std::vector<Argument>& arguments,
                  const Config& config, UndefinedTracker& tracker) {
  return Translator(launch, blocks, arguments, config).run(tracker);
}

}  // namespace tw::sim
