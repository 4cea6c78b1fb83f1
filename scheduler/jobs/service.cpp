// Hands each call to the files, the book or the leases.
#include "scheduler/jobs/service.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "scheduler/storage/refusal.h"
#include "scheduler/storage/sqlite.h"

namespace lorafleet::scheduler {

using namespace messages::jobs;

JobService::JobService(const std::filesystem::path& data_dir, DiskRoom& room) : room_(room) {
  try {
    parts_ = std::make_unique<Parts>(data_dir, board_, room);
    follow_book();
  } catch (const std::exception& error) {
    if (dynamic_cast<const InputError*>(&error) != nullptr &&
        dynamic_cast<const DamagedFileError*>(&error) == nullptr)
      throw;
    parts_.reset();
    spdlog::error(
        "batch jobs are off, since {} cannot be read: {}. Move it away, restart, and restore a backup",
        (data_dir / kJobsFile).string(), error.what());
  }
}

void JobService::require_parts() const {
  if (!parts_)
    throw StatusError(503, fmt::format("the scheduler cannot read its {}; its log says why", kJobsFile));
}

void JobService::restore(const std::filesystem::path& backup) {
  const std::scoped_lock lock(mutex_);
  require_parts();
  parts_->files.restore(backup);
  behind_ = true;
  follow_book();
}

void JobService::on_call(Epoch gateway, const messages::ServiceCall& call, int64_t now_s) {
  const std::scoped_lock lock(mutex_);
  try {
    require_parts();
    parts_->files.set_time(now_s);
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
  if (const auto* piece = std::get_if<Upload>(&body))
    return parts_->files.upload(gateway, tenant, *piece, now_s);
  if (const auto* list = std::get_if<ListFiles>(&body)) return parts_->files.list(tenant, *list);
  if (const auto* read = std::get_if<ReadContent>(&body)) return parts_->files.read(tenant, *read);
  if (const auto* begin = std::get_if<BeginJob>(&body)) {
    room_.require_quota(tenant, 0);
    room_.require_spare(0);
    return parts_->drafts.begin(gateway, tenant, begin->terms, now_s);
  }
  if (const auto* pins = std::get_if<PinChoices>(&body)) return parts_->drafts.pin(gateway, tenant, *pins);
  if (const auto* list = std::get_if<ListJobs>(&body)) return parts_->book.list(tenant, list->page);
  if (const auto* command = std::get_if<Command>(&body)) return obey(origin, *command);
  if (const auto* commit = std::get_if<Commit>(&body)) {
    record(gateway, *commit, now_s);
    return Answer{};
  }
  parts_->leases.wait(gateway, call, std::get<Lease>(body));
  return std::nullopt;
}

// A tenant at its quota is leased no more lines, but those that ran keep their results.
void JobService::record(Epoch gateway, const Commit& commit, int64_t now_s) {
  const std::vector<FinishedLine> lines = parts_->leases.gather(gateway, commit);
  if (!lines.empty()) room_.require_spare(0);
  parts_->book.record(lines, now_s);
  parts_->leases.settle(gateway, commit);
  for (const FinishedLine& line : lines) room_.add_used(line.tenant, DiskRoom::Use::kFiles, line.text.size());
}

Answer JobService::obey(const Origin& origin, const Command& command) {
  switch (command.verb) {
    case Command::Verb::kShowFile:
      return {.files = {parts_->files.find(origin.tenant, command.id)}};
    case Command::Verb::kShowJob:
      return {.jobs = {parts_->book.find(origin.tenant, command.id)}};
    case Command::Verb::kCancelJob:
      room_.even_if_full([&] { parts_->book.cancel(origin.tenant, command.id, origin.now_s); });
      return {.jobs = {parts_->book.find(origin.tenant, command.id)}};
    case Command::Verb::kDeleteFile:
      parts_->files.remove(origin.tenant, command.id);
      break;
    case Command::Verb::kAbandon:
      parts_->files.abandon(origin.gateway, command.id);
      parts_->drafts.abandon(origin.gateway, command.id);
      break;
  }
  return {.id = command.id};
}

void JobService::on_gateway_down(Epoch gateway) {
  const std::scoped_lock lock(mutex_);
  if (!parts_) return;
  parts_->files.abandon(gateway, std::nullopt);
  parts_->drafts.abandon(gateway, std::nullopt);
  parts_->leases.on_gateway_down(gateway);
}

bool JobService::tidy(int64_t now_s) {
  const std::scoped_lock lock(mutex_);
  if (!parts_) return false;
  parts_->files.set_time(now_s);
  bool more = false;
  // Apart, since deleting files is what lets jobs end on a full disk.
  const auto attempt = [&](auto& part) {
    try {
      room_.even_if_full([&] { more = part.tidy(now_s) || more; });
    } catch (const std::exception& error) {
      if (std::exchange(tidy_error_, error.what()) != error.what())
        spdlog::warn("cannot end jobs or delete their files for now: {}", error.what());
    }
  };
  attempt(parts_->files);
  attempt(parts_->book);
  attempt(parts_->drafts);
  return more;
}

void JobService::follow_book() {
  behind_ = parts_->book.take_changed() || behind_;
  if (!behind_) return;
  parts_->leases.set_jobs(parts_->book.running());
  parts_->book.post_to(board_);
  behind_ = false;
}

std::vector<std::pair<JobService::Epoch, messages::CallReply>> JobService::take_replies() {
  const std::scoped_lock lock(mutex_);
  if (!parts_) return std::exchange(replies_, {});
  try {
    follow_book();
    for (const Leases::Grant& grant : parts_->leases.grant()) {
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
