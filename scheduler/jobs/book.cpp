// A line leaves `pending` in the transaction that stores its result, so it has exactly one.
#include "scheduler/jobs/book.h"

#include <fmt/format.h>

#include <set>

#include "scheduler/storage/refusal.h"

namespace lorafleet::scheduler {
namespace {

using namespace messages::jobs;

constexpr int64_t kLinesClosedAtOnce = 2000;

std::string unrun_line(const std::string& job, int64_t line, const std::string& custom_id, Status status) {
  const bool cancelled = status == Status::kCancelling;
  return fmt::format(R"({{"id":"{0}-{1}","custom_id":{2},"response":null,)"
                     R"("error":{{"code":"{3}","message":"line {1}: {4} before it had run","line":{1}}}}})"
                     "\n",
                     job, line, custom_id.empty() ? "null" : custom_id,
                     cancelled ? "batch_cancelled" : "batch_expired",
                     cancelled ? "the batch was cancelled" : "the completion window ended");
}

}  // namespace

Job JobBook::job_of(const JobDatabase::Rows& row) {
  Job job{.id = row.text("id"),
          .terms = {.input_file = row.text("input_file"),
                    .endpoint = row.text("endpoint"),
                    .window_s = row.integer("window_s"),
                    .window = row.text("window_text"),
                    .metadata = row.text("metadata"),
                    .output_lifetime_s = row.integer("output_lifetime_s")},
          .status = static_cast<Status>(row.integer("status")),
          .created_s = row.integer("created_s"),
          .stopped_s = row.integer("stopped_s"),
          .ended_s = row.integer("ended_s"),
          .total = row.integer("total"),
          .completed = row.integer("completed"),
          .failed = row.integer("failed"),
          .tokens = {row.integer("prompt_tokens"), row.integer("cached_tokens"),
                     row.integer("completion_tokens")},
          .tenant = row.text("tenant")};
  if (is_final(job.status) && job.completed > 0) job.output_file = row.text("output_file");
  if (is_final(job.status) && job.failed > 0) job.error_file = row.text("error_file");
  auto faults = database_.query("SELECT * FROM faults WHERE job = ? ORDER BY line", {row.integer("number")});
  while (faults.next())
    job.faults.push_back({faults.integer("line"), faults.text("code"), faults.text("message")});
  return job;
}

Job JobBook::find(const std::string& tenant, const std::string& id) {
  auto row = database_.query(
      "SELECT jobs.*, files.id AS input_file FROM jobs JOIN files ON files.number = file "
      "WHERE jobs.id = ? AND jobs.tenant = ? AND status != ?",
      {id, tenant, stored(Status::kDraft)});
  if (!row.next()) throw NotFoundError(fmt::format("the batch '{}' does not exist", id));
  return job_of(row);
}

Answer JobBook::list(const std::string& tenant, const Page& page) {
  auto rows = database_.query(
      fmt::format("SELECT jobs.*, files.id AS input_file FROM jobs JOIN files ON files.number = file "
                  "WHERE {} = ?1 AND status != ?2 AND jobs.number < ?3 ORDER BY jobs.number DESC",
                  page.all_tenants ? "?1" : "jobs.tenant"),
      {tenant, stored(Status::kDraft), page_start(database_, "jobs", tenant, page)});
  Answer answer;
  size_t bytes = 0;
  for (answer.more = rows.next();
       answer.more && std::ssize(answer.jobs) < page.limit && bytes < messages::kChunkBytes;
       answer.more = rows.next()) {
    const Job& job = answer.jobs.emplace_back(job_of(rows));
    bytes += job.terms.metadata.size();
    for (const Fault& fault : job.faults) bytes += fault.message.size();
  }
  return answer;
}

Job JobBook::cancel(const std::string& tenant, const std::string& id, int64_t now_s) {
  const Status status = find(tenant, id).status;
  if (status == Status::kRunning) {
    database_.transact([&] {
      database_.change("UPDATE jobs SET status = ?, stopped_s = ? WHERE id = ?",
                       {stored(Status::kCancelling), now_s, id});
    });
    changed_ = true;
  } else if (status != Status::kCancelling && status != Status::kCancelled) {
    throw StatusError(
        409, fmt::format("the batch '{}' is {} already, so it cannot be cancelled", id, name_of(status)));
  }
  return find(tenant, id);
}

void JobBook::record(std::span<const FinishedLine> lines, int64_t now_s) {
  database_.transact([&] {
    std::set<int64_t> jobs;
    for (const FinishedLine& line : lines) {
      add_result(line);
      jobs.insert(line.job);
    }
    for (const int64_t job : jobs) end_if_whole(job, Status::kCompleted, now_s);
  });
}

void JobBook::add_result(const FinishedLine& line) {
  if (database_.change("DELETE FROM pending WHERE job = ? AND choice = ? AND line = ?",
                       {line.job, line.choice, line.number}) == 0) {
    return;
  }
  auto counted = database_.query(
      "UPDATE jobs SET completed = completed + 1 - ?1, failed = failed + ?1, prompt_tokens = prompt_tokens + "
      "?2, "
      "cached_tokens = cached_tokens + ?3, completion_tokens = completion_tokens + ?4 WHERE number = ?5 "
      "RETURNING iif(?1, error_file, output_file) AS file",
      {int64_t{line.failed}, line.tokens.prompt, line.tokens.cached, line.tokens.completion, line.job});
  counted.next();
  const std::string file = counted.text("file");
  counted.next();
  files_.add_result(file, line.number, line.text);
}

void JobBook::end_if_whole(int64_t number, Status status, int64_t now_s) {
  if (database_.integer("SELECT 1 FROM pending WHERE job = ?", {number}) != 0) return;
  database_.change(
      "UPDATE jobs SET status = ?1, stopped_s = iif(stopped_s, stopped_s, ?2), ended_s = ?2 WHERE number = "
      "?3",
      {stored(status), now_s, number});
  auto job = database_.query("SELECT * FROM jobs WHERE number = ?", {number});
  job.next();
  const int64_t lifetime_s = job.integer("output_lifetime_s");
  for (const std::string kind : {"output", "error"}) {
    files_.publish(job.text("tenant"), {.id = job.text((kind + "_file").c_str()),
                                        .name = fmt::format("{}_{}.jsonl", job.text("id"), kind),
                                        .created_s = now_s,
                                        .expires_s = lifetime_s == 0 ? 0 : now_s + lifetime_s});
  }
  unpin(number);
  changed_ = true;
}

void JobBook::unpin(int64_t number) {
  database_.change("DELETE FROM pins WHERE job = ?", {number});
  database_.change("DELETE FROM pinned_digests WHERE job = ?", {number});
}

bool JobBook::tidy(int64_t now_s) {
  database_.transact([&] {
    if (database_.change(
            "UPDATE jobs SET status = ?1, stopped_s = ?2 WHERE status = ?3 AND created_s + window_s <= ?2",
            {stored(Status::kExpiring), now_s, stored(Status::kRunning)}) > 0) {
      changed_ = true;
    }
  });
  for (const Status status : {Status::kCancelling, Status::kExpiring}) {
    if (const int64_t number =
            database_.integer("SELECT number FROM jobs WHERE status = ?", {stored(status)})) {
      wind_down(number, status, now_s);
      return true;
    }
  }
  return false;
}

// Each line that has not run goes to the error file.
void JobBook::wind_down(int64_t number, Status status, int64_t now_s) {
  std::vector<FinishedLine> lines;
  {
    auto rows = database_.query(
        "SELECT jobs.id AS id, pending.choice AS choice, line, custom_id FROM jobs CROSS JOIN pending CROSS "
        "JOIN lines "
        "WHERE jobs.number = ? AND job = jobs.number AND lines.file = jobs.file AND lines.number = line "
        "LIMIT ?",
        {number, kLinesClosedAtOnce});
    while (rows.next()) {
      const int64_t line = rows.integer("line");
      lines.push_back({.job = number,
                       .choice = rows.integer("choice"),
                       .number = line,
                       .failed = true,
                       .text = unrun_line(rows.text("id"), line, rows.text("custom_id"), status)});
    }
  }
  database_.transact([&] {
    for (const FinishedLine& line : lines) add_result(line);
    end_if_whole(number, status == Status::kCancelling ? Status::kCancelled : Status::kExpired, now_s);
  });
}

std::vector<RunningJob> JobBook::running() {
  std::vector<RunningJob> jobs;
  auto rows = database_.query(
      "SELECT jobs.*, files.id AS input_file FROM jobs JOIN files ON files.number = file WHERE status = ?",
      {stored(Status::kRunning)});
  while (rows.next()) {
    jobs.push_back(
        {.number = rows.integer("number"),
         .id = rows.text("id"),
         .tenant = rows.text("tenant"),
         .endpoint = rows.text("endpoint"),
         .file = rows.integer("file"),
         .file_id = rows.text("input_file"),
         .open_lines = rows.integer("total") - rows.integer("completed") - rows.integer("failed")});
  }
  return jobs;
}

void JobBook::post_to(JobBoard& board) {
  std::map<std::string, int64_t> counts;
  for (int64_t status = stored(Status::kRunning); status <= stored(Status::kFailed); ++status) {
    counts.emplace(name_of(static_cast<Status>(status)),
                   database_.integer("SELECT count(*) FROM jobs WHERE status = ?", {status}));
  }
  std::unordered_set<std::string> digests;
  for (auto rows = database_.query("SELECT digest FROM pinned_digests"); rows.next();)
    digests.insert(rows.text("digest"));
  board.post(std::move(counts), std::move(digests));
}

}  // namespace lorafleet::scheduler
