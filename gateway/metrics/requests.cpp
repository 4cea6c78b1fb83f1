// Writes accounts as series.
#include "gateway/metrics/requests.h"

namespace lorafleet::gateway {
namespace {

using monitoring::Exposition;

constexpr const char* kQueueHelp = "How long a choice waited for a replica, a slot and pages.";
constexpr const char* kFirstTokenHelp = "From a request's arrival to a choice's first token.";
constexpr const char* kNextTokenHelp = "Between a choice's tokens.";

void add_outcomes(const std::string& name, const std::string& help, const Outcomes& outcomes,
                  Exposition::Labels labels, Exposition& out) {
  constexpr std::array kNames = {"ok", "failed", "throttled", "client"};
  labels.push_back({"outcome", ""});
  for (size_t i = 0; i < outcomes.size(); ++i) {
    labels.back().value = kNames[i];
    out.counter(name, help, outcomes[i], labels);
  }
}

void add_counts(const std::string& prefix, const Account& account, const Exposition::Labels& labels,
                Exposition& out) {
  out.counter(prefix + "prompt_tokens_total", "Prompt tokens taken.", account.prompt_tokens, labels);
  out.counter(prefix + "cached_tokens_total", "Prompt tokens that the prefix cache held.",
              account.cached_tokens, labels);
  out.counter(prefix + "generated_tokens_total", "Tokens generated.", account.generated_tokens, labels);
  out.counter(prefix + "load_wait_seconds_total", "How long admitted choices waited for adapters to load.",
              account.load_wait_us / 1e6, labels);
  out.counter(prefix + "preemptions_total", "How often choices lost their pages.", account.preemptions,
              labels);
}

}  // namespace

Outcome outcome_of(int status) {
  if (status == 200) return Outcome::kOk;
  if (status == 429) return Outcome::kThrottled;
  return status >= 500 ? Outcome::kFailed : Outcome::kClient;
}

void add_totals(const Totals& totals, Exposition& out) {
  for (const auto& [status, count] : totals.statuses) {
    out.counter("lorafleet_requests_total",
                "Completion and chat requests, by how they ended; 499 if the client left.", count,
                {{"status", std::to_string(status)}});
  }
  out.counter("lorafleet_resumed_requests_total", "Choices submitted again after the link broke.",
              totals.resumed);
  add_counts("lorafleet_", totals.all, {}, out);
  out.histogram("lorafleet_queue_seconds", kQueueHelp, totals.all.queue);
  out.histogram("lorafleet_time_to_first_token_seconds", kFirstTokenHelp, totals.all.first_token);
  out.histogram("lorafleet_time_between_tokens_seconds", kNextTokenHelp, totals.all.next_token);
  out.histogram("lorafleet_request_duration_seconds", "From arrival to the end of a request that succeeds.",
                totals.duration);
}

void add_account(const std::string& kind, const Account& account, const Exposition::Labels& labels,
                 Exposition& out) {
  const std::string prefix = "lorafleet_" + kind + "_";
  add_outcomes(prefix + "requests_total", "Requests, by how they ended.", account.outcomes, labels, out);
  add_counts(prefix, account, labels, out);
  out.histogram(prefix + "queue_seconds", kQueueHelp, account.queue, labels);
  out.histogram(prefix + "first_token_seconds", kFirstTokenHelp, account.first_token, labels);
  out.histogram(prefix + "next_token_seconds", kNextTokenHelp, account.next_token, labels);
}

void add_version(const Account& account, const Exposition::Labels& labels, Exposition& out) {
  add_outcomes("lorafleet_version_requests_total", "Requests, by how they ended.", account.outcomes, labels,
               out);
  out.counter("lorafleet_version_generated_tokens_total", "Tokens generated.", account.generated_tokens,
              labels);
  out.histogram("lorafleet_version_first_token_seconds", kFirstTokenHelp, account.first_token, labels);
  out.histogram("lorafleet_version_next_token_seconds", kNextTokenHelp, account.next_token, labels);
}

}  // namespace lorafleet::gateway
