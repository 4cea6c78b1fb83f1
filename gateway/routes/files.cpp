// A file passes through one chunk at a time, in either direction.
#include <fmt/format.h>

#include <charconv>

#include "gateway/api/json_text.h"
#include "gateway/api/query.h"
#include "gateway/jobs/client.h"
#include "gateway/jobs/lines.h"
#include "gateway/jobs/multipart.h"
#include "gateway/jobs/objects.h"
#include "gateway/routes/jobs.h"

namespace lorafleet::gateway {
namespace {

namespace jobs = messages::jobs;
using Verb = jobs::Command::Verb;

constexpr int kMaxListedFiles = 10000;
constexpr size_t kPieceBytes = messages::kChunkBytes / 2;  // The index of its lines travels with it.

std::string file_json(const jobs::Answer& answer) { return json_of(answer.files.at(0)); }

struct Uploader : JobClient {
  Uploader(const Services& given, const Call& call)
      : JobClient(given, call),
        form(call.request.header("content-type")),
        indexer(given.settings, given.model->name) {}

  FormReader form;
  LineIndexer indexer;
};

// Clients send it before the file or after it.
void check_purpose(const FormReader& form, bool last) {
  const std::optional<std::string> purpose = form.field("purpose");
  if (purpose && *purpose != jobs::kInputPurpose && *purpose != jobs::kTrainingPurpose) {
    throw ApiError(
        400, fmt::format(R"(purpose must be "batch" or "fine-tune", not {})", json_string(clipped(*purpose))),
        "purpose");
  }
  if (last && !purpose)
    throw ApiError(400, R"(purpose is required, and must be "batch" or "fine-tune")", "purpose");
}

int lifetime_of(const FormReader& form) {
  const std::optional<std::string> anchor = form.field("expires_after[anchor]");
  const std::optional<std::string> seconds = form.field("expires_after[seconds]");
  if (form.field("expires_after") || anchor.value_or("created_at") != "created_at") {
    throw ApiError(
        400, "expires_after must be the fields expires_after[anchor]=created_at and expires_after[seconds]",
        "expires_after");
  }
  if (!anchor && !seconds) return 0;
  return static_cast<int>(
      read_integer(seconds.value_or(""), "expires_after[seconds]", kMinFileLifetimeS, kMaxFileLifetimeS));
}

void read_piece(const std::shared_ptr<Uploader>& uploader);

void send_piece(const std::shared_ptr<Uploader>& uploader, const std::string& piece, bool last) {
  jobs::Upload upload{.file = uploader->unfinished, .bytes = uploader->form.read(piece), .last = last};
  if (last) {
    uploader->form.finish();
    upload.name = uploader->form.file_name();
    upload.for_training = uploader->form.field("purpose") == jobs::kTrainingPurpose;
    upload.lifetime_s = lifetime_of(uploader->form);
  }
  check_purpose(uploader->form, last);
  upload.lines = uploader->indexer.read(upload.bytes, last);
  uploader->ask(std::move(upload), [uploader, last](Relay&, const jobs::Answer& answer) {
    uploader->unfinished = answer.id;
    if (last) return uploader->exchange->reply(json_response(file_json(answer)));
    read_piece(uploader);
  });
}

void read_piece(const std::shared_ptr<Uploader>& uploader) {
  uploader->exchange->read_body(kPieceBytes, [uploader](std::string piece, bool last) {
    uploader->services.job_tasks.post(uploader->tenant, [uploader, piece = std::move(piece), last] {
      try {
        send_piece(uploader, piece, last);
      } catch (const std::exception& error) {
        uploader->fail(error);
      }
    });
  });
}

void download(const std::shared_ptr<JobClient>& client, const std::string& file, int64_t position) {
  client->ask(jobs::ReadContent{file, position}, [client, file](Relay&, const jobs::Answer& answer) {
    http::Exchange& exchange = *client->exchange;
    if (!std::exchange(client->streaming, true))
      exchange.start_stream({.content_type = "application/octet-stream"});
    if (answer.bytes.empty()) return exchange.finish();
    exchange.write(answer.bytes);
    exchange.when_written([client, file, next = answer.position] { download(client, file, next); });
  });
}

}  // namespace

void upload_file(const Services& services, const Call& call) {
  const std::string_view length = call.request.header("content-length");
  uint64_t bytes = 0;
  std::from_chars(length.begin(), length.end(), bytes);
  if (bytes > services.settings.max_batch_bytes + FormReader::kMaxFormBytes) {
    throw ApiError(413,
                   fmt::format("the file is over the limit of {} bytes", services.settings.max_batch_bytes),
                   "file");
  }
  read_piece(std::make_shared<Uploader>(services, call));
}

void list_files(const Services& services, const Call& call) {
  const Query query(call.request);
  jobs::ListFiles list{page_of(call, kMaxListedFiles, kMaxListedFiles), query.text("purpose")};
  const std::string order = query.find("order").value_or("desc");
  if (order != "asc" && order != "desc")
    throw ApiError(400, fmt::format("order must be asc or desc, not {}", json_string(clipped(order))),
                   "order");
  list.page.oldest_first = order == "asc";
  std::make_shared<JobClient>(services, call)->answer_with(list, list_json);
}

void show_file(const Services& services, const Call& call) {
  const auto [id, rest] = split_path(call, kFilePrefix);
  const auto client = std::make_shared<JobClient>(services, call);
  if (rest == "/content") return download(client, id, 0);
  if (!rest.empty()) throw_no_route(call);
  client->answer_with(jobs::Command{Verb::kShowFile, id}, file_json);
}

void delete_file(const Services& services, const Call& call) {
  const auto [id, rest] = split_path(call, kFilePrefix);
  if (!rest.empty()) throw_no_route(call);
  std::make_shared<JobClient>(services, call)
      ->answer_with(jobs::Command{Verb::kDeleteFile, id}, [](const jobs::Answer& answer) {
        return fmt::format(R"({{"id":{},"object":"file","deleted":true}})", json_string(answer.id));
      });
}

}  // namespace lorafleet::gateway
