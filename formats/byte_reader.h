// Takes little-endian numbers and runs of bytes from the front of a span, never past its end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/error.h"

namespace lorafleet::model {

class ByteReader {
 public:
  explicit ByteReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  std::span<const std::byte> rest() const { return rest_; }

  std::span<const std::byte> take(uint64_t size) {
    if (size > rest_.size()) throw InputError("the file is damaged or cut short");
    const std::span<const std::byte> taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  ByteReader& skip(uint64_t size) {
    take(size);
    return *this;
  }

  template <class Number>
  Number read() {
    Number number = 0;
    std::memcpy(&number, take(sizeof(number)).data(), sizeof(number));
    return number;
  }

 private:
  std::span<const std::byte> rest_;
};

}  // namespace lorafleet::model
