// A draft is a row of `jobs`. Only this process knows which gateway works on it.
#include "scheduler/jobs/drafts.h"

#include <fmt/format.h>

#include "messages/random_id.h"
#include "scheduler/storage/refusal.h"

namespace lorafleet::scheduler {
namespace {

using namespace messages::jobs;
using messages::Epoch;

constexpr int64_t kMaxUnfinishedJobs = 1000;  // Of a tenant.
constexpr int64_t kMaxFaults = 100;
// A pin takes a few times the bytes of its choice, and a page of pins should fit a chunk.
constexpr size_t kChoicePageBytes = 32 << 10;

}  // namespace

Answer JobDrafts::begin(Epoch gateway, const std::string& tenant, const Terms& terms, int64_t now_s) {
  if (const File input = files_.find(tenant, terms.input_file); input.purpose != kInputPurpose) {
    throw InputError(
        fmt::format("the file '{}' has the purpose '{}', not '{}'", input.id, input.purpose, kInputPurpose));
  }
  if (database_.integer("SELECT count(*) FROM jobs INDEXED BY jobs_by_status WHERE status < ? AND tenant = ?",
                        {stored(Status::kCompleted), tenant}) >= kMaxUnfinishedJobs) {
    throw StatusError(429, fmt::format("{} of yours are unfinished, which is the limit", kMaxUnfinishedJobs));
  }
  const std::string id = messages::random_id("batch_");
  const int64_t file = database_.integer("SELECT number FROM files WHERE id = ?", {terms.input_file});
  bool refused = false;
  database_.transact([&] {
    database_.change(
        "INSERT INTO jobs (id, tenant, status, file, endpoint, window_s, window_text, output_lifetime_s, "
        "created_s, "
        "output_file, error_file, metadata) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        {id, tenant, stored(Status::kDraft), file, terms.endpoint, terms.window_s, terms.window,
         terms.output_lifetime_s, now_s, messages::random_id("file-"), messages::random_id("file-"),
         terms.metadata});
    refused = refuse_faulty(database_.integer("SELECT last_insert_rowid()"), file);
  });
  if (refused) {
    book_.note_change();
    return {.jobs = {book_.find(tenant, id)}};
  }
  Answer answer = go_on(tenant, id);
  gateways_.emplace(id, gateway);
  return answer;
}

bool JobDrafts::refuse_faulty(int64_t number, int64_t file) {
  int faults = database_.change(
      "INSERT INTO faults SELECT ?1, number, 'duplicate_custom_id', "
      "  printf('line %d repeats the custom_id %s of line %d', number, custom_id, earliest) "
      "FROM (SELECT number, custom_id, (SELECT min(number) FROM lines WHERE file = ?2 AND custom_id = "
      "  line.custom_id) AS earliest FROM lines AS line WHERE file = ?2 AND custom_id != '') "
      "WHERE earliest < number ORDER BY number LIMIT ?3",
      {number, file, kMaxFaults});
  faults += database_.change(
      "INSERT INTO faults SELECT ?, 0, 'empty_file', 'the input file holds no request' "
      "WHERE NOT EXISTS (SELECT 1 FROM lines WHERE file = ?)",
      {number, file});
  if (faults > 0) {
    database_.change("UPDATE jobs SET status = ?, ended_s = created_s WHERE number = ?",
                     {stored(Status::kFailed), number});
  }
  return faults > 0;
}

Answer JobDrafts::pin(Epoch gateway, const std::string& tenant, const PinChoices& call) {
  const auto found = gateways_.find(call.job);
  if (found == gateways_.end() || found->second != gateway)
    throw StatusError(503, "the link to the scheduler broke");
  auto draft = gateways_.extract(found);
  const int64_t number = database_.integer("SELECT number FROM jobs WHERE id = ?", {call.job});
  database_.transact([&] {
    for (const Pin& pin : call.pins) {
      database_.change("INSERT INTO pins VALUES (?, ?, ?)",
                       {number, pin.choice, JobDatabase::Blob{encode(pin)}});
      for (const messages::AdapterChoice& adapter : pin.adapters)
        database_.change("INSERT OR IGNORE INTO pinned_digests VALUES (?, ?)", {number, adapter.digest});
    }
  });
  Answer answer = go_on(tenant, call.job);
  if (answer.jobs.empty()) gateways_.insert(std::move(draft));
  return answer;
}

// Returns the next choices to pin, or starts the job if none is left.
Answer JobDrafts::go_on(const std::string& tenant, const std::string& id) {
  const int64_t number = database_.integer("SELECT number FROM jobs WHERE id = ?", {id});
  const int64_t file = database_.integer("SELECT file FROM jobs WHERE number = ?", {number});
  Answer answer{.id = id};
  {
    auto rows =
        database_.query("SELECT id, text FROM choices WHERE file = ? AND id > ? ORDER BY id",
                        {file, database_.integer("SELECT max(choice) FROM pins WHERE job = ?", {number})});
    for (size_t bytes = 0; bytes < kChoicePageBytes && rows.next();
         bytes += answer.choices.back().text.size())
      answer.choices.push_back({rows.integer("id"), rows.text("text")});
  }
  if (!answer.choices.empty()) return answer;
  database_.transact([&] {
    const int64_t total = database_.change(
        "INSERT INTO pending SELECT ?, choice, number FROM lines WHERE file = ?", {number, file});
    database_.change("UPDATE jobs SET status = ?, total = ? WHERE number = ?",
                     {stored(Status::kRunning), total, number});
  });
  book_.note_change();
  return {.jobs = {book_.find(tenant, id)}};
}

void JobDrafts::abandon(Epoch gateway, const std::optional<std::string>& id) {
  std::erase_if(gateways_,
                [&](const auto& draft) { return draft.second == gateway && (!id || draft.first == id); });
}

bool JobDrafts::tidy(int64_t /*now_s*/) {
  int64_t number = 0;
  {
    auto rows = database_.query("SELECT number, id FROM jobs WHERE status = ?", {stored(Status::kDraft)});
    while (number == 0 && rows.next()) {
      if (!gateways_.contains(rows.text("id"))) number = rows.integer("number");
    }
  }
  if (number == 0) return false;
  database_.transact([&] {
    book_.unpin(number);
    database_.change("DELETE FROM jobs WHERE number = ?", {number});
  });
  book_.note_change();
  return true;
}

}  // namespace lorafleet::scheduler
