// Decodes a call, and keeps the ledger within its bounds.
#include "scheduler/usage/service.h"

#include <spdlog/spdlog.h>

#include <utility>

namespace lorafleet::scheduler {
namespace {

constexpr int64_t kPruneEveryS = 60;

}  // namespace

void UsageService::restore(const std::filesystem::path& file) {
  const std::scoped_lock lock(mutex_);
  std::make_unique<Ledger>(file).reset();  // Brings it up to date, or refuses it.
  (ledger_ ? *ledger_ : ledger_.emplace(file_)).restore(file);
}

messages::CallReply UsageService::answer(const messages::ServiceCall& call, int64_t now_s) {
  const std::scoped_lock lock(mutex_);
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
    return {call.call, 503,
            fmt::format("the scheduler cannot use its record of usage, {}; its log says why", kUsageFile)};
  }
}

}  // namespace lorafleet::scheduler
