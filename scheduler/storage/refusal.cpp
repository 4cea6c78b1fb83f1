// Gives each kind of error its status.
#include "scheduler/storage/refusal.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <system_error>

#include "adapter/import/import.h"

namespace lorafleet::scheduler {
namespace {

constexpr size_t kMaxTransfers = 64;

int status_of(const std::exception& error) {
  if (const auto* own = dynamic_cast<const StatusError*>(&error)) return own->status();
  if (dynamic_cast<const model::AdapterTooLargeError*>(&error) != nullptr) return 413;
  if (dynamic_cast<const NotFoundError*>(&error) != nullptr) return 404;
  return dynamic_cast<const InputError*>(&error) != nullptr ? 400 : 500;
}

}  // namespace

bool is_full_disk(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return system != nullptr &&
         (system->code() == std::errc::no_space_on_device || system->code() == std::errc::file_too_large ||
          system->code().value() == EDQUOT);
}

messages::CallReply refusal(messages::CallId call, std::string_view failure, const std::exception& error) {
  messages::CallReply reply{call, status_of(error), fmt::format("{}: {}", failure, error.what())};
  if (is_full_disk(error)) {
    reply.status = 507;
    reply.message =
        fmt::format("{}: the disk of the scheduler's --data-dir is full; delete files or adapters", failure);
  } else if (const auto* system = dynamic_cast<const std::system_error*>(&error)) {
    spdlog::error("{}", error.what());
    reply.message = fmt::format("{}: {}", failure, system->code().message());  // Without the server's paths.
  }
  if (reply.status >= 500 && reply.status != 503) spdlog::error("{}", reply.message);
  return reply;
}

void require_room_for_transfer(size_t count) {
  if (count >= kMaxTransfers) throw StatusError(429, fmt::format("{} are under way already", count));
}

}  // namespace lorafleet::scheduler
