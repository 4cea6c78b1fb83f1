// Each entry stands for a crashed worker, so there are few, and a linear search will do.
#include "scheduler/router/crashes/quarantine.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/sha.h"

namespace lorafleet::scheduler {
namespace {

// Without the seed, which a gateway picks anew for each retry.
std::string hash_of(const messages::Submit& submit) {
  Sha sha(Sha::Kind::kSha256);
  sha.add(fmt::format("{} {} ", submit.prompt_length, submit.adapters.size()));
  sha.add(std::as_bytes(std::span(submit.tokens).first(submit.prompt_length)));
  for (const messages::AdapterChoice& choice : submit.adapters) sha.add(choice.digest);
  for (const messages::Image& image : submit.images) sha.add(image.digest);
  return sha.add(submit.constraint.text).finish();
}

int64_t seconds_until(Time time, Time now) {
  return std::chrono::ceil<std::chrono::seconds>(time - now).count();
}

}  // namespace

bool Quarantine::Entry::has(const std::string& digest) const {
  return std::ranges::count(digests, digest) > 0;
}

void Quarantine::add(const messages::Submit& submit, bool adapters_may_be_cause, Time until) {
  Entry added{.tenant = submit.tenant, .request = hash_of(submit), .until = until};
  for (const messages::AdapterChoice& choice : submit.adapters) {
    if (!adapters_may_be_cause) break;
    added.digests.push_back(choice.digest);
    const auto has_it_too = [&](const Entry& entry) {
      return entry.tenant == submit.tenant && entry.has(choice.digest);
    };
    if (std::ranges::any_of(entries_, has_it_too))
      entries_.push_back({.tenant = submit.tenant, .digests = {choice.digest}, .until = until});
  }
  entries_.push_back(std::move(added));
}

size_t Quarantine::lift(const messages::LiftQuarantine& call) {
  return std::erase_if(entries_, [&](const Entry& entry) {
    return (call.tenant.empty() || entry.tenant == call.tenant) &&
           (call.digests.empty() ||
            std::ranges::any_of(call.digests, [&](const auto& digest) { return entry.has(digest); }));
  });
}

std::optional<std::string> Quarantine::objection_to(const messages::Submit& submit, Time now) const {
  std::string hash;
  for (const Entry& entry : entries_) {
    if (entry.tenant != submit.tenant || entry.until <= now) continue;
    std::string what;
    if (!entry.request.empty()) {
      if (hash.empty()) hash = hash_of(submit);
      if (entry.request == hash) what = "this request";
    } else if (std::ranges::count(submit.adapters, entry.digests.front(), &messages::AdapterChoice::digest) >
               0) {
      what = "the adapter with digest " + entry.digests.front();
    }
    if (what.empty()) continue;
    return fmt::format(
        "{} crashed a worker while it ran alone, and is quarantined for {} s more; an operator can end that "
        "with `lorafleet quarantine lift`",
        what, seconds_until(entry.until, now));
  }
  return std::nullopt;
}

bool Quarantine::holds_for_anyone(const std::string& digest) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) { return entry.has(digest); });
}

void Quarantine::expire(Time now) {
  std::erase_if(entries_, [now](const Entry& entry) { return entry.until <= now; });
}

std::optional<Time> Quarantine::next_expiry() const {
  return entries_.empty() ? std::nullopt
                          : std::optional(std::ranges::min_element(entries_, {}, &Entry::until)->until);
}

std::vector<messages::Quarantined> Quarantine::list(Time now) const {
  std::vector<messages::Quarantined> all;
  all.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    all.push_back({entry.tenant, entry.digests.empty() ? "" : entry.digests.front(), entry.request.empty(),
                   seconds_until(entry.until, now)});
  }
  return all;
}

}  // namespace lorafleet::scheduler
