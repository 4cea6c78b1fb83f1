// How the store's failures reach a client.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "messages/requests.gen.h"

namespace lorafleet::scheduler {

// One with an HTTP status of its own.
class StatusError : public InputError {
 public:
  StatusError(int status, const std::string& message) : InputError(message), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

bool is_full_disk(const std::exception& error);

// "FAILURE: the error's message", with the status that suits the error.
messages::CallReply refusal(messages::CallId call, std::string_view failure, const std::exception& error);

// Throws a 429 if `count` transfers leave no room for another.
void require_room_for_transfer(size_t count);

}  // namespace lorafleet::scheduler
