// The ledger's SQLite statements.
#include "scheduler/usage/ledger.h"

#include <SQLiteCpp/SQLiteCpp.h>
#include <fmt/format.h>

namespace lorafleet::scheduler {
namespace {

using messages::UsageCounts;
using messages::UsageKey;

constexpr int kSchemaVersion = 1;
constexpr const char* kSchema = R"(
  CREATE TABLE hours (
    hour_s INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    adapter TEXT NOT NULL,
    requests INTEGER NOT NULL,
    prompt INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    completion INTEGER NOT NULL,
    PRIMARY KEY (hour_s, tenant, adapter)) WITHOUT ROWID;
  CREATE INDEX hours_by_tenant ON hours (tenant, hour_s, adapter);
  -- What `hours` holds of each request that may be reported again.
  CREATE TABLE counted (
    id INTEGER PRIMARY KEY,
    seen_s INTEGER NOT NULL,
    requests INTEGER NOT NULL,
    prompt INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    completion INTEGER NOT NULL);
  CREATE INDEX counted_by_age ON counted (seen_s);
)";

template <class... Values>
SQLite::Statement& rebound(SQLite::Statement& statement, const Values&... values) {
  statement.reset();
  int index = 0;
  (statement.bind(++index, values), ...);
  return statement;
}

UsageCounts counts_in(const SQLite::Statement& row) {
  return {row.getColumn(0).getInt64(), row.getColumn(1).getInt64(), row.getColumn(2).getInt64(),
          row.getColumn(3).getInt64()};
}

}  // namespace

Ledger::Ledger(const std::filesystem::path& file, LedgerBounds bounds)
    : sqlite_(
          std::make_unique<SQLite::Database>(file.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE)),
      bounds_(bounds) {
  const int version = sqlite_->execAndGet("PRAGMA user_version").getInt();
  if (version < 0 || version > kSchemaVersion) {
    throw std::runtime_error(
        fmt::format("it has schema version {}, from a later lorafleet; this one reads up to {}", version,
                    kSchemaVersion));
  }
  sqlite_->exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  if (version == kSchemaVersion) return;
  SQLite::Transaction transaction(*sqlite_);
  sqlite_->exec(fmt::format("{} PRAGMA user_version = {}", kSchema, kSchemaVersion));
  transaction.commit();
}

Ledger::~Ledger() = default;

void Ledger::add(const messages::UsageReport& report, int64_t now_s) {
  SQLite::Transaction transaction(*sqlite_);
  SQLite::Statement forget(*sqlite_, "DELETE FROM counted WHERE id = ?");
  for (const uint64_t id : report.settled) rebound(forget, static_cast<int64_t>(id)).exec();

  SQLite::Statement recall(*sqlite_, "SELECT requests, prompt, cached, completion FROM counted WHERE id = ?");
  SQLite::Statement remember(*sqlite_, "INSERT OR REPLACE INTO counted VALUES (?, ?, ?, ?, ?, ?)");
  SQLite::Statement count(
      *sqlite_,
      "INSERT INTO hours VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET "
      "requests = requests + ?4, prompt = prompt + ?5, cached = cached + ?6, completion = completion + ?7");
  for (const messages::RequestUsage& usage : report.requests) {
    const auto id = static_cast<int64_t>(usage.id);
    const UsageCounts before = rebound(recall, id).executeStep() ? counts_in(recall) : UsageCounts{};
    recall.reset();
    const UsageCounts after = higher_of(before, usage.row.counts);
    if (after == before) continue;
    rebound(remember, id, now_s, after.requests, after.prompt_tokens, after.cached_tokens,
            after.completion_tokens)
        .exec();
    const UsageKey key = bounded(usage.row.key);
    rebound(count, key.hour_s, key.tenant, key.adapter, after.requests - before.requests,
            after.prompt_tokens - before.prompt_tokens, after.cached_tokens - before.cached_tokens,
            after.completion_tokens - before.completion_tokens)
        .exec();
  }
  transaction.commit();
}

// The catalog bounds the number of names, but not that of their combinations.
UsageKey Ledger::bounded(UsageKey key) const {
  if (key.adapter.find(',') == std::string::npos) return key;
  SQLite::Statement known(*sqlite_, "SELECT 1 FROM hours WHERE hour_s = ? AND tenant = ? AND adapter = ?");
  if (rebound(known, key.hour_s, key.tenant, key.adapter).executeStep()) return key;
  SQLite::Statement stacks(
      *sqlite_, "SELECT count(*) FROM hours WHERE hour_s = ? AND tenant = ? AND instr(adapter, ',')");
  rebound(stacks, key.hour_s, key.tenant).executeStep();
  if (stacks.getColumn(0).getInt() >= bounds_.max_stacks) key.adapter = kOtherStacks;
  return key;
}

messages::UsagePage Ledger::read(const messages::UsageQuery& query) const {
  const std::string matching = fmt::format(
      "FROM hours WHERE hour_s > ?1 AND hour_s < ?2 AND {} AND (?4 = '' OR instr(',' || adapter || ',', ?4))",
      query.tenant ? "tenant = ?3" : "?3 = ''");
  const int64_t after_s = query.start_s - messages::kHourS;
  const std::string tenant = query.tenant.value_or("");
  const std::string adapter = query.adapter ? "," + *query.adapter + "," : "";

  messages::UsagePage page;
  SQLite::Statement total(*sqlite_,
                          "SELECT sum(requests), sum(prompt), sum(cached), sum(completion) " + matching);
  rebound(total, after_s, query.end_s, tenant, adapter).executeStep();
  page.total = counts_in(total);

  SQLite::Statement rows(
      *sqlite_, "SELECT requests, prompt, cached, completion, hour_s, tenant, adapter " + matching +
                    " AND (hour_s, tenant, adapter) >= (?5, ?6, ?7) ORDER BY hour_s, tenant, adapter");
  rebound(rows, after_s, query.end_s, tenant, adapter, query.from.hour_s, query.from.tenant,
          query.from.adapter);
  while (!page.next && rows.executeStep()) {
    UsageKey key{rows.getColumn(4).getInt64(), rows.getColumn(5).getString(), rows.getColumn(6).getString()};
    if (std::ssize(page.rows) < query.limit) {
      page.rows.push_back({std::move(key), counts_in(rows)});
    } else {
      page.next = std::move(key);
    }
  }
  return page;
}

void Ledger::prune(int64_t now_s) {
  SQLite::Transaction transaction(*sqlite_);
  SQLite::Statement hours(*sqlite_, "DELETE FROM hours WHERE hour_s < ?");
  rebound(hours, now_s - bounds_.keep_hours_s).exec();
  SQLite::Statement old(*sqlite_, "DELETE FROM counted WHERE seen_s < ?");
  rebound(old, now_s - bounds_.keep_ids_s).exec();
  SQLite::Statement surplus(
      *sqlite_,
      "DELETE FROM counted WHERE id IN (SELECT id FROM counted ORDER BY seen_s DESC LIMIT -1 OFFSET ?)");
  rebound(surplus, bounds_.max_ids).exec();
  transaction.commit();
}

}  // namespace lorafleet::scheduler
