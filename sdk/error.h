// How a call of the client fails.
#pragma once

#include <stdexcept>
#include <string>

namespace lorafleet::sdk {

// The message is one line, fit to show to a user.
class Error : public std::runtime_error {
 public:
  enum class Kind {
    kRefused,      // The server would not do it, and changed nothing.
    kUnavailable,  // No whole reply came, or the server cannot work now. A change may have been made.
    kDenied,       // The key is missing, wrong or of too low a role.
    kLocal,        // A file on this machine cannot be read or written, or an argument is malformed.
  };

  Error(Kind kind, const std::string& message, int status = 0)
      : std::runtime_error(message), kind_(kind), status_(status) {}

  Kind kind() const { return kind_; }
  int status() const { return status_; }  // The HTTP status, or 0 without a reply.

 private:
  Kind kind_;
  int status_;
};

}  // namespace lorafleet::sdk
