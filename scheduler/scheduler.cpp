// Wires the scheduler role together.
#include "scheduler/scheduler.h"

#include <spdlog/spdlog.h>

#include "hub/locate.h"
#include "model/checkpoint.h"
#include "model/weights_digest.h"
#include "monitoring/endpoint.h"
#include "scheduler/actors/switchboard.h"
#include "scheduler/cluster/weights.h"
#include "scheduler/jobs/service.h"
#include "scheduler/training/service.h"

namespace lorafleet::scheduler {
namespace {

// The scheduler needs the base's weights and tokenizer only for an adapter that comes with copies of them.
BaseModel base_model(const config::RoleSettings& role, const model::ModelSpec& spec) {
  const auto folder = [role](model::ModelFiles files) {
    return model::locate_model(role.model, role.revision, files);
  };
  const auto opener = [&](model::ModelFiles files, model::WeightPart part) {
    return [folder, spec, files, part, opened = std::make_shared<std::optional<model::Checkpoint>>()] {
      if (*opened) (*opened)->release_pages();
      return *opened ? &**opened : &opened->emplace(folder(files), spec, part);
    };
  };
  return {.spec = spec,
          .revision = role.revision,
          .adapters = {.name = role.model,
                       .weights = opener(model::ModelFiles::kWeights, model::WeightPart::kAll),
                       .max_extra_vocab = role.max_extra_vocab,
                       .ends = opener(model::ModelFiles::kEnds, model::WeightPart::kEnds)},
          .text_folder = [folder] { return folder(model::ModelFiles::kText); }};
}

// Empty if the scheduler has only the model's small files.
std::string own_digest(const std::filesystem::path& folder, const config::RoleSettings& role) try {
  return model::digest_weights(folder, role.digest_cache_dir);
} catch (const InputError& error) {
  spdlog::debug("the scheduler has no weights of its own: {}", error.what());
  return "";
}

ClusterWeights settle_weights(Store& store, const std::string& own, const std::string& accepted) {
  // With no adapter stored, the scheduler's own weights change the meaning of no name.
  const bool is_free = !own.empty() && !store.has_adapters();
  ClusterWeights weights({.own = own, .stored = is_free ? "" : store.base_digest(), .accepted = accepted});
  store.set_base_digest(weights.digest());
  return weights;
}

std::unique_ptr<Router> open_router(Store& store, StoredAdapters& stored, const RouterLimits& limits) {
  auto router = std::make_unique<Router>(limits);
  const StoreChange catalog = store.open();
  for (const messages::CatalogEntry& entry : catalog.names.added) {
    const messages::AdapterVersion* active = find_version(entry, entry.active);
    if (entry.tenant.empty() && !entry.disabled && active != nullptr && active->summary.error.empty())
      stored.shared.push_back(entry.name);
  }
  stored.others = catalog.names.added.size() - stored.shared.size();
  spdlog::info("adapters in the catalog: {}", catalog.names.added.size());
  router->on_store_change(catalog, std::chrono::steady_clock::now());
  return router;
}

ScalingPolicy scaling_policy(const config::SchedulerSettings& settings) {
  return {.min_replicas = settings.min_replicas,
          .max_replicas = settings.max_replicas,
          .target_requests = settings.target_requests,
          .up_after = std::chrono::milliseconds(settings.scale_up_ms),
          .down_after = std::chrono::milliseconds(settings.scale_down_ms)};
}

}  // namespace

struct Scheduler::State {
  State(const config::RoleSettings& role, const config::SchedulerSettings& settings)
      : model_folder(model::locate_model(role.model, role.revision, model::ModelFiles::kConfig)),
        spec(model::read_spec(model_folder, role.hf_overrides)),
        listener({.endpoint = settings.listen,
                  .fingerprint = fingerprint_of(spec),
                  .timeout_ms = role.link_timeout_ms,
                  .keys = role.link_keys,
                  .objection_to = [this](const messages::Hello& hello) { return objection_to(hello); }}),
        store(settings, base_model(role, spec)),
        jobs(settings.data_dir, store.room()),
        training(settings.data_dir, base_model(role, spec), store),
        weights(settle_weights(store, own_digest(model_folder, role), settings.new_base)),
        switchboard(listener, store, jobs, training,
                    open_router(store, stored,
                                {.vocab = spec.vocab,
                                 .max_model_len = context_length(spec, role.max_model_len),
                                 .max_waiting_requests = settings.max_waiting_requests,
                                 .quarantine = std::chrono::milliseconds(settings.quarantine_ms)}),
                    spec,
                    {.steps_in_flight = settings.steps_in_flight,
                     .overdue = std::chrono::milliseconds(settings.overdue_ms),
                     .prefix_cache = settings.prefix_cache,
                     .speculation = settings.speculation},
                    scaling_policy(settings)) {
    switchboard.start();
    if (role.metrics_port) {
      probes.emplace(
          role.host, *role.metrics_port,
          monitoring::Probes{.ready = [] { return true; },
                             .metrics = [this] { return switchboard.metrics().text(switchboard.status()); }});
    }
  }

  std::optional<std::string> objection_to(const messages::Hello& hello) {
    if (!hello.weights) return std::nullopt;
    return weights.objection_to(*hello.weights,
                                [this](const std::string& digest) { switchboard.save({kBaseFact, digest}); });
  }

  std::filesystem::path model_folder;
  model::ModelSpec spec;
  messages::Listener listener;
  Store store;
  JobService jobs;  // After the store, which locks the folder.
  TrainingService training;
  ClusterWeights weights;
  StoredAdapters stored;
  Switchboard switchboard;
  std::optional<monitoring::Endpoint> probes;
};

Scheduler::Scheduler(const config::RoleSettings& role, const config::SchedulerSettings& settings)
    : state_(std::make_unique<State>(role, settings)) {}

Scheduler::~Scheduler() = default;

const Metrics& Scheduler::metrics() const { return state_->switchboard.metrics(); }

int Scheduler::desired_replicas() const { return state_->switchboard.desired_replicas(); }

const StoredAdapters& Scheduler::stored_adapters() const { return state_->stored; }

std::string Scheduler::endpoint() const { return state_->listener.endpoint(); }

}  // namespace lorafleet::scheduler
