// Feeds the meter and the log from a generation's tally.
#include "gateway/tenants/accounts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ctime>
#include <set>

#include "base/sha.h"
#include "base/strings/printable.h"
#include "gateway/api/json_text.h"
#include "gateway/reply/generation.h"
#include "gateway/tenants/request_log.h"

namespace lorafleet::gateway {
namespace {

// A job's line has the same trace on every gateway that runs it. Other traces are the client's to choose.
uint64_t usage_id(const Generation& generation) {
  const Origin& origin = generation.origin();
  if (!origin.background) return static_cast<uint64_t>(generation.id_of(0));
  const std::string digest = Sha(Sha::Kind::kSha256).add(origin.caller.tenant + ":" + origin.trace).finish();
  return std::stoull(digest.substr(0, 16), nullptr, 16);
}

messages::UsageKey usage_key(const Generation& generation) {
  const std::set<std::string_view> versions(generation.versions().begin(), generation.versions().end());
  std::set<std::string_view> names;
  for (const std::string_view version : generation.versions())
    names.insert(version.substr(0, version.find('@')));
  return {.hour_s = std::time(nullptr) / messages::kHourS * messages::kHourS,
          .tenant = generation.origin().caller.tenant,
          .adapter = fmt::to_string(fmt::join(names, ",")),
          .versions = fmt::to_string(fmt::join(versions, ","))};
}

void log_outcome(const Generation& generation) {
  if (!generation.origin().log) return;
  const Tally tally = generation.tally();
  std::string adapters;
  for (const std::string& version : generation.versions()) append_item(adapters, printable_json(version));
  generation.origin().log->set_outcome(
      generation.status(),
      fmt::format("adapters={} prompt_tokens={} cached_tokens={} completion_tokens={}",
                  json_strings(generation.versions()), tally.prompt, tally.cached, tally.generated),
      LogFields()
          .json("adapters", "[" + adapters + "]")
          .number("prompt_tokens", tally.prompt)
          .number("cached_tokens", tally.cached)
          .number("completion_tokens", tally.generated));
}

}  // namespace

void Accounts::open(const Generation& generation) {
  open_[&generation] = {usage_id(generation), {usage_key(generation)}};
}

void Accounts::update(const Generation& generation) {
  const bool done = generation.done();
  if (done) log_outcome(generation);
  const auto found = open_.find(&generation);
  if (found == open_.end()) return;
  messages::RequestUsage& usage = found->second;
  const Origin& origin = generation.origin();
  const Tally tally = generation.tally();
  usage.row.counts = {tally.prompt > 0 ? 1 : 0, tally.prompt, tally.cached, tally.generated};
  const Meter::State ended = origin.background ? Meter::State::kMayRunAgain : Meter::State::kEnded;
  meter_.record(usage, done ? ended : Meter::State::kRunning);
  if (done) open_.erase(found);
}

}  // namespace lorafleet::gateway
