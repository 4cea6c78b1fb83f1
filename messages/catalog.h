// The catalog's messages, and how a version is found in one: see catalog.capnp.
#pragma once

#include <algorithm>

#include "messages/catalog.gen.h"
#include "messages/requests.gen.h"

namespace lorafleet::messages {

// The most bytes of a file that one message carries. Encoding that much delays a step by under a millisecond.
inline constexpr size_t kChunkBytes = size_t{512} << 10;

inline const AdapterVersion* find_version(const CatalogEntry& entry, int number) {
  const auto found = std::ranges::find(entry.versions, number, &AdapterVersion::number);
  return found == entry.versions.end() ? nullptr : &*found;
}

// By what follows the @ of NAME@VERSION.
inline const AdapterVersion* find_version(const CatalogEntry& entry, std::string_view digits) {
  const auto found = std::ranges::find(
      entry.versions, digits, [](const AdapterVersion& kept) { return std::to_string(kept.number); });
  return found == entry.versions.end() ? nullptr : &*found;
}

}  // namespace lorafleet::messages
