// Hands each call to the files, the book or the leases.
#include "scheduler/jobs/service.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "scheduler/store/refusal.h"

namespace lorafleet::scheduler {

using namespace messages::jobs;

JobService::JobService(const std::filesystem::path& data_dir) try
    : database_(data_dir / "jobs.sqlite"), files_(database_, data_dir / "files") {
  follow_book();
} catch (const InputError&) {
  throw;
} catch (const std::exception& error) {
  throw InputError(fmt::format("cannot read the jobs in {}: {}", data_dir.string(), error.what()));
}

void JobService::on_call(Epoch gateway, const messages::ServiceCall& call, int64_t now_s) {
  try {
    const Call decoded = messages::decode<messages::jobs::Call>(call.body);
    if (const auto answered = answer({gateway, call.call, decoded.tenant, now_s}, decoded.body)) {
      replies_.emplace_back(
          gateway, messages::CallReply{.call = call.call, .status = 200, .bytes = encode(*answered)});
    }
  } catch (const std::exception& error) {
    messages::CallReply reply = refusal(call.call, "cannot use the store of batch jobs", error);
    if (dynamic_cast<const InputError*>(&error) != nullptr) reply.message = error.what();
    replies_.emplace_back(gateway, std::move(reply));
  }
}

std::optional<Answer> JobService::answer(const Origin& origin, const Call::Body& body) {
  const auto& [gateway, call, tenant, now_s] = origin;
  if (const auto* piece = std::get_if<Upload>(&body)) return files_.upload(gateway, tenant, *piece, now_s);
  if (const auto* list = std::get_if<ListFiles>(&body)) return files_.list(tenant, *list);
  if (const auto* read = std::get_if<ReadContent>(&body)) return files_.read(tenant, *read);
  if (const auto* begin = std::get_if<BeginJob>(&body))
    return drafts_.begin(gateway, tenant, begin->terms, now_s);
  if (const auto* pins = std::get_if<PinChoices>(&body)) return drafts_.pin(gateway, tenant, *pins);
  if (const auto* list = std::get_if<ListJobs>(&body)) return book_.list(tenant, list->page);
  if (const auto* command = std::get_if<Command>(&body)) return obey(origin, *command);
  if (const auto* commit = std::get_if<Commit>(&body)) {
    book_.record(leases_.gather(gateway, *commit), now_s);
    leases_.settle(gateway, *commit);
    return Answer{};
  }
  leases_.wait(gateway, call, std::get<Lease>(body));
  return std::nullopt;
}

Answer JobService::obey(const Origin& origin, const Command& command) {
  switch (command.verb) {
    case Command::Verb::kShowFile:
      return {.files = {files_.find(origin.tenant, command.id)}};
    case Command::Verb::kShowJob:
      return {.jobs = {book_.find(origin.tenant, command.id)}};
    case Command::Verb::kCancelJob:
      return {.jobs = {book_.cancel(origin.tenant, command.id, origin.now_s)}};
    case Command::Verb::kDeleteFile:
      files_.remove(origin.tenant, command.id);
      break;
    case Command::Verb::kAbandon:
      files_.abandon(origin.gateway, command.id);
      drafts_.abandon(origin.gateway, command.id);
      break;
  }
  return {.id = command.id};
}

void JobService::on_gateway_down(Epoch gateway) {
  files_.abandon(gateway, std::nullopt);
  drafts_.abandon(gateway, std::nullopt);
  leases_.on_gateway_down(gateway);
}

bool JobService::tidy(int64_t now_s) {
  bool more = false;
  // Apart, since deleting files is what lets jobs end on a full disk.
  const auto attempt = [&](auto& part) {
    try {
      more = part.tidy(now_s) || more;
    } catch (const std::exception& error) {
      if (std::exchange(tidy_error_, error.what()) != error.what())
        spdlog::warn("cannot end jobs or delete their files for now: {}", error.what());
    }
  };
  attempt(files_);
  attempt(book_);
  attempt(drafts_);
  return more;
}

void JobService::follow_book() {
  behind_ = book_.take_changed() || behind_;
  if (!behind_) return;
  leases_.set_jobs(book_.running());
  book_.post_to(board_);
  behind_ = false;
}

std::vector<std::pair<JobService::Epoch, messages::CallReply>> JobService::take_replies() {
  try {
    follow_book();
    for (const Leases::Grant& grant : leases_.grant()) {
      replies_.emplace_back(
          grant.gateway,
          messages::CallReply{.call = grant.call, .status = 200, .bytes = encode(grant.answer)});
    }
  } catch (const std::exception& error) {
    spdlog::error("cannot read the jobs: {}", error.what());
  }
  return std::exchange(replies_, {});
}

}  // namespace lorafleet::scheduler
