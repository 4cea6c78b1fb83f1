// A batch is answered once every name in its file has been pinned to what it means now.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>

#include "gateway/api/json_text.h"
#include "gateway/jobs/client.h"
#include "gateway/jobs/lines.h"
#include "gateway/jobs/objects.h"
#include "gateway/routes/jobs.h"

namespace lorafleet::gateway {
namespace {

std::optional<messages::jobs::AloneAdapter> pinned_form_of(
    const std::optional<messages::AdapterVersion>& alone) {
  if (!alone) return std::nullopt;
  const messages::ContentSummary& summary = alone->summary;
  return {{alone->digest, summary.vocab, summary.text_files, summary.text_digest, summary.own_tokens,
           summary.task}};
}

namespace jobs = messages::jobs;
using Verb = jobs::Command::Verb;

constexpr size_t kMaxIdBytes = 120;
constexpr int64_t kMaxWindowS = 30 * 24 * 3600;
constexpr int kUsualListed = 20;
constexpr int kMaxListed = 100;

std::string job_json(const jobs::Answer& answer) { return json_of(answer.jobs.at(0)); }

// 0 unless it is a number and a unit.
int64_t seconds_in(std::string_view window) {
  constexpr std::pair<std::string_view, int> kUnits[] = {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 24 * 3600}};
  int count = 0;
  const std::string_view unit(std::from_chars(window.begin(), window.end(), count).ptr, window.end());
  for (const auto& [name, seconds] : kUnits) {
    if (unit == name) return int64_t{count} * seconds;
  }
  return 0;
}

int read_lifetime(const Field& policy) {
  if (!policy.present()) return 0;
  if (policy["anchor"].text().value_or("created_at") != "created_at")
    policy["anchor"].expected(R"("created_at")");
  return *policy["seconds"].required().integer(kMinFileLifetimeS, kMaxFileLifetimeS);
}

jobs::Terms read_terms(const Field& body) {
  jobs::Terms terms{.input_file = std::string(*body["input_file_id"].required().text(kMaxIdBytes)),
                    .endpoint = std::string(*body["endpoint"].required().text()),
                    .window = std::string(body["completion_window"].text(kMaxIdBytes).value_or("24h")),
                    .metadata = read_metadata(body["metadata"]),
                    .output_lifetime_s = read_lifetime(body["output_expires_after"])};
  if (std::ranges::count(kJobEndpoints, terms.endpoint) == 0)
    body["endpoint"].expected(fmt::format("one of {}", fmt::join(kJobEndpoints, ", ")));
  terms.window_s = seconds_in(terms.window);
  if (terms.window_s < 1 || terms.window_s > kMaxWindowS)
    body["completion_window"].expected(R"(from "1s" to "30d", in s, m, h or d)");
  return terms;
}

// A bare name is its active version: a job never draws a canary.
jobs::Pin pin_of(const jobs::Choice& choice, const JobClient& client, const CatalogMirror& catalog) {
  try {
    ModelChoice named = choice_from(choice.text, client.services.model->name);
    named.tenant = client.tenant;
    named.model = client.services.model->without_alias(named.model);
    const ResolvedAdapters resolved = catalog.resolve(named);
    return {.choice = choice.id,
            .adapters = resolved.adapters,
            .versions = resolved.versions,
            .alone = pinned_form_of(resolved.alone),
            .needs_key = !client.by_operator};
  } catch (const ApiError& error) {
    return {.choice = choice.id, .error_status = error.status(), .error = error.what()};
  }
}

void submit(const std::shared_ptr<JobClient>& client, jobs::Call::Body step) {
  client->ask(std::move(step), [client](Relay& relay, const jobs::Answer& answer) {
    client->unfinished = answer.id;
    if (!answer.jobs.empty()) return client->exchange->reply(json_response(job_json(answer)));
    if (client->exchange->closed()) return;
    jobs::PinChoices pins{.job = answer.id};
    for (const jobs::Choice& choice : answer.choices)
      pins.pins.push_back(pin_of(choice, *client, relay.catalog()));
    submit(client, std::move(pins));
  });
}

}  // namespace

void create_batch(const Services& services, const Call& call) {
  submit(std::make_shared<JobClient>(services, call), jobs::BeginJob{read_terms(body_of(services, call))});
}

void list_batches(const Services& services, const Call& call) {
  std::make_shared<JobClient>(services, call)
      ->answer_with(jobs::ListJobs{page_of(call, kUsualListed, kMaxListed)}, list_json);
}

void show_batch(const Services& services, const Call& call) {
  const auto [id, rest] = split_path(call, kBatchPrefix);
  if (!rest.empty()) throw_no_route(call);
  std::make_shared<JobClient>(services, call)->answer_with(jobs::Command{Verb::kShowJob, id}, job_json);
}

void cancel_batch(const Services& services, const Call& call) {
  const auto [id, rest] = split_path(call, kBatchPrefix);
  if (rest != "/cancel") throw_no_route(call);
  std::make_shared<JobClient>(services, call)->answer_with(jobs::Command{Verb::kCancelJob, id}, job_json);
}

}  // namespace lorafleet::gateway
