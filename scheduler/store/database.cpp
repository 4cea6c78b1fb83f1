// The catalog's SQLite statements.
#include "scheduler/store/database.h"

#include <fmt/format.h>

#include "messages/decode.h"
#include "scheduler/storage/sqlite.h"
#include "scheduler/store/schema.h"
#include "scheduler/store/versions.h"

namespace lorafleet::scheduler {
namespace {

using messages::CatalogEntry;

// The file grows ahead of need, so that a full disk does not at once stop the log from being emptied into it.
constexpr SqliteSchema kCatalog{.what = "the catalog", .steps = kSchemaSteps, .growth_bytes = 256 << 10};

constexpr int kLoggedChangesOfTenant = 10'000;

const char* const kSelectEntries =
    "SELECT name, active, canary, canary_share, disabled, last_issued, number, digest, source, created_s, "
    "tenant, served, replaced, remarks FROM names JOIN versions USING (tenant, name)";

// The rows are sorted by tenant, name and number.
std::vector<CatalogEntry> entries_of(SQLite::Statement& rows) {
  std::vector<CatalogEntry> entries;
  while (rows.executeStep()) {
    std::string name = rows.getColumn(0).getString();
    std::string tenant = rows.getColumn(10).getString();
    if (entries.empty() || entries.back().name != name || entries.back().tenant != tenant) {
      entries.push_back({.name = std::move(name),
                         .active = rows.getColumn(1).getInt(),
                         .canary = rows.getColumn(2).getInt(),
                         .canary_share = rows.getColumn(3).getDouble(),
                         .disabled = rows.getColumn(4).getInt() != 0,
                         .last_issued = rows.getColumn(5).getInt(),
                         .tenant = std::move(tenant)});
    }
    entries.back().versions.push_back({.number = rows.getColumn(6).getInt(),
                                       .digest = rows.getColumn(7).getString(),
                                       .source = rows.getColumn(8).getString(),
                                       .created_s = rows.getColumn(9).getInt64(),
                                       .served = rows.getColumn(11).getInt() != 0,
                                       .replaced = rows.getColumn(12).getInt()});
    if (const std::string remarks = rows.getColumn(13).getString(); !remarks.empty())
      entries.back().versions.back().remarks = messages::decode<messages::Remarks>(remarks);
  }
  for (CatalogEntry& entry : entries) {
    if (entry.versions.front().replaced < 0) guess_history(entry);
  }
  return entries;
}

template <class Item>
std::string packed(const std::vector<Item>& items) {
  std::string list;
  for (const Item& item : items) list += fmt::to_string(item) + '\0';
  return list;
}

std::vector<std::string> unpacked(const SQLite::Column& column) {
  const std::string list = column.getString();
  std::vector<std::string> items;
  for (size_t start = 0; start < list.size(); start += items.back().size() + 1)
    items.emplace_back(list.c_str() + start);
  return items;
}

// Three numbers for each: the ranks, 1 if fully sharded + 2 for whole experts, and the tiles.
std::string packed(const std::vector<model::SplitTiles>& listed) {
  std::vector<int> numbers;
  for (const auto& [split, tiles] : listed)
    numbers.insert(numbers.end(),
                   {split.ranks, int{split.fully_sharded} + 2 * int{split.whole_experts}, tiles});
  return packed(numbers);
}

std::vector<model::SplitTiles> split_tiles_in(const SQLite::Column& column) {
  const std::vector<std::string> numbers = unpacked(column);
  std::vector<model::SplitTiles> listed;
  for (size_t i = 0; i + 2 < numbers.size(); i += 3)
    listed.push_back(
        {{std::stoi(numbers[i]), std::stoi(numbers[i + 1]) % 2 == 1, std::stoi(numbers[i + 1]) >= 2},
         std::stoi(numbers[i + 2])});
  return listed;
}

std::vector<CheckedContent> content_of(SQLite::Statement& rows) {
  std::vector<CheckedContent> found;
  while (rows.executeStep()) {
    messages::ContentSummary summary{.bytes = static_cast<uint64_t>(rows.getColumn(4).getInt64()),
                                     .targets = unpacked(rows.getColumn(6)),
                                     .vocab = rows.getColumn(7).getInt(),
                                     .runs_alone = rows.getColumn(8).getString(),
                                     .text_files = unpacked(rows.getColumn(9)),
                                     .text_digest = rows.getColumn(10).getString(),
                                     .own_tokens = rows.getColumn(11).getInt() != 0,
                                     .warnings = unpacked(rows.getColumn(12))};
    for (const std::string& rank : unpacked(rows.getColumn(5))) summary.ranks.push_back(std::stoi(rank));
    if (const std::string task = rows.getColumn("task").getString(); !task.empty())
      summary.task = messages::decode<messages::StoredTask>(task).task;
    const AdapterSize size{.tiles = rows.getColumn(2).getInt(),
                           .max_groups = rows.getColumn(3).getInt(),
                           .vocab = summary.vocab,
                           .runs_alone = !summary.runs_alone.empty(),
                           .split_tiles = split_tiles_in(rows.getColumn("split_tiles"))};
    found.push_back({rows.getColumn(0).getString(), rows.getColumn(1).getString(), size, std::move(summary)});
  }
  return found;
}

template <class Row>
std::optional<Row> first_of(std::vector<Row> rows) {
  return rows.empty() ? std::nullopt : std::optional(std::move(rows.front()));
}

}  // namespace

Database::Database(const std::filesystem::path& file) : sqlite_(open_sqlite(file, kCatalog)) {}

Database::~Database() = default;

uint64_t Database::count_start() {
  transact([this] { sqlite_->exec("UPDATE starts SET count = count + 1"); });
  return sqlite_->execAndGet("SELECT count FROM starts").getInt64();
}

uint64_t Database::changes() const { return sqlite_->execAndGet("SELECT changes FROM starts").getInt64(); }

bool Database::has_versions() const {
  return sqlite_->execAndGet("SELECT EXISTS (SELECT 1 FROM versions)").getInt() != 0;
}

void Database::count_change() { sqlite_->exec("UPDATE starts SET changes = changes + 1"); }

std::vector<CatalogEntry> Database::deleted_entries() const {
  SQLite::Statement rows(*sqlite_,
                         "SELECT name, last_issued, tenant FROM names WHERE NOT EXISTS "
                         "(SELECT 1 FROM versions WHERE tenant = names.tenant AND name = names.name)");
  std::vector<CatalogEntry> entries;
  while (rows.executeStep())
    entries.push_back({.name = rows.getColumn(0).getString(),
                       .last_issued = rows.getColumn(1).getInt(),
                       .tenant = rows.getColumn(2).getString()});
  return entries;
}

int Database::last_issued(const messages::TenantName& name) const {
  SQLite::Statement row(*sqlite_, "SELECT last_issued FROM names WHERE tenant = ? AND name = ?");
  return bound(row, name.tenant, name.name).executeStep() ? row.getColumn(0).getInt() : 0;
}

std::map<std::string, std::string> Database::facts() const {
  std::map<std::string, std::string> facts;
  for (SQLite::Statement rows(*sqlite_, "SELECT key, value FROM facts WHERE value != ''");
       rows.executeStep();)
    facts.emplace(rows.getColumn(0).getString(), rows.getColumn(1).getString());
  return facts;
}

uint64_t Database::bytes_of(const std::string& tenant) const {
  SQLite::Statement sum(
      *sqlite_,
      "SELECT total(bytes) FROM content WHERE digest IN (SELECT digest FROM versions WHERE tenant = ?)");
  bound(sum, tenant).executeStep();
  return sum.getColumn(0).getInt64();
}

std::vector<CatalogEntry> Database::entries() const {
  return entries_of(bound({*sqlite_, std::string(kSelectEntries) + " ORDER BY tenant, name, number"}));
}

std::optional<CatalogEntry> Database::find(const messages::TenantName& name) const {
  return first_of(entries_of(
      bound({*sqlite_, std::string(kSelectEntries) + " WHERE tenant = ? AND name = ? ORDER BY number"},
            name.tenant, name.name)));
}

std::vector<messages::TenantName> Database::names_with(const std::string& digest) const {
  SQLite::Statement query(*sqlite_, "SELECT DISTINCT tenant, name FROM versions WHERE digest = ?");
  query.bind(1, digest);
  std::vector<messages::TenantName> names;
  while (query.executeStep())
    names.push_back({query.getColumn(0).getString(), query.getColumn(1).getString()});
  return names;
}

std::string Database::flag_digest(const std::string& name) const {
  SQLite::Statement query(*sqlite_, "SELECT flag_digest FROM names WHERE tenant = '' AND name = ?");
  query.bind(1, name);
  return query.executeStep() ? query.getColumn(0).getString() : "";
}

std::vector<CheckedContent> Database::all_content() const {
  return content_of(bound({*sqlite_, "SELECT * FROM content"}));
}

std::optional<CheckedContent> Database::find_content(const std::string& digest) const {
  return first_of(content_of(bound({*sqlite_, "SELECT * FROM content WHERE digest = ?"}, digest)));
}

void Database::transact(const std::function<void()>& write) { scheduler::transact(*sqlite_, write); }

void Database::put(const CatalogEntry& entry) {
  bound(
      {*sqlite_,
       "INSERT INTO names VALUES (?7, ?1, ?2, ?3, ?4, ?5, ?6, NULL) ON CONFLICT (tenant, name) DO UPDATE SET "
       "active = ?2, canary = ?3, canary_share = ?4, disabled = ?5, last_issued = ?6"},
      entry.name, entry.active, entry.canary, entry.canary_share, int{entry.disabled}, entry.last_issued,
      entry.tenant)
      .exec();
  bound({*sqlite_, "DELETE FROM versions WHERE tenant = ? AND name = ?"}, entry.tenant, entry.name).exec();
  for (const messages::AdapterVersion& version : entry.versions) {
    bound({*sqlite_, "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, CAST(? AS BLOB))"}, entry.tenant,
          entry.name, version.number, version.digest, version.source, version.created_s, int{version.served},
          version.replaced, version.remarks == messages::Remarks{} ? "" : encode(version.remarks))
        .exec();
  }
}

void Database::log(const messages::LoggedChange& change) {
  bound({*sqlite_,
         "INSERT INTO change_log SELECT NULL, coalesce(max(id), 0) + 1, ?1, ?2, ?3, ?4, ?5 FROM change_log "
         "WHERE tenant = ?2"},
        change.time_s, change.tenant, change.name, change.by, change.what)
      .exec();
  bound({*sqlite_,
         "DELETE FROM change_log WHERE tenant = ?1 AND id <= (SELECT max(id) FROM change_log WHERE tenant = "
         "?1) - ?2"},
        change.tenant, kLoggedChangesOfTenant)
      .exec();
}

messages::ChangePage Database::read_log(const messages::ReadChanges& query) const {
  SQLite::Statement rows(
      *sqlite_,
      fmt::format("SELECT {0}, time_s, tenant, name, made_by, what FROM change_log "
                  "WHERE {1} AND {0} < ?2 AND ?3 IN ('', name) ORDER BY {0} DESC",
                  query.all_tenants ? "position" : "id", query.all_tenants ? "true" : "tenant = ?1"));
  bound(rows, query.tenant, query.before_id, query.name);
  messages::ChangePage page;
  while (rows.executeStep()) {
    page.has_more = std::ssize(page.changes) == query.limit;
    if (page.has_more) break;
    page.changes.push_back({rows.getColumn(0).getInt64(), rows.getColumn(1).getInt64(),
                            rows.getColumn(2).getString(), rows.getColumn(3).getString(),
                            rows.getColumn(4).getString(), rows.getColumn(5).getString()});
  }
  return page;
}

void Database::set_fact(const std::string& key, const std::string& value) {
  bound({*sqlite_, "INSERT OR REPLACE INTO facts VALUES (?, ?)"}, key, value).exec();
}

void Database::forget_checks() { sqlite_->exec("UPDATE content SET checked_with = ''"); }

void Database::set_flag_digest(const std::string& name, const std::string& digest) {
  bound({*sqlite_, "UPDATE names SET flag_digest = ? WHERE tenant = '' AND name = ?"}, digest, name).exec();
}

void Database::put_content(const CheckedContent& content) {
  const messages::ContentSummary& summary = content.summary;
  bound({*sqlite_,
         "INSERT OR REPLACE INTO content VALUES (?, ?, ?, ?, ?, CAST(? AS BLOB), CAST(? AS BLOB), ?, ?, "
         "CAST(? AS BLOB), ?, ?, CAST(? AS BLOB), CAST(? AS BLOB), CAST(? AS BLOB))"},
        content.digest, content.checked_with, content.size.tiles, content.size.max_groups,
        static_cast<int64_t>(summary.bytes), packed(summary.ranks), packed(summary.targets), summary.vocab,
        summary.runs_alone, packed(summary.text_files), summary.text_digest, int{summary.own_tokens},
        packed(summary.warnings), packed(content.size.split_tiles),
        summary.task == model::TaskSpec{} ? "" : encode(messages::StoredTask{summary.task}))
      .exec();
}

void Database::remove_content(const std::string& digest) {
  bound({*sqlite_, "DELETE FROM content WHERE digest = ?"}, digest).exec();
}

}  // namespace lorafleet::scheduler
