// Opens jobs.sqlite, and takes in the rows of a backup.
#include "scheduler/jobs/database.h"

#include "scheduler/jobs/schema.h"
#include "scheduler/storage/sqlite.h"

namespace lorafleet::scheduler {
namespace {

constexpr SqliteSchema kJobs{
    .what = "the jobs in", .steps = kJobSchemaSteps, .for_new_file = "PRAGMA auto_vacuum = INCREMENTAL"};

// Rows get new numbers, so they are matched by their ids. Status 0 is a draft.
constexpr const char* kRestoreJobs = R"(
  CREATE TEMP TABLE new_files AS SELECT number AS old, id FROM backup.files
    WHERE state != 'uploading' AND instr(id, '/') = 0 AND id NOT IN (SELECT id FROM main.files);
  INSERT INTO main.files SELECT NULL, id, tenant, state, purpose, name, bytes, created_s, expires_s
    FROM backup.files WHERE number IN (SELECT old FROM new_files) ORDER BY number;
  CREATE TEMP TABLE file_numbers (old INTEGER PRIMARY KEY, new INTEGER);
  INSERT INTO file_numbers SELECT b.number, m.number FROM backup.files AS b JOIN main.files AS m USING (id);

  INSERT INTO main.choices SELECT NULL, new, text FROM backup.choices JOIN file_numbers ON old = file
    WHERE file IN (SELECT old FROM new_files) ORDER BY id;
  CREATE TEMP TABLE choice_numbers (old INTEGER PRIMARY KEY, new INTEGER);
  INSERT INTO choice_numbers SELECT b.id, m.id FROM backup.choices AS b JOIN file_numbers AS f ON f.old = b.file
    JOIN main.choices AS m ON m.file = f.new AND m.text = b.text;
  INSERT INTO main.lines SELECT f.new, number, start, length, custom_id, c.new FROM backup.lines
    JOIN file_numbers AS f ON f.old = file JOIN choice_numbers AS c ON c.old = choice
    WHERE file IN (SELECT old FROM new_files);

  CREATE TEMP TABLE new_jobs AS SELECT * FROM backup.jobs WHERE status != 0 AND id NOT IN (SELECT id FROM main.jobs);
  INSERT INTO main.jobs SELECT NULL, id, tenant, status, new, endpoint, window_s, window_text, output_lifetime_s,
      created_s, stopped_s, ended_s, total, completed, failed, prompt_tokens, cached_tokens, completion_tokens,
      output_file, error_file, metadata
    FROM new_jobs JOIN file_numbers ON old = file ORDER BY number;
  CREATE TEMP TABLE job_numbers (old INTEGER PRIMARY KEY, new INTEGER);
  INSERT INTO job_numbers SELECT b.number, m.number FROM new_jobs AS b JOIN main.jobs AS m USING (id);
  INSERT INTO main.faults SELECT new, line, code, message FROM backup.faults JOIN job_numbers ON old = job;
  INSERT INTO main.pinned_digests SELECT new, digest FROM backup.pinned_digests JOIN job_numbers ON old = job;
  INSERT INTO main.pins SELECT j.new, c.new, pin FROM backup.pins
    JOIN job_numbers AS j ON j.old = job JOIN choice_numbers AS c ON c.old = choice;
  INSERT INTO main.pending SELECT j.new, c.new, line FROM backup.pending
    JOIN job_numbers AS j ON j.old = job JOIN choice_numbers AS c ON c.old = choice;
  INSERT OR IGNORE INTO main.results SELECT * FROM backup.results
    WHERE file IN (SELECT output_file FROM new_jobs UNION SELECT error_file FROM new_jobs);

  DROP TABLE new_files; DROP TABLE file_numbers; DROP TABLE choice_numbers;
  DROP TABLE new_jobs; DROP TABLE job_numbers;
)";

}  // namespace

JobDatabase::JobDatabase(const std::filesystem::path& file) : SqlFile(file, kJobs) {}

void JobDatabase::restore(const std::filesystem::path& file) {
  open_sqlite(file, kJobs);  // Brings it up to date, or refuses it.
  run_with_backup(sqlite(), file, kRestoreJobs);
}

}  // namespace lorafleet::scheduler
