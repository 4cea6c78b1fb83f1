// Decodes a call, and keeps the ledger within its bounds.
#include "scheduler/usage/service.h"

#include <spdlog/spdlog.h>

#include <utility>

namespace lorafleet::scheduler {
namespace {

constexpr int64_t kPruneEveryS = 60;

}  // namespace

messages::CallReply UsageService::answer(const messages::ServiceCall& call, int64_t now_s) {
  try {
    const messages::UsageCall asked = messages::decode<messages::UsageCall>(call.body);
    Ledger& ledger = ledger_ ? *ledger_ : ledger_.emplace(file_);
    if (const auto* query = std::get_if<messages::UsageQuery>(&asked))
      return {.call = call.call, .status = 200, .bytes = encode(ledger.read(*query))};
    ledger.add(std::get<messages::UsageReport>(asked), now_s);
    if (std::abs(now_s - pruned_s_) >= kPruneEveryS) {
      pruned_s_ = now_s;
      ledger.prune(now_s);
    }
    complaint_.clear();
    return {call.call, 200};
  } catch (const std::exception& error) {
    if (std::exchange(complaint_, error.what()) != error.what())
      spdlog::error("cannot keep usage in {}: {}", file_.string(), error.what());
    return {call.call, 503, "the scheduler cannot use its record of usage: " + complaint_};
  }
}

}  // namespace lorafleet::scheduler
