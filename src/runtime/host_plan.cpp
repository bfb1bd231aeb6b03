/// From the statements of the host level to the tables that the core runs.

#include "ir/counters.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "runtime/host_program.h"

namespace tw {
namespace {

/// TMA only moves bits, so a type that it lacks goes as an unsigned one of its width.
int map_type(DType type) {
  switch (type) {
    case DType::I32: return 3;
    case DType::I64: return 5;
    case DType::F16: return 6;
    case DType::F32: return 7;
    case DType::F64: return 8;
    case DType::BF16: return 9;
    default: return bytes(type) == 8 ? 4 : bytes(type) / 2;
  }
}

int map_swizzle(int bytes) { return bytes == 128 ? 3 : bytes / 32; }

bool polls_memory(const Launch& launch) {
  const auto reads_atomically = [](const Stmt& s) {
    const auto* op = s.as<Update>();
    return op && op->previous && op->buffer.in(Scope::Global);
  };
  return any_stmt(launch.body,
                  [&](const Stmt& s) { return s.as<While>() && any_stmt(s, reads_atomically); });
}

tw_step_kind kind_of(const Allocate& op) {
  const Buffer& buffer = op.buffer;
  if (buffer->role == TeamRole::Routes) return TW_ROUTES;
  if (buffer->role == TeamRole::State) return TW_TEAM_STATE;
  if (op.over) return TW_VIEW;
  if (buffer->is_all_memory) return TW_ALL_MEMORY;
  if (buffer->is_counter) return TW_COUNTER;
  return buffer->role == TeamRole::Staging ? TW_STAGING : TW_SCRATCH;
}

}  // namespace

class HostProgram::Planner {
 public:
  Planner(HostProgram& program, FrameLayout& layout)
      : tables_(program.tables_), pool_(tables_.pool), sites_(program.sites_), layout_(layout) {}

  tw_range add_block(const Stmt& body) {
    std::vector<tw_step> steps;
    for (const Stmt& s : statements(body)) steps.push_back(step_for(s));
    return append(tables_.steps, steps);
  }

 private:
  tw_step start(tw_step_kind kind, tw_word word, const std::vector<Expr>& values) {
    tw_step step{};
    step.kind = kind;
    step.word = word;
    step.values = pool_.add_formulas(values, layout_);
    return step;
  }

  tw_step step_for(const Stmt& s) {
    if (const auto* op = s.as<Let>()) return start(TW_LET, layout_.add(op->var), {op->value});
    if (const auto* op = s.as<Allocate>()) return step_for(*op, s.loc());
    if (const auto* op = s.as<MakeTensorMap>()) return step_for(*op);
    if (const auto* op = s.as<If>()) {
      tw_step step = start(TW_IF, 0, {op->condition});
      step.body = add_block(op->then_body);
      step.otherwise = add_block(op->else_body);
      return step;
    }
    if (const auto* op = s.as<For>()) {
      tw_step step = start(TW_FOR, layout_.add(op->var), {op->extent});
      step.body = add_block(op->body);
      return step;
    }
    ensure(s.as<Launch>() != nullptr, "the host level cannot run ", s);
    return step_for(*s.as<Launch>(), s.loc());
  }

  tw_step step_for(const Allocate& op, const SourceLoc& loc) {
    const Buffer& buffer = op.buffer;
    const tw_step_kind kind = kind_of(op);
    tw_step step = start(kind, layout_.add(buffer), op.over ? std::vector<Expr>() : buffer->shape);
    if (op.over) step.operands = pool_.add_list({layout_[op.over]});
    step.bytes = bytes(buffer->dtype) * (kind == TW_TEAM_STATE ? kTeamStateWords : 1);
    step.line = pool_.add_text(text(loc));
    step.name = pool_.add_text((kind == TW_ROUTES ? op.over : buffer)->name);
    step.type = pool_.add_text(text(buffer->dtype));
    return step;
  }

  tw_step step_for(const MakeTensorMap& op) {
    const size_t rank = op.extents.size();
    ensure(rank <= TW_MOST_MAP_AXES, "a tensor map has too many axes");
    ensure(op.byte_strides.size() + 1 == rank && op.box.size() == rank, "the strides or box of ",
           op.map, " are amiss");
    maps_[op.map] = &op;
    std::vector<Expr> values = op.extents;
    values.insert(values.end(), op.byte_strides.begin(), op.byte_strides.end());
    tw_step step = start(TW_TENSOR_MAP, layout_.add(op.map, TensorMapWords::count(rank)), values);
    step.operands = pool_.add_list({layout_[op.tensor]});
    return step;
  }

  tw_step step_for(const Launch& launch, const SourceLoc& loc) {
    LaunchSite site{&launch, {}};
    std::vector<tw_word> words;
    for (const Parameter& parameter : launch.parameters) {
      words.push_back(std::visit([&](const auto& p) { return layout_[p]; }, parameter));
      const auto* var = std::get_if<Var>(&parameter);
      site.maps.push_back(var && var->dtype() == DType::TensorMap ? maps_.at(*var) : nullptr);
    }
    tw_step step = start(TW_LAUNCH, 0, {launch.grid});
    step.operands = pool_.add_list(words);
    step.kernel = std::ssize(sites_);
    step.line = pool_.add_text(text(loc));
    tables_.kernels.push_back(kernel_for(site));
    sites_.push_back(std::move(site));
    return step;
  }

  tw_kernel kernel_for(const LaunchSite& site) {
    const Launch& launch = *site.launch;
    std::vector<tw_map> maps;
    for (int i = 0; i < std::ssize(site.maps); ++i) {
      if (const MakeTensorMap* map = site.maps[i]) {
        std::vector<int64_t> walks;
        for (const auto& [lower, upper, stride] : map->walks)
          walks.insert(walks.end(), {lower, upper, stride});
        maps.push_back({i, map_type(map->tensor->dtype), map_swizzle(map->swizzle_bytes),
                        pool_.add_list({map->box.begin(), map->box.end()}), pool_.add_list(walks)});
      }
    }
    std::vector<tw_text> failures;
    for (const Stmt& s : reports_in(launch.body)) failures.push_back(pool_.add_text(message_of(s)));
    return {.name = pool_.add_text(launch.name),
            .threads = launch.threads,
            .shared_bytes = launch.shared_bytes,
            .cluster = launch.cluster,
            .is_persistent = launch.persistent,
            .is_cooperative = launch.cooperative,
            .communicates = launch.communicates,
            .uses_library = launch.uses_library,
            .is_dependent_launch = contains(launch.body, Opcode::AwaitEarlierKernels),
            .polls = polls_memory(launch),
            .parameter_count = std::ssize(launch.parameters),
            .counter = counter_of(launch).value_or(-1),
            .tiles_per_spare_block = kPartsWithoutCounter,
            .maps = append(tables_.maps, maps),
            .failures = pool_.add_list(failures)};
  }

  Tables& tables_;
  Pool& pool_;
  std::vector<LaunchSite>& sites_;
  FrameLayout& layout_;
  std::map<Var, const MakeTensorMap*> maps_;
};

HostProgram::HostProgram(Stmt body, FrameLayout layout) : body_(std::move(body)) {
  const int given_words = layout.size();
  const tw_range steps = Planner(*this, layout).add_block(body_);
  plan_ = {.pool = tables_.pool.view(),
           .steps = tables_.steps.data(),
           .kernels = tables_.kernels.data(),
           .maps = tables_.maps.data(),
           .kernel_count = std::ssize(tables_.kernels),
           .body = steps,
           .given_words = given_words,
           .words = layout.size()};
}

}  // namespace tw
