/// A cubin is an ELF file, whose section .debug_line is a DWARF 2 or 3 line table: a header that
/// lists files, then a program whose every step gives a row of (address, file, line).

#include "toolchain/line_table.h"

#include <map>
#include <utility>
#include <vector>

#include "support/log.h"
#include "toolchain/elf.h"

namespace tw {
namespace {

using elf::bytes_of, elf::expect, elf::Reader, elf::UnknownForm;

std::string leb128(int64_t value) {
  std::string bytes;
  for (; value < -0x40 || value >= 0x40; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes += static_cast<char>(value & 0x7f);
}

enum Step : char { kExtended, kRow, kAdvance, kAdvanceLine, kSetFile, kSetColumn, kToggle };
enum Mark : char { kPrologueEnd = 10, kEpilogueBegin };
enum ExtendedStep : uint8_t { kEndSequence = 1, kSetAddress = 2, kInlinedAt = 0x90 };

/// Reads a table and writes its translation, a row at a time.
class Translation {
 public:
  Translation(std::string_view table, std::span<const SourceLoc> origins) : origins_(origins) {
    Reader in(table);
    expect(in.fixed<uint32_t>() == table.size() - 4);
    const auto version = in.fixed<uint16_t>();
    expect(version == 2 || version == 3);
    const std::string header = translate_header(Reader(in.take(in.fixed<uint32_t>())));
    table_ =
        cat(bytes_of(uint32_t{0}), bytes_of(version), bytes_of<uint32_t>(header.size()), header);
    while (!in.rest().empty()) step(in, table.size() - in.rest().size());
    table_.replace(0, 4, bytes_of<uint32_t>(table_.size() - 4));
  }

  const std::string& table() const { return table_; }

  /// Where an address, which a relocation fills in, is now.
  uint64_t moved(uint64_t offset) const {
    expect(addresses_.contains(offset));
    return addresses_.at(offset);
  }

 private:
  std::string translate_header(Reader in) {
    const std::string_view whole = in.rest();
    expect(in.fixed<uint8_t>() == 1);  // Addresses count bytes.
    in.take(1);
    line_base_ = in.fixed<int8_t>();
    line_range_ = in.fixed<uint8_t>();
    first_special_ = in.fixed<uint8_t>();
    expect(line_range_ > 0 && first_special_ > kToggle);
    in.take(first_special_ - 1);
    std::string header(whole.substr(0, whole.size() - in.rest().size()));

    while (!in.string().empty()) continue;  // Folders.
    for (int64_t file = 1; true; ++file) {
      const std::string_view name = in.string();
      if (name.empty()) break;
      if (name.ends_with("kernel.cu")) emitted_file_ = file;
      for (int field = 0; field < 3; ++field) in.number();
    }

    header += '\0';
    for (const SourceLoc& origin : origins_) {
      if (!origin.known() || origin.file().empty()) continue;
      if (files_.try_emplace(origin.file(), files_.size() + 1).second) {
        header += cat(origin.file(), std::string(4, '\0'));
      }
    }
    return cat(header, '\0', in.rest());
  }

  void step(Reader& in, size_t offset) {
    const int code = in.fixed<uint8_t>();
    if (code >= first_special_) {
      advance_ += (code - first_special_) / line_range_;
      from_.line += line_base_ + (code - first_special_) % line_range_;
      return row();
    }
    switch (code) {
      case kExtended: return extended_step(Reader(in.take(in.number())), offset);
      case kRow: return row();
      case kAdvance: advance_ += in.number(); return;
      case kAdvanceLine: from_.line += in.number(true); return;
      case kSetFile: from_.file = in.number(); return;
      case kSetColumn: in.number(); return;
      case kToggle:
      case kPrologueEnd:
      case kEpilogueBegin: return;
      default: throw UnknownForm();
    }
  }

  void extended_step(Reader in, size_t offset) {
    const std::string same = cat(char{kExtended}, leb128(in.rest().size()), in.rest());
    switch (in.fixed<uint8_t>()) {
      case kInlinedAt: caller_ = in.number(); return;
      case kSetAddress:
        addresses_[offset + 3] = table_.size() + 3;
        advance_ = 0;
        break;
      case kEndSequence:
        put(kAdvance, std::exchange(advance_, 0));
        from_ = to_ = {};
        caller_ = 0;
        rows_.clear();
        break;
      default: throw UnknownForm();
    }
    table_ += same;
  }

  /// A line of a helper function has no origin, and counts as the row at which it was inlined.
  void row() {
    const auto at = [](auto places, size_t n) {
      return n - 1 < places.size() ? places[n - 1] : SourceLoc();
    };
    SourceLoc origin = from_.file == emitted_file_ ? at(origins_, from_.line) : SourceLoc();
    if (!origin.known()) origin = at(std::span(rows_), caller_);
    rows_.push_back(origin);

    const auto file = files_.find(origin.file());
    if (file == files_.end()) return;
    if (file->second != to_.file) put(kSetFile, file->second);
    put(kAdvanceLine, origin.line() - to_.line);
    put(kAdvance, std::exchange(advance_, 0));
    table_ += kRow;
    to_ = {file->second, origin.line()};
  }

  void put(Step step, int64_t operand) {
    if (operand != 0) table_ += cat(char{step}, leb128(operand));
  }

  std::span<const SourceLoc> origins_;
  int line_base_ = 0, line_range_ = 0, first_special_ = 0;
  int64_t emitted_file_ = 0;
  std::map<std::string_view, int64_t> files_;

  struct Place {
    int64_t file = 1, line = 1;
  } from_, to_;
  int64_t advance_ = 0;  ///< Of the address: read, and not yet written.
  int64_t caller_ = 0;   ///< NVIDIA's extension: the number of a row, or 0.
  std::vector<SourceLoc> rows_;

  std::string table_;
  std::map<uint64_t, uint64_t> addresses_;
};

}  // namespace

std::string with_user_lines(const std::string& cubin, std::span<const SourceLoc> origins) try {
  elf::File file(cubin);
  if (const auto section = file.find(".debug_line")) {
    const Translation translation(file.contents(*section), origins);
    file.relocate(*section, [&](uint64_t offset) { return translation.moved(offset); });
    file.replace(*section, translation.table());
  }
  return file.release();
} catch (const UnknownForm&) {
  log(Level::Info, "a line table of unknown form is left in lines of the emitted source");
  return cubin;
}

}  // namespace tw
