// Adds each request's events to four accounts: the gateway's, its tenant's, its adapter's and its version's.
#include "gateway/metrics/metrics.h"

#include <fmt/format.h>

#include <mutex>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "gateway/metrics/cluster.h"
#include "gateway/metrics/requests.h"
#include "monitoring/process.h"
#include "monitoring/roster.h"

namespace lorafleet::gateway {
namespace {

using SeriesTable = monitoring::Roster<Account>;
using Clock = std::chrono::steady_clock;

// No name has a label that starts with @.
constexpr const char* kOthers = "@other";
constexpr const char* kOperator = "@operator";
constexpr const char* kBase = "@base";

// With these buckets and the default number of series, adapters take up to 400 KiB of the text, tenants up
// to 170, and versions up to 60.
constexpr size_t kAdapterLabelBytes = 32;
constexpr size_t kTenantLabelBytes = 24;

std::string tenant_label(const std::string& tenant) {
  if (tenant.empty()) return kOperator;
  return monitoring::label_of(tenant.starts_with('@') ? "\\x40" + tenant.substr(1) : tenant);
}

// A stack is known by its names, in order of the alphabet.
std::string adapter_label(const std::vector<std::string>& versions) {
  std::set<std::string_view> names;
  for (const std::string_view version : versions) names.insert(version.substr(0, version.find('@')));
  return names.empty() ? kBase : monitoring::label_of(fmt::format("{}", fmt::join(names, ",")));
}

// Only a lone adapter has a version.
monitoring::Exposition::Labels version_labels(const std::vector<std::string>& versions,
                                              const std::string& tenant) {
  return {{"adapter", adapter_label(versions)},
          {"tenant", tenant},
          {"version", versions[0].substr(versions[0].find('@') + 1)}};
}

double seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

// An operator who asks for more series than the default gets room for them.
size_t scrape_budget(const MetricsSetup& setup) {
  const MetricsSetup usual;
  return monitoring::kScrapeBytes *
         std::max({1.0, 1.0 * setup.adapters / usual.adapters, 1.0 * setup.tenants / usual.tenants});
}

}  // namespace

struct Metrics::State {
  explicit State(MetricsSetup given) : setup(std::move(given)) {}

  const MetricsSetup setup;
  const uint32_t id = std::random_device()();
  std::mutex mutex;
  Totals totals;
  SeriesTable tenants = SeriesTable(setup.tenants, kTenantLabelBytes, {{"tenant", kOthers}});
  SeriesTable adapters =
      SeriesTable(setup.adapters, kAdapterLabelBytes, {{"adapter", kOthers}, {"tenant", kOthers}});
  SeriesTable versions = SeriesTable((setup.adapters + 4) / 5, kAdapterLabelBytes,
                                     {{"adapter", kOthers}, {"tenant", kOthers}, {"version", kOthers}});
};

Metrics::Metrics(MetricsSetup setup) : state_(std::make_unique<State>(std::move(setup))) {}

Metrics::~Metrics() = default;

void Metrics::count_request(int status, const std::string& tenant) {
  const std::lock_guard lock(state_->mutex);
  ++state_->totals.statuses[status];
  SeriesTable& tenants = state_->tenants;
  tenants.figures_of(*tenants.enter({{"tenant", tenant_label(tenant)}}, Clock::now())).count_request(status);
}

void Metrics::count_resumed() {
  const std::lock_guard lock(state_->mutex);
  ++state_->totals.resumed;
}

Traffic Metrics::traffic() const {
  const std::lock_guard lock(state_->mutex);
  const Account& all = state_->totals.all;
  const auto waits_in = [](const monitoring::Histogram& histogram) {
    return Traffic::Waits{std::reduce(histogram.counts().begin(), histogram.counts().end()), histogram.sum()};
  };
  return {state_->id, all.prompt_tokens, all.generated_tokens, waits_in(all.first_token),
          waits_in(all.next_token)};
}

std::string Metrics::text(const std::optional<messages::ClusterStatus>& status, const CatalogMirror& catalog,
                          int parked) const {
  monitoring::Exposition out(scrape_budget(state_->setup));
  monitoring::add_process(out);
  {
    const std::lock_guard lock(state_->mutex);
    add_totals(state_->totals, out);
    state_->tenants.for_each(
        [&](const auto& labels, const Account& account) { add_account("tenant", account, labels, out); });
    state_->adapters.for_each(
        [&](const auto& labels, const Account& account) { add_account("adapter", account, labels, out); });
    state_->versions.for_each(
        [&](const auto& labels, const Account& account) { add_version(account, labels, out); });
  }
  add_cluster(status, catalog, parked, out);
  if (const SchedulerSeries& add_scheduler = state_->setup.scheduler_series; status) {
    if (add_scheduler) {
      add_scheduler(*status, out);
    } else {
      out.gauge("lorafleet_desired_replicas", "The replicas that the scheduler asks for.",
                status->desired_replicas);
    }
  }
  return out.text();
}

struct RequestMeter::State {
  // Call these with the lock held.
  std::span<Account*> accounts() {
    found = {&shared.totals.all, &shared.tenants.figures_of(*tenant), &shared.adapters.figures_of(*adapter),
             version ? &shared.versions.figures_of(*version) : nullptr};
    return std::span(found).first(version ? 4 : 3);
  }

  void count_request(int status) {
    ++shared.totals.statuses[status];
    for (Account* account : accounts()) account->count_request(status);
  }

  Metrics::State& shared;
  bool background = false;
  int choices_per_prompt = 1;
  Time arrival;
  std::vector<std::optional<Time>> last_token;  // Of each choice.
  int64_t uncounted_prompt = 0;
  std::shared_ptr<SeriesTable::Member> tenant;
  std::shared_ptr<SeriesTable::Member> adapter;
  std::shared_ptr<SeriesTable::Member> version;  // Null for the base and for a stack.
  std::array<Account*, 4> found = {};
};

RequestMeter::RequestMeter(Metrics& metrics, const MeteredRequest& request)
    : state_(std::make_unique<State>(
          State{*metrics.state_, request.background, request.choices_per_prompt, request.arrival})) {
  const std::string tenant = tenant_label(request.tenant);
  const std::string adapter = adapter_label(request.versions);
  Metrics::State& shared = state_->shared;
  const std::lock_guard lock(shared.mutex);
  state_->tenant = shared.tenants.enter({{"tenant", tenant}}, request.arrival);
  state_->adapter = shared.adapters.enter({{"adapter", adapter}, {"tenant", tenant}}, request.arrival);
  // The places are few, so only the two sides of a canary compete for them.
  if (request.versions.size() == 1)
    state_->version = shared.versions.enter(version_labels(request.versions, tenant), request.arrival,
                                            request.has_canary ? 1 : 0);
}

RequestMeter::~RequestMeter() = default;

void RequestMeter::begin(int64_t prompt_tokens) { state_->uncounted_prompt = prompt_tokens; }

void RequestMeter::on_progress(int choice, const messages::Progress& progress, int generated, Time now) {
  if (choice >= std::ssize(state_->last_token)) state_->last_token.resize(choice + 1);
  const std::optional<Time> last = state_->last_token[choice];
  if (generated > 0) state_->last_token[choice] = now;
  const bool first = generated > 0 && !last;
  const int64_t prompt_tokens = std::exchange(state_->uncounted_prompt, 0);
  const std::lock_guard lock(state_->shared.mutex);
  for (Account* account : state_->accounts()) {
    account->generated_tokens += generated;
    account->prompt_tokens += prompt_tokens;
    // A prompt counts once, however many choices it has.
    if (first && choice % state_->choices_per_prompt == 0) account->cached_tokens += progress.cached_tokens;
    if (state_->background) continue;
    account->preemptions += progress.preemptions;
    account->load_wait_us += progress.load_us;
    if (first) {
      account->queue.observe(progress.queued_us / 1e6);
      account->first_token.observe(seconds(now - state_->arrival));
    } else if (generated > 0) {
      account->next_token.observe(seconds(now - *last) / generated, generated);
    }
  }
}

void RequestMeter::succeed(Time now) {
  if (state_->background) return;
  const std::lock_guard lock(state_->shared.mutex);
  state_->count_request(200);
  state_->shared.totals.duration.observe(seconds(now - state_->arrival));
  for (Account* account : state_->accounts()) account->prompt_tokens += state_->uncounted_prompt;
}

void RequestMeter::fail(int status) {
  if (state_->background) return;
  const std::lock_guard lock(state_->shared.mutex);
  state_->count_request(status);
}

}  // namespace lorafleet::gateway
