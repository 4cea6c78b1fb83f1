// Tinker's samples. Each is a completion that runs in this gateway, and waits here to be fetched.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/threads/task_queue.h"
#include "gateway/api/call.h"
#include "http/outbox.h"

namespace lorafleet::gateway {

inline constexpr std::string_view kSampleIdPrefix = "sample-";
inline constexpr const char* kProtobufType = "application/x-protobuf";

// Makes Tinker's SDK ask again.
http::Response still_running_response();

// For any thread.
class SampleFutures {
 public:
  SampleFutures();

  // `body` is an `asample` request. Returns its future's id.
  std::string start(const Services& services, const Call& call, const Field& body);
  // A future that this gateway does not have gets a 410, on which the SDK samples again.
  void fetch(const std::string& id, const Call& call);

 private:
  struct Future {
    std::shared_ptr<http::Outbox> completion;
    Time last_asked;
    std::shared_ptr<http::Exchange> waiter;
    std::optional<http::Response> result;
  };
  using Key = std::pair<std::string, std::string>;  // The tenant and the id.

  void on_completed(const Key& key);
  void answer_waiters();

  std::mutex mutex_;
  std::map<Key, Future> futures_;
  TaskQueue tasks_;
};

}  // namespace lorafleet::gateway
