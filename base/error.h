// The two ways to fail: bad input reaches the user with its cause, and a broken invariant stops the process.
#pragma once

#include <stdexcept>
#include <string_view>

namespace lorafleet {

// Something that the user gave cannot be used. The message names the cause and the value.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A path or a Hugging Face id that the user gave does not exist.
class NotFoundError : public InputError {
 public:
  using InputError::InputError;
};

[[noreturn]] void fail_invariant(std::string_view what, const char* file, int line);

// Checked in every build.
inline void invariant(bool holds, std::string_view what, const char* file = __builtin_FILE(),
                      int line = __builtin_LINE()) {
  if (!holds) fail_invariant(what, file, line);
}

}  // namespace lorafleet
