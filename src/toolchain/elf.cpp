#include "toolchain/elf.h"

#include <array>

#include "support/integer.h"

namespace tw::elf {
namespace {

// Not every system has a header for these records.

constexpr std::string_view kMagic = "\177ELF\2";

struct Header {
  std::array<uint8_t, 32> identity_and_entry;
  uint64_t segments_offset, sections_offset;
  uint32_t flags;
  uint16_t size, segment_size, segments, section_size, sections, names_section;
};

struct Section {
  uint32_t name, type;
  uint64_t flags, address, offset, size;
  uint32_t link, info;
  uint64_t alignment, entry_size;

  bool holds_relocations() const {
    constexpr uint32_t kWithAddends = 4, kWithoutAddends = 9;
    return type == kWithAddends || type == kWithoutAddends;
  }
};

struct Segment {
  uint32_t type, flags;
  uint64_t offset, address, physical_address, size_in_file, size_in_memory, alignment;
};

/// Only the first field.
struct Relocation {
  uint64_t offset;
};

Reader from(std::string_view file, uint64_t offset) {
  Reader reader(file);
  reader.take(offset);
  return reader;
}

Header header_of(std::string_view file) { return Reader(file).fixed<Header>(); }

Section section_of(std::string_view file, size_t index) {
  return from(file, header_of(file).sections_offset + index * sizeof(Section)).fixed<Section>();
}

template <class Record, class F>
void edit(std::string& file, uint64_t offset, size_t count, size_t stride, F change) {
  for (size_t i = 0; i < count; ++i, offset += stride) {
    auto record = from(file, offset).fixed<Record>();
    change(record);
    file.replace(offset, sizeof record, bytes_of(record));
  }
}

}  // namespace

File::File(std::string bytes) : bytes_(std::move(bytes)) { expect(bytes_.starts_with(kMagic)); }

std::vector<std::string_view> File::code() const {
  constexpr uint64_t kExecutable = 4;
  std::vector<std::string_view> all;
  for (size_t i = 0; i < header_of(bytes_).sections; ++i) {
    if ((section_of(bytes_, i).flags & kExecutable) != 0) all.push_back(contents(i));
  }
  return all;
}

std::optional<size_t> File::find(std::string_view name) const {
  const Header header = header_of(bytes_);
  const uint64_t names = section_of(bytes_, header.names_section).offset;
  for (size_t i = 0; i < header.sections; ++i) {
    if (from(bytes_, names + section_of(bytes_, i).name).string() == name) return i;
  }
  return std::nullopt;
}

std::string_view File::contents(size_t index) const {
  const Section section = section_of(bytes_, index);
  return from(bytes_, section.offset).take(section.size);
}

void File::replace(size_t index, const std::string& replacement) {
  const Section old = section_of(bytes_, index);
  const uint64_t end = old.offset + contents(index).size();
  const uint64_t growth =
      replacement.size() > old.size ? round_up(replacement.size() - old.size, 1024) : 0;
  const auto move = [&](uint64_t& offset) { offset += offset >= end ? growth : 0; };

  const Header header = header_of(bytes_);
  edit<Section>(bytes_, header.sections_offset + index * sizeof old, 1, sizeof old,
                [&](auto& s) { s.size = replacement.size(); });
  edit<Section>(bytes_, header.sections_offset, header.sections, header.section_size,
                [&](auto& s) { move(s.offset); });
  edit<Segment>(bytes_, header.segments_offset, header.segments, header.segment_size, [&](auto& p) {
    expect(p.offset >= end || p.offset + p.size_in_file <= old.offset);
    move(p.offset);
  });
  edit<Header>(bytes_, 0, 1, sizeof header, [&](auto& h) {
    move(h.sections_offset);
    move(h.segments_offset);
  });
  bytes_.replace(old.offset, old.size,
                 replacement + std::string(old.size + growth - replacement.size(), '\0'));
}

void File::relocate(size_t index, const std::function<uint64_t(uint64_t)>& moved) {
  for (size_t i = 0; i < header_of(bytes_).sections; ++i) {
    const Section s = section_of(bytes_, i);
    if (!s.holds_relocations() || s.info != index) continue;
    expect(s.entry_size > 0);
    edit<Relocation>(bytes_, s.offset, s.size / s.entry_size, s.entry_size,
                     [&](auto& r) { r.offset = moved(r.offset); });
  }
}

}  // namespace tw::elf
