// Wires the worker role together.
#include "worker/worker.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>

#include "hub/locate.h"
#include "model/quantization/scheme.h"
#include "model/weights_digest.h"
#include "monitoring/endpoint.h"
#include "worker/actor.h"
#include "worker/engine/memory_plan.h"
#include "worker/group/links.h"
#include "worker/metrics.h"

namespace lorafleet::worker {
namespace {

using std::chrono::milliseconds;

// A follower's own link to the scheduler may be down for this many timeouts while node 0's is up.
constexpr int kUnlinkedTimeouts = 3;

void check_has_rounded_inputs(const model::ModelSpec& spec) {
  for (const auto& formats : spec.quantization.formats) {
    for (const WeightFormat format : formats) {
      if (input_coding_for(format) != Coding::kFloat) return;
    }
  }
  throw InputError(
      "--quantize-activations needs FP8 or integer weights, other than GGUF's of 4 to 6 bits: add "
      "--quantization int8, or serve such a checkpoint");
}

model::ModelSpec read_checked_spec(const config::RoleSettings& role, const config::WorkerSettings& settings) {
  model::ModelSpec spec = model::read_spec(
      model::locate_model(role.model, role.revision, model::ModelFiles::kConfig), role.hf_overrides);
  round_at_load(spec, settings.quantization);
  if (settings.quantize_activations) check_has_rounded_inputs(spec);
  check_split(spec, settings);
  if (!settings.merge.empty()) check_mergeable(spec);
  return spec;
}

std::string rounding_of(const model::ModelSpec& spec, const config::WorkerSettings& settings) {
  return (spec.quantization.at_load ? "--quantization to " + spec.quantization.description
                                    : "no --quantization") +
         (settings.quantize_activations ? ", --quantize-activations" : "") +
         (settings.kv_cache_dtype == config::KvChoice::kFp8 ? ", --kv-cache-dtype fp8" : "");
}

std::string name_of(const config::WorkerSettings& settings) {
  if (!settings.name.empty()) return settings.name;
  if (!settings.group.empty()) return settings.group;
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{}-{}", host.data(), getpid());
}

messages::Register registration_of(const Shard& shard, int pages, const Trainer& trainer,
                                   const config::WorkerSettings& settings) {
  const kernels::StepLimits& limits = shard.setup.limits;
  return {.name = name_of(settings),
          .device = shard.backend->device_name(),
          .dtype = shard.setup.pages.dtype,
          .pages = pages,
          .page_tokens = shard.setup.pages.page_tokens,
          .max_rows = limits.max_rows,
          .max_logit_rows = limits.max_logit_rows,
          .max_slots = settings.max_running_requests,
          .max_model_len = limits.max_model_len,
          .max_row_groups = limits.max_row_groups,
          .merge = settings.merge,
          .tp = settings.tp,
          .fully_sharded = settings.fully_sharded,
          .cheap_rows = cheap_rows(shard.setup.spec, choose_device(settings.device)),
          .kv_type = shard.setup.pages.kv_type,
          .training_rows = trainer.step_rows(),
          .workspace_pages = trainer.workspace_pages(),
          .two_way_images = shard.setup.spec.vision && shard.setup.spec.vision->two_way,
          .whole_experts = shard.setup.tp_rank.whole_experts};
}

}  // namespace

struct Worker::State {
  State(const config::RoleSettings& role, const config::WorkerSettings& settings, const OnFatal& on_fatal)
      : shutdown(on_fatal),
        probes(open_probes(role)),
        spec(read_checked_spec(role, settings)),
        scheduler{.endpoint = settings.scheduler,
                  .kind = messages::PeerKind::kWorker,
                  .fingerprint = fingerprint_of(spec),
                  .timeout_ms = role.link_timeout_ms,
                  .keys = role.link_keys},
        group(form_group(role, settings)),
        shards(spec, role, settings, group_setup(settings), shutdown),
        base{.weights = [this] { return checkpoint ? &*checkpoint : nullptr; },
             .max_extra_vocab = role.max_extra_vocab},
        supplier(scheduler, DiskCache(settings.disk_cache_dir, settings.disk_cache_bytes),
                 shutdown.on_fatal()),
        loader(shards, base, supplier, settings.host_cache_bytes, shutdown.on_fatal()),
        pages(load(role, settings)),
        constraints(
            [role] { return model::locate_model(role.model, role.revision, model::ModelFiles::kText); },
            supplier, spec.vocab),
        ranks(shards, pages, milliseconds(settings.step_timeout_ms), shutdown.on_fatal()),
        merger(shards, base, supplier, ranks),
        images(shards, ranks, shutdown.on_fatal()),
        node(std::bind_front(&State::dial, this),
             registration_of(shards.first(), pages, ranks.first_trainer(), settings), ranks, loader, merger,
             {constraints, images, spec, base_classifier()}, shutdown) {
    if (group && !group->leads()) watch_content_link();
    started = true;
  }

  ~State() {
    shutdown.end(messages::kShutDown);
    probes.reset();
    supplier.stop();
  }

  // They answer from the start, as a download or the wait for a group may be long.
  std::unique_ptr<monitoring::Endpoint> open_probes(const config::RoleSettings& role) const {
    if (!role.metrics_port) return nullptr;
    return std::make_unique<monitoring::Endpoint>(
        role.host, *role.metrics_port,
        monitoring::Probes{
            .ready = [this] { return started && node.ready(); },
            .metrics = [this] { return metrics_text(started ? figures() : WorkerFigures{}); }});
  }

  std::unique_ptr<Group> form_group(const config::RoleSettings& role,
                                    const config::WorkerSettings& settings) {
    if (settings.nodes == 1) return nullptr;
    const config::Device device = choose_device(settings.device);
    const kernels::BackendSetup setup = choose_setup(spec, role, settings, device);
    // Check this now, because only node 0 greets the scheduler once the group has formed.
    open_weights(role, settings);
    Meeting meeting = meet(scheduler, role, settings, setup, device);
    return std::make_unique<Group>(std::move(meeting), settings, shutdown);
  }

  kernels::GroupSetup group_setup(const config::WorkerSettings& settings) const {
    if (!group) return {.node_ranks = settings.tp};
    return {.nodes = settings.nodes,
            .node_rank = settings.node_rank,
            .node_ranks = settings.tp / settings.nodes,
            .host = group->address(),
            .exchange = std::bind_front(&Group::exchange, group.get())};
  }

  void open_weights(const config::RoleSettings& role, const config::WorkerSettings& settings) {
    if (scheduler.weights) return;
    if (settings.load_format == config::LoadFormat::kDummy) {
      scheduler.weights = {.form = "--load-format dummy and " + rounding_of(spec, settings)};
      return;
    }
    const auto folder = model::locate_model(role.model, role.revision, model::ModelFiles::kWeights);
    checkpoint.emplace(folder, spec);
    scheduler.weights = {model::digest_weights(folder, role.digest_cache_dir), rounding_of(spec, settings)};
  }

  int load(const config::RoleSettings& role, const config::WorkerSettings& settings) {
    open_weights(role, settings);
    return shards.load(base.weights());
  }

  ClassifierHead base_classifier() const {
    if (spec.task.kind != model::TaskKind::kClassify) return nullptr;
    if (checkpoint) return head_of(checkpoint->classifier());
    return std::make_shared<const std::vector<float>>(spec.task.labels.size() * spec.hidden);
  }

  std::unique_ptr<Uplink> dial(messages::ConnectionEvents events) const {
    if (group) return dial_through(*group, scheduler, std::move(events));
    return std::make_unique<SchedulerLink>(scheduler, std::move(events));
  }

  // Otherwise the replica would take requests whose adapters never come.
  void watch_content_link() {
    content_watchdog = watch(
        kUnlinkedTimeouts * milliseconds(scheduler.timeout_ms),
        [this] { return node.ready() && !supplier.linked() ? Progress(0) : std::nullopt; },
        [this] { shutdown.fail("this node cannot reach the scheduler for adapters, though node 0 can"); });
  }

  WorkerFigures figures() const {
    return {.registered = node.registered(),
            .steps = node.steps(),
            .host_hits = loader.host_hits(),
            .disk_hits = supplier.disk_hits(),
            .fetches = supplier.fetches(),
            .encoded_images = images.encoded_images(),
            .image_hits = images.cache_hits()};
  }

  Shutdown shutdown;
  std::atomic<bool> started = false;
  std::unique_ptr<monitoring::Endpoint> probes;
  model::ModelSpec spec;
  messages::ConnectionSetup scheduler;
  std::optional<model::Checkpoint> checkpoint;  // Stays mapped: DoRA and merges read the pristine weights.
  std::unique_ptr<Group> group;                 // Null on one node.
  RankDevices shards;
  model::AdapterBase base;
  Supplier supplier;  // Before the weights, so that a malformed address is refused at once.
  Loader loader;
  int pages;
  Constraints constraints;  // Outlives the steps.
  StepRunner ranks;
  Merger merger;
  ImageEncoder images;
  WorkerActor node;
  std::jthread content_watchdog;
};

Worker::Worker(const config::RoleSettings& role, const config::WorkerSettings& settings,
               const OnFatal& on_fatal)
    : state_(std::make_unique<State>(role, settings, on_fatal)) {}

Worker::~Worker() = default;

void Worker::drain(milliseconds timeout) {
  if (state_->group) state_->group->expect_shutdown();
  state_->node.drain(timeout);
}

std::string describe_memory_plan(const config::RoleSettings& role, const config::WorkerSettings& settings) {
  return describe_plan(read_checked_spec(role, settings), role, settings);
}

int visible_gpus() { return kernels::cuda_device_count(); }

}  // namespace lorafleet::worker
