#include "driver/explain.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "analysis/evaluator.h"
#include "ir/traverse.h"
#include "target/instructions.h"

namespace tw {
namespace {

constexpr int kLanes = 32;
constexpr int kBanks = 32;
constexpr int kSector = 32;

bool is_worth_naming(Opcode opcode) {
  using enum Opcode;
  constexpr std::array kWork{BarrierSync, GridSync,    Shuffle,          MbarrierWait,
                             CopyAsync,   TmaLoad,     TmaLoadMulticast, TmaStore,
                             TmaAdd,      StoreRemote, LoadMatrix,       StoreMatrix,
                             Mma,         Wgmma,       WgmmaRegisters,   CopyRemote};
  return std::ranges::count(kWork, opcode) > 0;
}

class Reader final : public Visitor {
 public:
  Reader(const Launch& launch, std::vector<Remark>& notes)
      : launch_(launch), evaluator_(launch.body), notes_(notes) {
    evaluator_.guess = [](const Expr& e) {
      return e.as<Variable>() && e.dtype() == DType::I64 ? 1024 : 0;
    };
  }

  using Visitor::visit;
  void visit(const Expr& e) override {
    if (const auto* op = e.as<Load>()) access("load", op->buffer, op->indices[0], e.type().lanes);
    visit_children(e);
  }

  void visit(const Stmt& s) override {
    loc_ = s.loc();
    if (const auto* op = s.as<Store>())
      access("store", op->buffer, op->indices[0], op->value.type().lanes);
    if (const auto* op = s.as<Update>())
      access("atomic update", op->buffer, op->indices[0], op->value.type().lanes);
    if (const auto* op = s.as<Instruction>(); op && is_worth_naming(op->opcode)) {
      const bool moves_rows = op->opcode == Opcode::LoadMatrix || op->opcode == Opcode::StoreMatrix;
      const Address* rows = moves_rows ? op->operands[1].as<Address>() : nullptr;
      count(assembly(op->opcode, op->modifiers).name +
            (rows ? cost(rows->buffer, rows->indices[0], 16) : ""));
    }
    if (is_instruction(s, Opcode::Mfma))
      count(cat("mfma of ", s.as<Instruction>()->modifiers.dtype));
    const int64_t outer = copies_;
    if (const auto* loop = s.as<For>(); loop && loop->loop_kind == LoopKind::Unrolled)
      copies_ *= as_int(loop->extent).value_or(1);
    if (const auto* branch = s.as<If>()) {
      visit(branch->condition);
      guards_.push_back(branch->condition);
      visit(branch->then_body);
      guards_.pop_back();
      visit(branch->else_body);
    } else {
      visit_children(s);
    }
    copies_ = outer;
  }

  void finish() {
    for (const auto& [note, times] : counts_)
      notes_.push_back({note.loc, cat(times, " x ", note.text)});
  }

 private:
  void count(const std::string& what) {
    auto found = std::ranges::find_if(counts_, [&](const auto& entry) {
      const Remark& note = entry.first;
      return note.text == what && note.loc.line() == loc_.line() && note.loc.file() == loc_.file();
    });
    (found == counts_.end() ? counts_.emplace_back(Remark{loc_, what}, 0) : *found).second +=
        copies_;
  }

  void access(std::string_view verb, const Buffer& buffer, const Expr& index, int lanes) {
    if (buffer->scope > Scope::Shared) return;
    const int size = lanes * bytes(buffer->dtype);
    count(cat(size, "-byte ", buffer->scope, ' ', verb, " of '", buffer->name, "'",
              cost(buffer, index, size)));
  }

  /// The byte at which each lane starts, for those that take part.
  std::map<int, int64_t> places(const Buffer& buffer, const Expr& index) {
    std::map<int, int64_t> all;
    std::map<int, int64_t> taking_part;
    for (int lane = 0; lane < std::min(kLanes, launch_.threads); ++lane) {
      evaluator_.set(launch_.thread, lane);
      all[lane] = evaluator_(index).value_or(0) * bytes(buffer->dtype);
      if (std::ranges::all_of(guards_, [&](const Expr& guard) { return evaluator_(guard) != 0; }))
        taking_part[lane] = all[lane];
    }
    return taking_part.empty() ? all : taking_part;
  }

  std::string cost(const Buffer& buffer, const Expr& index, int size) {
    // Shared memory serves a warp in phases of 128 bytes.
    std::map<std::pair<int, int64_t>, std::set<int64_t>> words_in_bank;
    std::set<int64_t> starts;
    std::set<int64_t> sectors;
    for (const auto& [lane, place] : places(buffer, index)) {
      words_in_bank[{lane * std::max(size, 4) / 128, place >> 2 & (kBanks - 1)}].insert(place >> 2);
      starts.insert(place);
      sectors.insert(place >> 5);
    }
    size_t ways = 1;
    for (const auto& [bank, words] : words_in_bank) ways = std::max(ways, words.size());
    if (buffer.in(Scope::Shared)) {
      return ways == 1 ? ""
                       : cat(", with ", ways,
                             "-way bank conflicts; let neighbouring iterations use neighbouring "
                             "elements, or pad the rows");
    }
    const size_t percent = 100 * starts.size() * size / (sectors.size() * kSector);
    return sectors.size() == 1 || percent > 60
               ? ""
               : cat(", using ", percent,
                     "% of each sector; go along the tensor's last axis, or through a shared tile");
  }

  const Launch& launch_;
  Evaluator evaluator_;
  std::vector<Remark>& notes_;
  std::vector<std::pair<Remark, int64_t>> counts_;
  std::vector<Expr> guards_;
  SourceLoc loc_;
  int64_t copies_ = 1;
};

/// The number before `unit` in what the assembler says about a kernel.
std::optional<int> assembler_figure(const std::string& log, const std::string& kernel,
                                    std::string_view unit) {
  const size_t start = log.find(cat("entry function '", kernel, "'"));
  const size_t end = start == std::string::npos ? start : log.find(unit, start);
  if (end == std::string::npos) return std::nullopt;
  return std::stoi(log.substr(log.rfind(' ', end - 1)));
}

void describe(const Launch& launch, const SourceLoc& loc, const std::string& log,
              std::vector<Remark>& notes) {
  notes.push_back(
      {loc, cat(launch.threads, " threads", launch.persistent ? ", in persistent blocks" : "",
                launch.cluster > 1 ? cat(", in clusters of ", launch.cluster) : "")});
  std::vector<std::string> tiles;
  for_each<Allocate>(launch.body, [&](const Allocate& op) {
    if (op.buffer.in(Scope::Shared))
      tiles.push_back(cat('\'', op.buffer->name, "' ", op.buffer.storage_bytes()));
  });
  notes.push_back({loc, cat("shared memory: ", launch.shared_bytes, " bytes",
                            tiles.empty() ? "" : cat(" (", join(tiles), ')'))});
  const auto registers = assembler_figure(log, launch.name, " registers");
  const int spilled = assembler_figure(log, launch.name, " bytes spill stores").value_or(0);
  const int stack = assembler_figure(log, launch.name, " bytes stack frame").value_or(0);
  notes.push_back(
      {loc,
       !registers
           ? "registers: unknown, as only NVRTC reports them"
           : cat("registers: ", *registers, " a thread at the start; ",
                 spilled > 0 ? cat(spilled, " bytes spilled; use smaller fragments or more threads")
                 : stack > 0 ? cat("no spills, but ", stack,
                                   " bytes of arrays in slow local memory; index them by "
                                   "constants, in T.unroll")
                             : "no spills")});
}

}  // namespace

std::vector<Remark> explain(const Function& lowered, const std::string& assembler_log) {
  std::vector<Remark> notes;
  for_each_stmt(lowered.body, [&](const Stmt& s) {
    const auto* launch = s.as<Launch>();
    if (!launch) return;
    describe(*launch, s.loc(), assembler_log, notes);
    Reader reader(*launch, notes);
    reader.visit(launch->body);
    reader.finish();
  });
  return notes;
}

}  // namespace tw
