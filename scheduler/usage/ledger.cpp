// The ledger's SQLite statements.
#include "scheduler/usage/ledger.h"

#include <fmt/format.h>

#include "scheduler/storage/sqlite.h"

namespace lorafleet::scheduler {
namespace {

using messages::UsageCounts;
using messages::UsageKey;

constexpr std::array<const char*, 2> kUsageSteps = {R"(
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
)",
                                                    R"(
  ALTER TABLE hours RENAME TO hours_by_name;
  CREATE TABLE hours (
    hour_s INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    adapter TEXT NOT NULL,
    -- The key's columns come first, or the integrity check of SQLite 3.40 finds nulls that are not there.
    versions TEXT NOT NULL,
    requests INTEGER NOT NULL,
    prompt INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    completion INTEGER NOT NULL,
    PRIMARY KEY (hour_s, tenant, adapter, versions)) WITHOUT ROWID;
  INSERT INTO hours SELECT hour_s, tenant, adapter, '', requests, prompt, cached, completion FROM hours_by_name;
  DROP TABLE hours_by_name;
  CREATE INDEX hours_by_tenant ON hours (tenant, hour_s, adapter, versions);
)"};

UsageCounts counts_in(const SQLite::Statement& row) {
  return {row.getColumn(0).getInt64(), row.getColumn(1).getInt64(), row.getColumn(2).getInt64(),
          row.getColumn(3).getInt64()};
}

}  // namespace

Ledger::Ledger(const std::filesystem::path& file, LedgerBounds bounds)
    : sqlite_(open_sqlite(file, {.what = "the usage in", .steps = kUsageSteps})), bounds_(bounds) {}

Ledger::~Ledger() = default;

void Ledger::add(const messages::UsageReport& report, int64_t now_s) {
  SQLite::Transaction transaction(*sqlite_);
  SQLite::Statement forget(*sqlite_, "DELETE FROM counted WHERE id = ?");
  for (const uint64_t id : report.settled) bound(forget, static_cast<int64_t>(id)).exec();

  SQLite::Statement recall(*sqlite_, "SELECT requests, prompt, cached, completion FROM counted WHERE id = ?");
  SQLite::Statement remember(*sqlite_, "INSERT OR REPLACE INTO counted VALUES (?, ?, ?, ?, ?, ?)");
  SQLite::Statement count(
      *sqlite_,
      "INSERT INTO hours VALUES (?1, ?2, ?3, ?8, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET "
      "requests = requests + ?4, prompt = prompt + ?5, cached = cached + ?6, completion = completion + ?7");
  for (const messages::RequestUsage& usage : report.requests) {
    const auto id = static_cast<int64_t>(usage.id);
    const UsageCounts before = bound(recall, id).executeStep() ? counts_in(recall) : UsageCounts{};
    recall.reset();
    const UsageCounts after = higher_of(before, usage.row.counts);
    if (after == before) continue;
    bound(remember, id, now_s, after.requests, after.prompt_tokens, after.cached_tokens,
          after.completion_tokens)
        .exec();
    const UsageKey key = bounded(usage.row.key);
    bound(count, key.hour_s, key.tenant, key.adapter, after.requests - before.requests,
          after.prompt_tokens - before.prompt_tokens, after.cached_tokens - before.cached_tokens,
          after.completion_tokens - before.completion_tokens, key.versions)
        .exec();
  }
  transaction.commit();
}

// The catalog bounds the number of names, but not that of their combinations.
UsageKey Ledger::bounded(UsageKey key) const {
  if (key.adapter.find(',') == std::string::npos && key.versions.find(',') == std::string::npos) return key;
  SQLite::Statement known(
      *sqlite_, "SELECT 1 FROM hours WHERE hour_s = ? AND tenant = ? AND adapter = ? AND versions = ?");
  if (bound(known, key.hour_s, key.tenant, key.adapter, key.versions).executeStep()) return key;
  SQLite::Statement stacks(
      *sqlite_,
      "SELECT count(*) FROM hours WHERE hour_s = ? AND tenant = ? AND instr(adapter || versions, ',')");
  bound(stacks, key.hour_s, key.tenant).executeStep();
  return stacks.getColumn(0).getInt() < bounds_.max_stacks ? key
                                                           : UsageKey{key.hour_s, key.tenant, kOtherStacks};
}

messages::UsagePage Ledger::read(const messages::UsageQuery& query) const {
  const std::string adapter = query.adapter ? "," + *query.adapter + "," : "";
  const std::string matching = fmt::format(
      "FROM hours WHERE hour_s > ?1 AND hour_s < ?2 AND {} AND (?4 = '' OR instr(',' || {} || ',', ?4))",
      query.tenant ? "tenant = ?3" : "?3 = ''",
      adapter.find('@') == std::string::npos ? "adapter" : "versions");
  const int64_t after_s = query.start_s - messages::kHourS;
  const std::string tenant = query.tenant.value_or("");
  constexpr const char* kSums = "sum(requests), sum(prompt), sum(cached), sum(completion)";

  messages::UsagePage page;
  SQLite::Statement total(*sqlite_, fmt::format("SELECT {} {}", kSums, matching));
  bound(total, after_s, query.end_s, tenant, adapter).executeStep();
  page.total = counts_in(total);

  SQLite::Statement rows(*sqlite_, fmt::format("SELECT {0}, hour_s, tenant, adapter, {1} {2} AND (hour_s, "
                                               "tenant, adapter, versions) >= (?5, ?6, ?7, ?8) "
                                               "GROUP BY {3} ORDER BY {3}",
                                               kSums, query.by_version ? "versions" : "''", matching,
                                               query.by_version ? "hour_s, tenant, adapter, versions"
                                                                : "hour_s, tenant, adapter"));
  bound(rows, after_s, query.end_s, tenant, adapter, query.from.hour_s, query.from.tenant, query.from.adapter,
        query.from.versions);
  while (!page.next && rows.executeStep()) {
    UsageKey key{rows.getColumn(4).getInt64(), rows.getColumn(5).getString(), rows.getColumn(6).getString(),
                 rows.getColumn(7).getString()};
    if (std::ssize(page.rows) < query.limit) {
      page.rows.push_back({std::move(key), counts_in(rows)});
    } else {
      page.next = std::move(key);
    }
  }
  return page;
}

void Ledger::restore(const std::filesystem::path& file) {
  run_with_backup(*sqlite_, file, R"(
    INSERT INTO main.hours SELECT * FROM backup.hours WHERE true ON CONFLICT DO UPDATE SET
      requests = max(requests, excluded.requests), prompt = max(prompt, excluded.prompt),
      cached = max(cached, excluded.cached), completion = max(completion, excluded.completion);
    INSERT OR IGNORE INTO main.counted SELECT * FROM backup.counted)");
}

void Ledger::prune(int64_t now_s) {
  SQLite::Transaction transaction(*sqlite_);
  SQLite::Statement hours(*sqlite_, R"(
    WITH RECURSIVE kept (hour_s) AS (
      SELECT max(hour_s) FROM hours
      UNION ALL SELECT (SELECT max(hour_s) FROM hours WHERE hour_s < kept.hour_s) FROM kept WHERE hour_s IS NOT NULL
      LIMIT ?2)
    DELETE FROM hours WHERE hour_s < min(?1, (SELECT min(hour_s) FROM kept)))");
  bound(hours, now_s - bounds_.keep_hours_s, bounds_.keep_hours_s / messages::kHourS).exec();
  SQLite::Statement old(*sqlite_, "DELETE FROM counted WHERE seen_s < ?");
  bound(old, now_s - bounds_.keep_ids_s).exec();
  SQLite::Statement surplus(
      *sqlite_,
      "DELETE FROM counted WHERE id IN (SELECT id FROM counted ORDER BY seen_s DESC LIMIT -1 OFFSET ?)");
  bound(surplus, bounds_.max_ids).exec();
  transaction.commit();
}

}  // namespace lorafleet::scheduler
