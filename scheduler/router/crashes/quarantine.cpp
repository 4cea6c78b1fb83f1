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
  return sha.add(submit.constraint.text).finish();
}

}  // namespace

void Quarantine::add_adapter(const std::string& tenant, const std::string& digest, Time until) {
  adapters_[{tenant, digest}] = until;
}

void Quarantine::add_request(const messages::Submit& submit, Time until) {
  requests_[{submit.tenant, hash_of(submit)}] = until;
}

std::optional<std::string> Quarantine::objection_to(const messages::Submit& submit, Time now) const {
  const auto seconds_left = [&](const Entries& entries, const std::string& key) {
    const auto found = entries.find({submit.tenant, key});
    return found == entries.end() ? 0 : std::chrono::ceil<std::chrono::seconds>(found->second - now).count();
  };
  if (!adapters_.empty()) {
    for (const messages::AdapterChoice& choice : submit.adapters) {
      if (const auto left = seconds_left(adapters_, choice.digest); left > 0) {
        return fmt::format(
            "the adapter with digest {} crashed a worker while it ran alone, and is quarantined for {} s "
            "more",
            choice.digest, left);
      }
    }
  }
  if (const auto left = requests_.empty() ? 0 : seconds_left(requests_, hash_of(submit)); left > 0) {
    return fmt::format("this request crashed a worker while it ran alone, and is quarantined for {} s more",
                       left);
  }
  return std::nullopt;
}

bool Quarantine::holds_for_anyone(const std::string& digest) const {
  return std::ranges::any_of(adapters_, [&](const auto& entry) { return entry.first.second == digest; });
}

void Quarantine::expire(Time now) {
  for (Entries* entries : {&adapters_, &requests_})
    std::erase_if(*entries, [now](const auto& entry) { return entry.second <= now; });
}

std::optional<Time> Quarantine::next_expiry() const {
  std::optional<Time> next;
  for (const Entries* entries : {&adapters_, &requests_}) {
    for (const auto& [key, until] : *entries) next = std::min(next.value_or(until), until);
  }
  return next;
}

std::vector<messages::Quarantined> Quarantine::list() const {
  std::vector<messages::Quarantined> all;
  all.reserve(adapters_.size() + requests_.size());
  for (const auto& [key, until] : adapters_) all.push_back({key.first, key.second});
  for (const auto& [key, until] : requests_) all.push_back({key.first, ""});
  return all;
}

}  // namespace lorafleet::scheduler
