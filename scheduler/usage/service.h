// Answers gateways' calls about usage.
#pragma once

#include <mutex>
#include <optional>

#include "messages/requests.gen.h"
#include "scheduler/usage/ledger.h"

namespace lorafleet::scheduler {

inline constexpr const char* kUsageFile = "usage.sqlite";

// The ledger opens at the first call. If it cannot be used, requests are still served, and gateways keep
// their counts and try again.
class UsageService {
 public:
  // Someone else holds the folder's lock.
  explicit UsageService(const std::filesystem::path& data_dir) : file_(data_dir / kUsageFile) {}

  messages::CallReply answer(const messages::ServiceCall& call, int64_t now_s);
  // From any thread. `file` is a backup's.
  void restore(const std::filesystem::path& file);

 private:
  std::mutex mutex_;
  std::filesystem::path file_;
  std::optional<Ledger> ledger_;
  int64_t pruned_s_ = 0;
  std::string complaint_;
};

}  // namespace lorafleet::scheduler
