// Owns a file descriptor.
#pragma once

#include <unistd.h>

#include <utility>

namespace lorafleet {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}  // Negative if the file did not open.
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace lorafleet
