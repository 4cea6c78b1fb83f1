// Cap'n Proto's library, for the generator and for the code that it writes.
#pragma once

#include <capnp/common.h>
#include <kj/string.h>

// Cap'n Proto 0.9 counts on a reversed comparison that Clang 16 and later do not make.
#if defined(__clang__) && CAPNP_VERSION < 10000
namespace kj {
inline bool operator==(const char* a, const StringPtr& b) { return b == StringPtr(a); }
}  // namespace kj
#endif

#include <capnp/serialize.h>
#include <kj/debug.h>

#include <cstring>
#include <string>
#include <string_view>

namespace lorafleet::wire {

inline capnp::Text::Reader as_text(const std::string& text) { return {text.data(), text.size()}; }
inline capnp::Data::Reader as_data(const std::string& bytes) {
  return {reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()};
}

inline std::string read(capnp::Text::Reader text) { return {text.begin(), text.end()}; }
inline std::string read(capnp::Data::Reader bytes) { return {bytes.asChars().begin(), bytes.size()}; }

inline std::string bytes_of(capnp::MessageBuilder& message) {
  std::string bytes(capnp::computeSerializedSizeInWords(message) * sizeof(capnp::word), '\0');
  kj::ArrayOutputStream stream(kj::arrayPtr(reinterpret_cast<kj::byte*>(bytes.data()), bytes.size()));
  capnp::writeMessage(stream, message);
  return bytes;
}

// Calls `visit` with the message's reader. Returns false if the bytes are no message, or `visit` finds them
// broken.
template <class Visit>
bool read_message(std::string_view bytes, const Visit& visit) {
  if (bytes.empty() || bytes.size() % sizeof(capnp::word) != 0) return false;
  // ZeroMQ's buffers are not aligned to words.
  auto words = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
  std::memcpy(words.asBytes().begin(), bytes.data(), bytes.size());
  try {
    // Each field is read once.
    capnp::FlatArrayMessageReader message(words, {.traversalLimitInWords = 4 * words.size()});
    visit(message);
    return true;
  } catch (const kj::Exception&) {
    return false;
  }
}

}  // namespace lorafleet::wire
