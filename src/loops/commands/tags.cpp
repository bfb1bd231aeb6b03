/// The commands that say how loops and statements run.

#include <algorithm>

#include "loops/commands/form.h"
#include "loops/commands/shapes.h"
#include "loops/nest/contraction.h"
#include "loops/schedule.h"

namespace tw::loops {
namespace {

/// If a product lacks only the mark of its sum, that sum's dependence is the reason to refuse.
void require_marks(const Nest& nest, const std::string& command) {
  Nest marked = nest;
  std::vector<std::string> missing;
  for (Statement& s : marked.statements) {
    if (std::ranges::count(s.loops, Tag::Matrix, &Loop::tag) > 0 && !s.reduction &&
        mark_as_reduction(s))
      missing.push_back(s.name);
  }
  if (missing.empty()) return;
  check_form(marked);
  if (const auto broken = find_broken_dependence(nest, false))
    throw IllegalSchedule(cat(command, " without ", call("reduction", missing)), *broken);
}

}  // namespace

void Schedule::reduction(Names statements) {
  apply(call("reduction", statements), [&](Nest& nest) {
    for (const std::string& name : statements) {
      if (!mark_as_reduction(nest.statements[statement_named(nest, name)]))
        refuse(name,
               " is not of the form x += e, x = min(x, e) or x = max(x, e), on 16 bits or more");
    }
    if (statements.empty()) std::ranges::for_each(nest.statements, mark_as_reduction);
  });
}

void Schedule::mark(const std::string& command, Names loops, Tag tag, int64_t size) {
  apply(command, [&](Nest& nest) {
    if (loops.empty()) refuse("name at least one loop");
    for (const std::string& name : loops) {
      for (Span body : loops_named(nest, name)) {
        const Loop& loop = nest.loop_of(body);
        if (loop.tag == Tag::Matrix || (tag != Tag::Vector && tag != Tag::Threads))
          require_countable(loop);
        if (size != 0) {
          split_loop(nest, body, size, "", "");
          ++body.depth;
        }
        for (Statement& s : nest[body]) s.loops[body.depth - 1].tag = tag;
      }
    }
  });
}

void Schedule::parallelize(Names loops) { mark(call("parallelize", loops), loops, Tag::Parallel); }
void Schedule::gpu_blocks(Names loops) { mark(call("gpu_blocks", loops), loops, Tag::Blocks); }
void Schedule::gpu_threads(Names loops) { mark(call("gpu_threads", loops), loops, Tag::Threads); }

void Schedule::vectorize(Name loop, int64_t size) {
  mark(size != 0 ? call("vectorize", loop, size) : call("vectorize", loop), {loop}, Tag::Vector,
       size);
}

void Schedule::unroll(Name loop, int64_t size) {
  mark(size != 0 ? call("unroll", loop, size) : call("unroll", loop), {loop}, Tag::Unrolled, size);
}

void Schedule::distribute_over_ranks(Names loops) {
  const std::string command = cat("distribute(", spelled(loops), ", over=\"ranks\")");
  const auto for_each_statement = [&](Nest& nest, const auto& f) {
    for (const std::string& name : loops) {
      for (const Span body : loops_named(nest, name)) {
        for (Statement& s : nest[body]) f(s, s.loops[body.depth - 1]);
      }
    }
  };
  // A broken dependence is the better reason to refuse, so that is looked for first.
  Schedule trial = *this;
  trial.apply(command, [&](Nest& nest) {
    if (loops.empty()) refuse("name at least one loop");
    for_each_statement(nest, [](const Statement&, Loop& loop) {
      require_countable(loop);
      if (!is_grid(loop.tag)) loop.tag = Tag::Parallel;
    });
  });
  trial.commands_.pop_back();
  trial.apply(command, [&](Nest& nest) {
    for_each_statement(nest, [](Statement& s, const Loop& loop) {
      if (s.owner) refuse("ranks share a loop around ", s.name, " already");
      s.owner = loop.var;
    });
  });
  *this = trial;
}

void Schedule::tensorize(Names loops) {
  apply(call("tensorize", loops), [&](Nest& nest) {
    if (loops.size() != 3) refuse("name three loops: of rows, of columns, and of the sum");
    for_each_chain(nest, loops, [&](const Chain& chain) {
      nest.isolate(chain.body, chain.top());
      for (Statement& s : nest[chain.body]) {
        for (const size_t depth : chain.depths) {
          require_countable(s.loops[depth]);
          s.loops[depth].tag = Tag::Matrix;
        }
      }
    });
    if (checks_) require_marks(nest, call("tensorize", loops));
  });
}

}  // namespace tw::loops
