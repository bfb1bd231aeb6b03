#pragma once

#include <array>
#include <cstdint>
#include <string_view>

/// The records of a 64-bit ELF file, for which not every system has a header.
namespace tw::elf {

inline constexpr std::string_view kMagic = "\177ELF\2";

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

/// Only the first fields.
struct Segment {
  uint32_t type, flags;
  uint64_t offset, address, physical_address, size_in_file;
};

/// Only the first field.
struct Relocation {
  uint64_t offset;
};

}  // namespace tw::elf
