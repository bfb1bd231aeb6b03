#include "check/sites.h"

#include <algorithm>
#include <set>
#include <utility>

#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// It stands for the whole GEMM, to tell what that is made from.
Expr one_term_of(const Gemm& gemm) {
  const auto corner = [](const Region& r) { return cast(DType::F32, load(r.buffer, r.origin)); };
  return corner(gemm.a) * corner(gemm.b);
}

class Collector final : public Visitor {
 public:
  explicit Collector(const Kernel& kernel) {
    here_.thread = kernel.thread;
    here_.threads = {0, kernel.threads};
    for (size_t i = 0; i < kernel.blocks.size(); ++i)
      here_.loops.push_back({kernel.blocks[i], kernel.grid[i]});
    here_.loops.push_back({kernel.thread, i32(kernel.threads)});
  }

  std::vector<Site> sites;

  using Visitor::visit;
  void visit(const Expr& e) override {
    const auto* op = e.as<Binary>();
    if (const auto* choice = e.as<Select>())
      return either_of(choice->condition, choice->if_true, choice->if_false);
    if (op && e.dtype() == DType::Bool && op->op == BinaryOp::And)
      return either_of(op->a, op->b, boolean(false));
    if (op && e.dtype() == DType::Bool && op->op == BinaryOp::Or)
      return either_of(op->a, boolean(true), op->b);
    visit_children(e);
    if (const auto* element = e.as<Load>()) add(element->buffer, element->indices, Site::Use::Read);
    if (const auto* element = e.as<Address>())
      add(element->buffer, element->indices, Site::Use::Unknown);
  }

  void visit(const Stmt& s) override {
    if (!s) return;
    here_.loc = s.loc();
    if (const auto* op = s.as<If>()) return either_of(op->condition, op->then_body, op->else_body);
    if (const auto* op = s.as<WarpRole>()) {
      const ThreadRange outer = std::exchange(here_.threads, op->threads);
      visit(op->body);
      here_.threads = outer;
      return;
    }
    if (const auto* op = s.as<For>()) return loop({op->var}, {op->extent}, op->body);
    if (const auto* op = s.as<Parallel>()) {
      here_.parallel = op;
      loop(op->vars, op->extents, op->body);
      here_.parallel = nullptr;
      return;
    }
    const bool was_certain = std::exchange(here_.certain, here_.certain && !s.as<While>());
    visit_children(s);
    here_.certain = was_certain;
    if (const auto* op = s.as<Store>()) add(op->buffer, op->indices, Site::Use::Write, op->value);
    if (const auto* op = s.as<Update>()) {
      add(op->buffer, op->indices,
          op->kind == UpdateKind::Replace || op->kind == UpdateKind::Swap ? Site::Use::Unknown
                                                                          : Site::Use::Update,
          op->buffer.in(Scope::Global) ? Expr() : op->value);
      if (op->previous) add(op->previous, {i32(0)}, Site::Use::Write);
    }
    if (const auto* op = s.as<Call>(); op && op->result)
      add(op->result, {i32(0)}, Site::Use::Write);
    if (const auto* op = s.as<Fill>()) add(op->destination, Site::Use::Write, op->value);
    if (const auto* op = s.as<Copy>()) {
      over(op->source, [&](const std::vector<Expr>& point) {
        add(op->source.buffer, op->source.at(point), Site::Use::Read);
        add(op->destination.buffer, op->destination.at(point), Site::Use::Write,
            load(op->source.buffer, op->source.at(point)));
      });
    }
    if (const auto* op = s.as<Gemm>()) {
      for (const auto input : op->inputs()) add(op->*input, Site::Use::Read);
      if (!is_int(op->clear, 1)) {
        if (!is_int(op->clear, 0)) here_.guards.push_back(negation(op->clear));
        add(op->c, Site::Use::Read);
        if (!is_int(op->clear, 0)) here_.guards.pop_back();
      }
      add(op->c, Site::Use::Write, one_term_of(*op));
    }
  }

 private:
  template <class Node>
  void under(const Expr& condition, const Node& body) {
    here_.guards.push_back(condition);
    visit(body);
    here_.guards.pop_back();
  }

  template <class Node>
  void either_of(const Expr& condition, const Node& if_true, const Node& if_false) {
    visit(condition);
    under(condition, if_true);
    under(negation(condition), if_false);
  }

  void loop(const std::vector<Var>& vars, const std::vector<Expr>& extents, const Stmt& body) {
    for (const Expr& extent : extents) visit(extent);
    for (size_t i = 0; i < vars.size(); ++i) here_.loops.push_back({vars[i], extents[i]});
    const bool was_certain = std::exchange(here_.certain, here_.certain && !jumps_out(body));
    visit(body);
    here_.certain = was_certain;
    here_.loops.resize(here_.loops.size() - vars.size());
  }

  void add(const Buffer& buffer, const std::vector<Expr>& indices, Site::Use use,
           const Expr& value = {}) {
    Site& site = sites.emplace_back(here_);
    site.buffer = buffer;
    site.indices = indices;
    site.use = use;
    site.value = value;
  }

  void add(const Region& region, Site::Use use, const Expr& value = {}) {
    over(region,
         [&](const std::vector<Expr>& point) { add(region.buffer, region.at(point), use, value); });
  }

  void over(const Region& region, const std::function<void(const std::vector<Expr>&)>& body) {
    std::vector<Expr> point;
    for (const int64_t extent : region.shape)
      point.push_back(here_.loops.emplace_back(Site::Loop{Var(""), i32(extent)}).var);
    body(point);
    here_.loops.resize(here_.loops.size() - point.size());
  }

  Site here_{};
};

bool search_from(size_t depth, const Site& site, const std::vector<int64_t>& counts,
                 Evaluator& evaluator, const std::function<bool()>& f) {
  if (depth == site.loops.size()) {
    return std::ranges::all_of(
               site.guards, [&](const Expr& guard) { return evaluator(guard).value_or(0) != 0; }) &&
           f();
  }
  const auto& [var, extent] = site.loops[depth];
  const bool is_thread = var == site.thread;
  const int64_t all = is_thread ? site.threads.count : evaluator(extent).value_or(1);
  const int64_t count = std::min(all, counts[depth]);
  for (int64_t i = 0; i < count; ++i) {
    evaluator.set(var,
                  (is_thread ? site.threads.first : 0) + (2 * i < count ? i : all - count + i));
    if (search_from(depth + 1, site, counts, evaluator, f)) return true;
  }
  return false;
}

}  // namespace

std::vector<Site> sites_of(const Kernel& kernel) {
  Collector collector(kernel);
  collector.visit(kernel.body);
  return std::move(collector.sites);
}

bool depends_on(const Expr& e, const Evaluator& names,
                const std::function<bool(const Expr&)>& test) {
  std::set<const void*> seen;
  for (std::vector<Expr> rest{e}; !rest.empty();) {
    const Expr next = rest.back();
    rest.pop_back();
    const bool found = any_expr(next, [&](const Expr& part) {
      if (const Expr value = names.definition(part); value && seen.insert(part.id()).second)
        rest.push_back(value);
      return test(part);
    });
    if (found) return true;
  }
  return false;
}

bool search(const Site& site, const std::vector<int64_t>& counts, Evaluator& evaluator,
            const std::function<bool()>& f) {
  return search_from(0, site, counts, evaluator, f);
}

void ration(std::vector<int64_t>& counts, int64_t budget) {
  while (true) {
    double points = 1;
    for (const int64_t count : counts) points *= static_cast<double>(count);
    if (points <= static_cast<double>(budget)) return;
    int64_t& largest = *std::ranges::max_element(counts);
    largest = (largest + 1) / 2;
  }
}

std::string element_name(const Site& site, Evaluator& evaluator) {
  return cat(site.buffer->name, '[',
             join(site.indices, ", ",
                  [&](const Expr& index) {
                    const auto value = evaluator(index);
                    return value ? text(*value) : text(index);
                  }),
             ']');
}

}  // namespace tw
