// Tokens by hour, tenant and adapter, in a SQLite file of their own.
#pragma once

#include <filesystem>
#include <memory>

#include "messages/usage.h"

namespace SQLite {  // NOLINT(readability-identifier-naming)
class Database;
}

namespace lorafleet::scheduler {

struct LedgerBounds {
  // A row goes once it is this old, and as many later hours have rows. So a wrong clock erases nothing.
  int64_t keep_hours_s = int64_t{400} * 24 * messages::kHourS;
  // For the ids that no gateway settles: those of jobs' lines, and of gateways that died.
  int64_t keep_ids_s = int64_t{7} * 24 * messages::kHourS;
  int64_t max_ids = 1'000'000;
  int max_stacks = 1000;  // That have rows of their own, for one tenant in one hour.
};

inline constexpr const char* kOtherStacks = "stacks:other";  // No name holds a colon.

// Its calls block on the disk, and throw if that fails. One thread at a time.
class Ledger {
 public:
  explicit Ledger(const std::filesystem::path& file, LedgerBounds bounds = {});
  ~Ledger();

  // Adds what each request has used beyond what was counted for its id. All is on disk on return, or none.
  void add(const messages::UsageReport& report, int64_t now_s);
  messages::UsagePage read(const messages::UsageQuery& query) const;
  void prune(int64_t now_s);
  // Each count becomes the higher of its own and that in `file`, so doing it twice changes nothing.
  void restore(const std::filesystem::path& file);

 private:
  messages::UsageKey bounded(messages::UsageKey key) const;

  std::unique_ptr<SQLite::Database> sqlite_;
  LedgerBounds bounds_;
};

}  // namespace lorafleet::scheduler
