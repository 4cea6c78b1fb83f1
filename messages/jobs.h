// Calls about batch jobs and their files. Each is the body of a ServiceCall, and an Answer is its reply's
// bytes. Times are Unix seconds, and 0 is never.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "messages/catalog.h"

namespace lorafleet::messages::jobs {

inline constexpr std::string_view kInputPurpose = "batch";
inline constexpr std::string_view kOutputPurpose = "batch_output";

struct File {
  std::string id;
  std::string name;
  std::string purpose;
  int64_t bytes = 0;
  int64_t created_s = 0;
  int64_t expires_s = 0;
  bool operator==(const File&) const = default;
};

// Stored by number.
enum class Status : uint8_t {
  kDraft,  // Its adapters are being pinned, and no client knows of it.
  kRunning,
  kCancelling,
  kExpiring,
  kCompleted,  // This and the rest are final.
  kCancelled,
  kExpired,
  kFailed,
};

// As OpenAI's API has it.
constexpr std::string_view name_of(Status status) {
  constexpr std::string_view kNames[] = {"validating", "in_progress", "cancelling", "finalizing",
                                         "completed",  "cancelled",   "expired",    "failed"};
  return kNames[static_cast<int>(status)];
}

struct TokenCounts {
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t completion = 0;
  bool operator==(const TokenCounts&) const = default;
};

// Why a whole job is refused.
struct Fault {
  int64_t line = 0;  // 0 for the file.
  std::string code;
  std::string message;
  bool operator==(const Fault&) const = default;
};

// What a client asks of a new job.
struct Terms {
  std::string input_file;
  std::string endpoint;
  int64_t window_s = 0;
  std::string window;    // As the client wrote it.
  std::string metadata;  // JSON.
  int64_t output_lifetime_s = 0;
  bool operator==(const Terms&) const = default;
};

struct Job {
  std::string id;
  Terms terms;
  Status status = Status::kDraft;
  int64_t created_s = 0;
  int64_t stopped_s = 0;  // When it ceased to run lines.
  int64_t ended_s = 0;
  int64_t total = 0;
  int64_t completed = 0;
  int64_t failed = 0;
  TokenCounts tokens;
  std::string output_file;
  std::string error_file;
  std::vector<Fault> faults;
  bool operator==(const Job&) const = default;
};

// One distinct `model` and `adapters` among a file's lines.
struct Choice {
  int64_t id = 0;
  std::string text;  // JSON; empty for lines that cannot be read.
  bool operator==(const Choice&) const = default;
};

// What a choice meant when its job was submitted. Its encoded form is stored.
struct Pin {
  int64_t choice = 0;
  std::vector<AdapterChoice> adapters;
  std::vector<std::string> versions;
  std::optional<AdapterVersion> alone;  // Its digest, and what its summary says of text.
  int error_status = 0;                 // If it meant nothing that can run.
  std::string error;
  bool operator==(const Pin&) const = default;
};

// Where a line that is not blank lies in its file.
struct IndexedLine {
  int64_t number = 0;  // From 1, blank lines too.
  int64_t offset = 0;
  int64_t length = 0;
  std::string custom_id;  // As a JSON string; empty if it has none that can be read.
  std::string choice;
  bool operator==(const IndexedLine&) const = default;
};

// ---- Calls for a client

// Appends to a file. A refusal or the end of the epoch discards it. Answered with its id, or with the file.
struct Upload {
  std::string file;  // Empty begins one.
  std::string bytes;
  std::vector<IndexedLine> lines;
  bool last = false;
  std::string name;  // These two count in the last.
  int64_t lifetime_s = 0;
  bool operator==(const Upload&) const = default;
};

struct Page {
  std::string after;  // An id.
  int limit = 0;      // Fewer may come.
  bool oldest_first = false;
  bool operator==(const Page&) const = default;
};

struct ListFiles {
  Page page;
  std::string purpose;  // Empty for any.
  bool operator==(const ListFiles&) const = default;
};

struct ListJobs {
  Page page;
  bool operator==(const ListJobs&) const = default;
};

// Answered with bytes and the next position, or with no bytes at the end.
struct ReadContent {
  std::string file;
  int64_t position = 0;
  bool operator==(const ReadContent&) const = default;
};

struct Command {
  // kAbandon discards an upload or a draft.
  enum class Verb : uint8_t { kShowFile, kDeleteFile, kShowJob, kCancelJob, kAbandon };

  Verb verb = Verb::kShowFile;
  std::string id;
  bool operator==(const Command&) const = default;
};

// Both are answered with a draft's id and its next choices, or with the job once all are pinned.
struct BeginJob {
  Terms terms;
  bool operator==(const BeginJob&) const = default;
};

struct PinChoices {
  std::string job;
  std::vector<Pin> pins;
  bool operator==(const PinChoices&) const = default;
};

// ---- Calls of a gateway that runs lines

// Answered once there are lines to run or jobs to drop, however long that takes. One may wait at a time.
// Leases end with the epoch.
struct Lease {
  int capacity = 0;            // The most lines that the gateway holds, those of earlier calls too.
  int64_t max_line_bytes = 0;  // A longer one comes without its text.
  bool operator==(const Lease&) const = default;
};

// A long line is spread over consecutive answers.
struct LeasedLine {
  std::string job;
  std::string tenant;
  std::string endpoint;
  int64_t number = 0;
  int64_t length = 0;
  std::string custom_id;
  Pin pin;
  std::string text;
  bool more = false;
  bool operator==(const LeasedLine&) const = default;
};

// A long result is spread over consecutive commits.
struct Result {
  enum class Kind : uint8_t { kPiece, kOutput, kError, kRetry };

  std::string job;
  int64_t number = 0;
  Kind kind = Kind::kPiece;
  int64_t offset = 0;  // Of `text` in the whole.
  std::string text;    // A line of the output or the error file.
  TokenCounts tokens;
  bool operator==(const Result&) const = default;
};

// Ends the leases of its lines. It may be repeated after a refusal.
struct Commit {
  std::vector<Result> results;
  bool operator==(const Commit&) const = default;
};

struct Call {
  using Body =
      std::variant<Upload, ListFiles, ListJobs, ReadContent, Command, BeginJob, PinChoices, Lease, Commit>;

  std::string tenant;
  Body body;
  bool operator==(const Call&) const = default;
};

struct Answer {
  std::string id;
  std::vector<File> files;
  std::vector<Job> jobs;
  bool more = false;  // Of a list.
  std::vector<Choice> choices;
  std::string bytes;
  int64_t position = 0;
  std::vector<LeasedLine> lines;
  std::vector<std::string> dropped_jobs;  // Their leases have ended.
  bool operator==(const Answer&) const = default;
};

std::string encode(const Call& call);
std::string encode(const Answer& answer);
std::string encode(const Pin& pin);

// These throw InputError.
Call decode_call(std::string_view bytes);
Answer decode_answer(std::string_view bytes);
Pin decode_pin(std::string_view bytes);

}  // namespace lorafleet::messages::jobs
