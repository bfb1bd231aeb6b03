#include "target/instructions.h"

#include "ir/expr.h"
#include "support/error.h"
#include "support/integer.h"

namespace tw {
namespace {

/// The driver gives a cooperative launch a counter, at byte 4 of what two environment registers
/// point at. Between them the blocks add 2^31 to it, so its top bit turns when the last has come.
constexpr const char* kGridSync =
    "{ .reg .b32 low, high, step, old, now; .reg .b64 counter; .reg .pred p; "
    "mov.u32 high, %envreg1; mov.u32 low, %envreg2; mov.b64 counter, {low, high}; "
    "mov.u32 step, %nctaid.x; sub.u32 step, 0x80000001, step; mov.u32 now, %ctaid.x; "
    "setp.eq.u32 p, now, 0; selp.u32 step, step, 1, p; "
    "atom.add.release.gpu.u32 old, [counter+4], step; "
    "again: ld.acquire.gpu.u32 now, [counter+4]; xor.b32 now, now, old; setp.ge.s32 p, now, 0; "
    "@p bra again; }";

AsmOperand word(std::string name) { return {std::move(name), "r"}; }
AsmOperand wide(std::string name) { return {std::move(name), "l"}; }
AsmOperand pointer(std::string name) { return {std::move(name), "l", 0, true}; }

std::string input_type(DType dtype) {
  switch (dtype) {
    case DType::I8: return "s8";
    case DType::U8: return "u8";
    case DType::E4M3: return "e4m3";
    case DType::E5M2: return "e5m2";
    case DType::F16: return "f16";
    case DType::BF16: return "bf16";
    default: return "tf32";
  }
}

std::string sum_type(DType input) { return is_integer(input) ? "s32" : "f32"; }
AsmOperand sums(DType input, int registers) {
  return {"d", is_integer(input) ? "+r" : "+f", registers};
}

/// Both operands' types, as an instruction's name has them.
std::string input_types(const Modifiers& m) {
  return cat(input_type(m.dtype), '.', input_type(m.dtype_b.value_or(m.dtype)));
}
std::string input_names(const Modifiers& m) {
  return input_type(m.dtype) + (m.dtype_b ? '_' + input_type(*m.dtype_b) : "");
}

/// A tensor copy: `$box` in the text becomes the tensor map and its coordinates.
AsmTemplate tensor_copy(const std::string& name, int rank, std::string rest,
                        std::vector<AsmOperand> operands, std::string_view verb = "cp") {
  std::vector<std::string> coordinates;
  for (int axis = 0; axis < rank; ++axis) {
    operands.push_back(word(cat('x', axis)));
    coordinates.push_back(cat("$x", axis));
  }
  rest.replace(rest.find("$box"), 4, cat("[$map, {", join(coordinates), "}]"));
  return {cat(name, '_', rank, 'd'), cat(verb, ".async.bulk.tensor.", rank, 'd', rest), operands};
}

AsmTemplate tensor_load(const std::string& name, bool multicast, const Modifiers& m) {
  std::vector operands{word("smem"), pointer("map"), word("bar")};
  if (multicast) operands.push_back({"blocks", "h"});
  if (m.cache_hint) operands.push_back(wide("policy"));
  std::vector<std::string> offsets;
  for (int axis = 0; m.im2col && axis < m.count - 2; ++axis) {
    operands.push_back({cat("offset", axis), "h"});
    offsets.push_back(cat("$offset", axis));
  }
  // On sm_120, a load into the cluster's memory is a system call.
  return tensor_copy(
      cat(name, m.im2col ? "_im2col" : "", m.cache_hint ? "_hinted" : ""), m.count,
      cat(multicast ? ".shared::cluster" : R"(" TW_OWN_SHARED ")", ".global",
          m.im2col ? ".im2col" : "", ".mbarrier::complete_tx::bytes",
          multicast ? ".multicast::cluster" : "", m.cache_hint ? ".L2::cache_hint" : "",
          " [$smem], $box, [$bar]", m.im2col ? cat(", {", join(offsets), '}') : "",
          multicast ? ", $blocks" : "", m.cache_hint ? ", $policy;" : ";"),
      operands);
}

/// A statement for the cluster's block of `$rank`. In it, `x_there` is the shared address `$x` in
/// that block, for each of the `places`.
std::string in_other_block(std::initializer_list<const char*> places, const std::string& text) {
  std::string mapped;
  for (const char* x : places)
    mapped +=
        cat(".reg .b32 ", x, "_there; mapa.shared::cluster.u32 ", x, "_there, $", x, ", $rank; ");
  return cat("{ ", mapped, text, " }");
}

AsmTemplate store_remote(const std::string& name, int size) {
  const int registers = static_cast<int>(ceil_div(size, 4));
  const std::string store = registers > 1 ? cat(".v", registers, ".b32 [smem_there], {$r};")
                                          : cat(".b", 8 * size, " [smem_there], $r;");
  return {cat(name, '_', size),
          in_other_block({"smem"}, "st.shared::cluster" + store),
          {word("smem"), {"r", "r", registers}, word("rank")}};
}

AsmTemplate matrix_move(const std::string& name, bool loads, const Modifiers& m) {
  return {
      cat(name, "_x", m.count, m.transpose_a ? "_transposed" : ""),
      cat(loads ? "ld" : "st", "matrix.sync.aligned.m8n8.x", m.count, m.transpose_a ? ".trans" : "",
          ".shared.b16 ", loads ? "{$r}, [$smem];" : "[$smem], {$r};"),
      {{"r", loads ? "=r" : "r", m.count}, word("smem")}};
}

/// A vote on each bit, since match.any takes a turn for each distinct value. Integer logic is the
/// scarce unit here, so votes are inverted by multiplying with a -1 that the assembler cannot see,
/// and joined three at a time.
AsmTemplate match(const std::string& name, int bits) {
  std::string text =
      "{ .reg .pred p; .reg .b32 t, all, same, v0, v1; setp.eq.b32 p, 0, 0; vote.sync.ballot.b32 "
      "all, p, 0xffffffff; mov.b32 same, -1; ";
  for (int bit = 0; bit < bits; ++bit) {
    const std::string votes = cat('v', bit % 2);
    text += cat("and.b32 t, $value, ", 1 << bit, "; setp.ne.b32 p, t, 0; vote.sync.ballot.b32 ",
                votes, ", p, 0xffffffff; @!p mad.lo.s32 ", votes, ", ", votes, ", all, all; ");
    if (bit % 2 == 1 || bit + 1 == bits)
      text += cat("lop3.b32 same, same, v0, ", votes, ", 0x80; ");
  }
  return {cat(name, '_', bits),
          text + "mov.b32 $result, same; }",
          {{"result", "=r", 1}, word("value")},
          false};
}

AsmTemplate reduce(const std::string& name, const Modifiers& m) {
  const std::string type = m.dtype == DType::I32 ? "s32" : "u32";
  const auto form = [&](const std::string& op, const std::string& of) -> AsmTemplate {
    return {cat(name, '_', op, '_', of),
            cat("redux.sync.", op, '.', of, " $result, $value, 0xffffffff;"),
            {{"result", "=r", 1}, {"value", "r", 1}},
            false};
  };
  switch (static_cast<BinaryOp>(m.count)) {
    case BinaryOp::Add: return form("add", type);
    case BinaryOp::Min: return form("min", type);
    case BinaryOp::Max: return form("max", type);
    case BinaryOp::And: return form("and", "b32");
    case BinaryOp::Or: return form("or", "b32");
    default: return form("xor", "b32");
  }
}

int depth_of(const Modifiers& m) { return (m.is_sparse() ? 64 : 32) / bytes(m.dtype); }

/// Its text has `$e` if it is sparse.
AsmTemplate with_metadata(AsmTemplate instruction, const Modifiers& m) {
  if (!m.is_sparse()) return instruction;
  instruction.name += cat("_sparse_", m.selector);
  instruction.operands.push_back({"e", "r", 1});
  return instruction;
}

AsmTemplate mma(const Modifiers& m) {
  const DType dtype = m.dtype;
  const std::string shape = cat("m16n8k", depth_of(m));
  return with_metadata(
      {cat("mma_", shape, '_', input_names(m)),
       cat("mma", m.is_sparse() ? ".sp::ordered_metadata" : "", ".sync.aligned.", shape,
           ".row.col.", sum_type(dtype), '.', input_types(m), '.', sum_type(dtype),
           " {$d}, {$a}, {$b}, {$d}", m.is_sparse() ? cat(", $e, ", m.selector, ';') : ";"),
       {sums(dtype, 4), {"a", "r", 4}, {"b", "r", m.is_sparse() ? 4 : 2}},
       false},
      m);
}

/// Before Hopper, an instruction is half as tall.
AsmTemplate mma_of_doubles(bool in_halves) {
  const auto form = [](int rows) {
    return cat("mma.sync.aligned.m", rows, "n8k4.row.col.f64.f64.f64.f64 ");
  };
  return {in_halves ? "mma_f64_in_halves" : "mma_f64",
          in_halves ? cat(form(8), "{$d0, $d1}, {$a0}, {$b}, {$d0, $d1}; ", form(8),
                          "{$d2, $d3}, {$a1}, {$b}, {$d2, $d3};")
                    : form(16) + "{$d}, {$a}, {$b}, {$d};",
          {{"d", "+d", 4}, {"a", "d", 2}, {"b", "d", 1}},
          false};
}

/// Turing's instructions are half as deep, and for int8 half as tall too. Their operands are parts
/// of the whole one's.
AsmTemplate mma_in_pieces(const Modifiers& m) {
  AsmTemplate whole = mma(m);
  whole.name += "_in_pieces";
  whole.text.clear();
  for (const int half : {0, 1}) {
    const auto piece = [&](std::string_view form, const std::string& a, std::string_view d) {
      whole.text +=
          cat("mma.sync.aligned.", form, " {", d, "}, {", a, "}, {$b", half, "}, {", d, "}; ");
    };
    if (is_integer(m.dtype)) {
      const std::string form = cat("m8n8k16.row.col.s32.", input_types(m), ".s32");
      piece(form, cat("$a", 2 * half), "$d0, $d1");
      piece(form, cat("$a", 2 * half + 1), "$d2, $d3");
    } else {
      piece("m16n8k8.row.col.f32.f16.f16.f32", cat("$a", 2 * half, ", $a", 2 * half + 1), "$d");
    }
  }
  return whole;
}

AsmTemplate wgmma(const std::string& name, bool a_in_registers, const Modifiers& m) {
  const std::string shape = cat("m64n", m.count, 'k', depth_of(m));
  std::string immediates = is_integer(m.dtype) ? "" : m.negates ? ", -1, 1" : ", 1, 1";
  if (bytes(m.dtype) == 2) {
    if (!a_in_registers) immediates += m.transpose_a ? ", 1" : ", 0";
    immediates += m.transpose_b ? ", 1" : ", 0";
  }
  return with_metadata(
      {cat(name, '_', shape, '_', input_names(m), m.negates ? "_negated" : "",
           m.transpose_a ? "_ta" : "", m.transpose_b ? "_tb" : ""),
       cat("{ .reg .pred p; setp.ne.b32 p, $accumulate, 0; wgmma.mma_async",
           m.is_sparse() ? ".sp" : "", ".sync.aligned.", shape, '.', sum_type(m.dtype), '.',
           input_types(m), " {$d}, ", a_in_registers ? "{$a}" : "$a", ", $b, ",
           m.is_sparse() ? cat("$e, ", m.selector, ", ") : "", 'p', immediates, "; }"),
       {sums(m.dtype, m.count / 2), a_in_registers ? AsmOperand{"a", "r", 4} : wide("a"), wide("b"),
        word("accumulate")},
       false},
      m);
}

}  // namespace

AsmTemplate assembly(Opcode opcode, const Modifiers& modifiers) {
  const std::string name = to_string(opcode) + (modifiers.cluster_wide ? "_cluster_wide" : "");
  const int count = modifiers.count;
  const auto counted = [&](std::string_view mnemonic) {
    return AsmTemplate{cat(name, '_', count), cat(mnemonic, ' ', count, ';'), {}};
  };

  switch (opcode) {
    case Opcode::BarrierSync:
      return {name, "bar.sync $id, $threads;", {word("id"), word("threads")}};
    case Opcode::BarrierArrive:
      return {name, "bar.arrive $id, $threads;", {word("id"), word("threads")}};
    case Opcode::WarpSync:
      if (count == 1) return {name + "_some", "bar.warp.sync $mask;", {word("mask")}};
      return {name, "bar.warp.sync 0xffffffff;", {}};
    case Opcode::GridSync: return {name, kGridSync, {}};
    case Opcode::AwaitEarlierKernels: return {name, "griddepcontrol.wait;", {}};
    case Opcode::AdmitLaterKernels: return {name, "griddepcontrol.launch_dependents;", {}};
    case Opcode::StoreRemote: return store_remote(name, count);
    case Opcode::CopyRemote:
      return {
          name,
          in_other_block({"to", "bar"},
                         "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes "
                         "[to_there], [$from], $bytes, [bar_there];"),
          {word("to"), word("from"), word("bar"), word("bytes"), word("rank")}};
    case Opcode::FmaPairs:
      return {cat(name, '_', input_type(modifiers.dtype)),
              cat("fma.rn.", input_type(modifiers.dtype), "x2 $d, $a, $b, $c;"),
              {{"d", "=r", 1}, word("a"), word("b"), word("c")},
              false,
              true};
    case Opcode::MaskAndSet:
      return {name,
              "lop3.b32 $d, $a, $mask, $bits, 0xEA;",
              {{"d", "=r", 1}, word("a"), word("mask"), word("bits")},
              false,
              true};
    case Opcode::FenceMemory:
      return {cat(name, '_', count, '_', modifiers.reach),
              cat(count == 1 ? "fence.sc." : "fence.acq_rel.", ptx_scope(modifiers.reach), ';'),
              {}};
    case Opcode::Ballot: {
      std::vector<AsmOperand> operands{{"result", "=r", 1}, word("predicate")};
      if (count == 1) operands.push_back(word("mask"));
      return {count == 1 ? name + "_some" : name,
              cat("{ .reg .pred p; setp.ne.b32 p, $predicate, 0; vote.sync.ballot.b32 $result, p, ",
                  count == 1 ? "$mask" : "0xffffffff", "; }"),
              operands, false};
    }
    case Opcode::Match:
      if (count < 32) return match(name, count);
      return {name,
              "match.any.sync.b32 $result, $value, $mask;",
              {{"result", "=r", 1}, word("value"), word("mask")},
              false};
    case Opcode::ActiveLanes:
      return {name, "activemask.b32 $result;", {{"result", "=r", 1}}, false};
    case Opcode::Reduce: return reduce(name, modifiers);
    case Opcode::Sleep: return counted("nanosleep.u32");
    case Opcode::Prefetch: return {name, "prefetch.global.L2 [$gmem];", {pointer("gmem")}, false};
    case Opcode::MbarrierExpect:
      return {name,
              "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [$bar], $bytes;",
              {word("bar"), word("bytes")}};
    case Opcode::CopyAsyncArrive:
      return {name, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$bar];", {word("bar")}};
    case Opcode::ClusterSync: return {name, "barrier.cluster.arrive; barrier.cluster.wait;", {}};
    case Opcode::ClusterArrive:
      if (count == 1) return {name + "_relaxed", "barrier.cluster.arrive.relaxed;", {}};
      return {name, "barrier.cluster.arrive;", {}};
    case Opcode::ClusterWait: return {name, "barrier.cluster.wait;", {}};
    case Opcode::Elect:
      return {name,
              "{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 $result, 1, 0, p; }",
              {{"result", "=r", 1}},
              false};
    case Opcode::Shuffle:
      if (count == 1) {
        return {name + "_some",
                "shfl.sync.idx.b32 $result, $value, $lane, 31, $mask;",
                {{"result", "=r", 1}, {"value", "r", 1}, word("lane"), word("mask")},
                false};
      }
      return {name,
              "shfl.sync.idx.b32 $result, $value, $lane, 31, 0xffffffff;",
              {{"result", "=r", 1}, {"value", "r", 1}, word("lane")},
              false};

    case Opcode::FenceProxyAsync:
      if (count == 1) return {name + "_global", "fence.proxy.async.global;", {}};
      return {name,
              cat("fence.proxy.async.shared::", modifiers.cluster_wide ? "cluster;" : "cta;"),
              {}};
    case Opcode::FenceBarrierInit: return {name, "fence.mbarrier_init.release.cluster;", {}};
    case Opcode::MbarrierInit:
      return {name,
              "mbarrier.init.shared::cta.b64 [$bar], $arrivals;",
              {word("bar"), word("arrivals")}};
    case Opcode::MbarrierArrive:
      return {name, "mbarrier.arrive.shared::cta.b64 _, [$bar];", {word("bar")}};
    case Opcode::MbarrierArriveRemote:
      return {name,
              in_other_block(
                  {"bar"}, cat("mbarrier.arrive", modifiers.cluster_wide ? ".release.cluster" : "",
                               ".shared::cluster.b64 _, [bar_there];")),
              {word("bar"), word("rank")}};
    case Opcode::MbarrierArriveExpectRemote:
      return {name,
              in_other_block(
                  {"bar"}, "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [bar_there], $bytes;"),
              {word("bar"), word("bytes"), word("rank")}};
    case Opcode::MbarrierArriveExpect:
      return {name,
              "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$bar], $bytes;",
              {word("bar"), word("bytes")}};
    case Opcode::MbarrierWait:
      return {count == 1 ? name + "_polling" : name,
              cat("{ .reg .pred p; again: mbarrier.", count == 1 ? "test" : "try", "_wait.parity",
                  modifiers.cluster_wide ? ".acquire.cluster" : "",
                  ".shared::cta.b64 p, [$bar], $parity; @!p bra again; }"),
              {word("bar"), word("parity")}};

    case Opcode::CopyAsync:
      return {cat(name, '_', count),
              cat("cp.async.", count == 16 ? "cg" : "ca", ".shared.global [$smem], [$gmem], ",
                  count, ", $size;"),
              {word("smem"), pointer("gmem"), word("size")}};
    case Opcode::CopyAsyncCommit: return {name, "cp.async.commit_group;", {}};
    case Opcode::CopyAsyncWait: return counted("cp.async.wait_group");

    case Opcode::TmaPrefetchMap: return {name, "prefetch.tensormap [$map];", {pointer("map")}};
    case Opcode::TmaLoad:
    case Opcode::TmaLoadMulticast:
      return tensor_load(name, opcode == Opcode::TmaLoadMulticast, modifiers);
    case Opcode::TmaStore:
      return tensor_copy(name, count, ".global.shared::cta.bulk_group $box, [$smem];",
                         {word("smem"), pointer("map")});
    case Opcode::TmaAdd:
      return tensor_copy(name, count, ".global.shared::cta.add.bulk_group $box, [$smem];",
                         {word("smem"), pointer("map")}, "cp.reduce");
    case Opcode::TmaCommit: return {name, "cp.async.bulk.commit_group;", {}};
    case Opcode::TmaWaitRead: return counted("cp.async.bulk.wait_group.read");
    case Opcode::TmaWait: return counted("cp.async.bulk.wait_group");

    case Opcode::LoadMatrix: return matrix_move(name, true, modifiers);
    case Opcode::StoreMatrix: return matrix_move(name, false, modifiers);
    case Opcode::Mma:
      if (modifiers.dtype == DType::F64) return mma_of_doubles(count == 1);
      return (count == 1 ? mma_in_pieces : mma)(modifiers);
    case Opcode::Wgmma: return wgmma(name, false, modifiers);
    case Opcode::WgmmaRegisters: return wgmma(name, true, modifiers);
    case Opcode::WgmmaFence: return {name, "wgmma.fence.sync.aligned;", {}};
    case Opcode::WgmmaCommit: return {name, "wgmma.commit_group.sync.aligned;", {}};
    case Opcode::WgmmaWait: return counted("wgmma.wait_group.sync.aligned");
    case Opcode::PinRegisters:
      return {cat(name, '_', count, '_', modifiers.dtype),
              "",
              {{"r", modifiers.dtype == DType::F32 ? "+f" : "+r", count}}};

    case Opcode::ReleaseRegisters: return counted("setmaxnreg.dec.sync.aligned.u32");
    case Opcode::AcquireRegisters: return counted("setmaxnreg.inc.sync.aligned.u32");
    case Opcode::Mfma:
    case Opcode::Publish:
    case Opcode::Observe:
    case Opcode::AwaitSignal:
    case Opcode::RemotePut:
    case Opcode::RemoteGet:
    case Opcode::RemoteAccess:
    case Opcode::RemoteFence:
    case Opcode::RemoteQuiet: break;
  }
  throw InternalError(opcode, " is not one instruction");
}

bool has_instruction(const GpuTarget& target, Opcode opcode) {
  switch (opcode) {
    case Opcode::ClusterSync:
    case Opcode::ClusterArrive:
    case Opcode::ClusterWait:
    case Opcode::CopyRemote:
    case Opcode::MbarrierArriveExpectRemote:
    case Opcode::AwaitEarlierKernels:
    case Opcode::AdmitLaterKernels:
    case Opcode::StoreRemote:
    case Opcode::TmaAdd:
    case Opcode::Elect:
    case Opcode::FenceProxyAsync:
    case Opcode::FenceBarrierInit:
    case Opcode::MbarrierArriveRemote:
    case Opcode::MbarrierArriveExpect:
    case Opcode::MbarrierExpect:
    case Opcode::TmaPrefetchMap:
    case Opcode::TmaLoad:
    case Opcode::TmaLoadMulticast:
    case Opcode::TmaStore:
    case Opcode::TmaCommit:
    case Opcode::TmaWaitRead:
    case Opcode::TmaWait:
    case Opcode::StoreMatrix: return target.has_tma;
    case Opcode::Wgmma:
    case Opcode::WgmmaRegisters:
    case Opcode::WgmmaFence:
    case Opcode::WgmmaCommit:
    case Opcode::WgmmaWait:
    case Opcode::ReleaseRegisters:
    case Opcode::AcquireRegisters: return target.has_wgmma;
    case Opcode::CopyAsync:
    case Opcode::CopyAsyncCommit:
    case Opcode::CopyAsyncWait:
    case Opcode::MbarrierInit: return target.has_async_copy;
    case Opcode::Mma:
    case Opcode::LoadMatrix: return target.has_matrix_loads;
    case Opcode::Reduce: return target.has_warp_reductions;
    case Opcode::Mfma: return target.is_amd;
    default: return true;
  }
}

std::string_view ptx_scope(Reach reach) {
  return reach == Reach::Block ? "cta" : reach == Reach::Device ? "gpu" : "sys";
}

uint64_t descriptor_bits(int64_t width_bytes, int64_t lines, bool k_major) {
  const auto next_panel = static_cast<uint64_t>(width_bytes * lines);
  const auto next_eight_lines = static_cast<uint64_t>(width_bytes * 8);
  const bool swizzled = width_bytes > 16;
  uint64_t leading = k_major && swizzled ? 16 : next_panel;
  uint64_t stride = next_eight_lines;
  if (!k_major && !swizzled) std::swap(leading, stride);
  const uint64_t mode = width_bytes == 128 ? 1 : width_bytes == 64 ? 2 : width_bytes == 32 ? 3 : 0;
  return leading >> 4 << 16 | stride >> 4 << 32 | mode << 62;
}

}  // namespace tw
