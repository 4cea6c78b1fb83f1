// Wires the scheduler role together.
#include "scheduler/scheduler.h"

#include "hub/locate.h"
#include "model/checkpoint.h"
#include "monitoring/endpoint.h"
#include "scheduler/actors/switchboard.h"
#include "scheduler/cluster/weights.h"
#include "scheduler/jobs/service.h"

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

std::unique_ptr<Router> open_router(Store& store, const RouterLimits& limits) {
  auto router = std::make_unique<Router>(limits);
  router->on_store_change(store.open(), std::chrono::steady_clock::now());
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
        spec(model::read_spec(model_folder)),
        listener(
            {.endpoint = settings.listen,
             .fingerprint = fingerprint_of(spec),
             .timeout_ms = role.link_timeout_ms,
             .keys = role.link_keys,
             .objection_to_weights = [this](const auto& sample) { return weights.objection_to(sample); }}),
        store(settings, base_model(role, spec)),
        jobs(settings.data_dir),
        weights(model_folder, fingerprint_of(spec), settings.data_dir),
        switchboard(listener, store, jobs,
                    open_router(store, {.vocab = spec.vocab,
                                        .max_model_len = context_length(spec, role.max_model_len),
                                        .max_waiting_requests = settings.max_waiting_requests,
                                        .quarantine = std::chrono::milliseconds(settings.quarantine_ms)}),
                    spec,
                    {.steps_in_flight = settings.steps_in_flight,
                     .overdue = std::chrono::milliseconds(settings.overdue_ms),
                     .prefix_cache = settings.prefix_cache},
                    scaling_policy(settings)) {
    if (role.metrics_port) {
      probes.emplace(
          role.host, *role.metrics_port,
          monitoring::Probes{.ready = [] { return true; },
                             .metrics = [this] { return switchboard.metrics().text(switchboard.status()); }});
    }
  }

  std::filesystem::path model_folder;
  model::ModelSpec spec;
  messages::Listener listener;
  Store store;
  JobService jobs;  // After the store, which locks the folder.
  ClusterWeights weights;
  Switchboard switchboard;
  std::optional<monitoring::Endpoint> probes;
};

Scheduler::Scheduler(const config::RoleSettings& role, const config::SchedulerSettings& settings)
    : state_(std::make_unique<State>(role, settings)) {}

Scheduler::~Scheduler() = default;

const Metrics& Scheduler::metrics() const { return state_->switchboard.metrics(); }

int Scheduler::desired_replicas() const { return state_->switchboard.desired_replicas(); }

std::string Scheduler::endpoint() const { return state_->listener.endpoint(); }

}  // namespace lorafleet::scheduler
