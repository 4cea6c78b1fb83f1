// Wires the worker role together.
#include "worker/worker.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>

#include "model/hub.h"
#include "monitoring/endpoint.h"
#include "worker/memory_plan.h"
#include "worker/metrics.h"
#include "worker/node.h"

namespace lorafleet::worker {
namespace {

// A back end with nothing loaded yet, known to have room for the model.
struct PlannedDevice {
  PlannedDevice(const config::RoleSettings& role, const config::WorkerSettings& settings)
      : kind(choose_device(settings.device)),
        setup(choose_setup(
            model::read_spec(model::locate_model(role.model, role.revision, model::ModelFiles::kConfig)),
            role, settings, kind)),
        backend(kind == config::Device::kCuda ? make_cuda_backend(setup) : make_cpu_backend(setup)),
        memory(backend->memory()),
        pages(plan_pool_pages(setup, settings, kind, memory)) {}

  config::Device kind;
  kernels::BackendSetup setup;
  std::unique_ptr<kernels::Backend> backend;
  kernels::DeviceMemory memory;
  int pages;
};

Decoder load_decoder(PlannedDevice& device, const config::RoleSettings& role,
                     const config::WorkerSettings& settings, std::optional<model::Checkpoint>& checkpoint) {
  const kernels::BackendSetup& setup = device.setup;
  if (settings.load_format != config::LoadFormat::kDummy) {
    checkpoint.emplace(model::locate_model(role.model, role.revision, model::ModelFiles::kWeights),
                       setup.spec);
  }
  spdlog::info("loading {} of {} weights on {}", format_bytes(weight_bytes(setup)),
               name_of(setup.pages.dtype), device.backend->device_name());
  Decoder decoder(*device.backend, setup.spec, checkpoint ? &*checkpoint : nullptr);
  // The activations and the weights' padding have taken their part by now.
  kernels::DeviceMemory memory = device.backend->memory();
  memory.free_bytes += weight_bytes(setup);
  device.pages = plan_pool_pages(setup, settings, device.kind, memory);
  device.backend->make_pool(device.pages);
  spdlog::info("the pool is {}", describe_pool(setup.pages, device.pages));
  return decoder;
}

std::string default_name() {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{}-{}", host.data(), getpid());
}

messages::Register registration_of(const PlannedDevice& device, const config::WorkerSettings& settings) {
  const kernels::StepLimits& limits = device.setup.limits;
  return {.name = settings.name.empty() ? default_name() : settings.name,
          .device = device.backend->device_name(),
          .dtype = device.setup.pages.dtype,
          .pages = device.pages,
          .page_tokens = device.setup.pages.page_tokens,
          .max_rows = limits.max_rows,
          .max_logit_rows = limits.max_logit_rows,
          .max_slots = limits.max_slots,
          .max_model_len = limits.max_model_len,
          .max_row_groups = limits.max_row_groups,
          .merge = settings.merge};
}

}  // namespace

struct Worker::State {
  State(const config::RoleSettings& role, const config::WorkerSettings& settings, const OnFatal& on_fatal)
      : device(role, settings),
        scheduler{.endpoint = settings.scheduler,
                  .kind = messages::PeerKind::kWorker,
                  .fingerprint = fingerprint_of(device.setup.spec),
                  .timeout_ms = role.link_timeout_ms,
                  .keys = role.link_keys},
        base{.weights = [this] { return checkpoint ? &*checkpoint : nullptr; },
             .max_extra_vocab = role.max_extra_vocab},
        supplier(scheduler, DiskCache(settings.disk_cache_dir, settings.disk_cache_bytes), on_fatal),
        loader(*device.backend, device.setup, base, supplier, settings.host_cache_bytes, on_fatal),
        decoder(load_decoder(device, role, settings, checkpoint)),
        constraints(
            [role] { return model::locate_model(role.model, role.revision, model::ModelFiles::kText); },
            supplier),
        rank(decoder, on_fatal),
        merger(*device.backend, device.setup.spec, base, supplier, rank),
        node(scheduler, registration_of(device, settings), rank, loader, merger, constraints, on_fatal) {
    if (role.metrics_port) {
      probes.emplace(role.host, *role.metrics_port,
                     monitoring::Probes{.ready = [this] { return node.ready(); },
                                        .metrics = [this] { return metrics(); }});
    }
  }

  ~State() { supplier.stop(); }

  std::string metrics() const {
    return metrics_text({.registered = node.ready(),
                         .steps = node.steps(),
                         .host_hits = loader.host_hits(),
                         .disk_hits = supplier.disk_hits(),
                         .fetches = supplier.fetches()});
  }

  PlannedDevice device;
  messages::ConnectionSetup scheduler;
  std::optional<model::Checkpoint> checkpoint;  // Stays mapped: DoRA and merges read the pristine weights.
  model::AdapterBase base;
  Supplier supplier;  // Before the weights, so that a malformed address is refused at once.
  Loader loader;
  Decoder decoder;
  Constraints constraints;  // Outlives the steps.
  Rank rank;
  Merger merger;
  Node node;
  std::optional<monitoring::Endpoint> probes;
};

Worker::Worker(const config::RoleSettings& role, const config::WorkerSettings& settings,
               const OnFatal& on_fatal)
    : state_(std::make_unique<State>(role, settings, on_fatal)) {}

Worker::~Worker() = default;

void Worker::drain(std::chrono::milliseconds timeout) { state_->node.drain(timeout); }

std::string describe_memory_plan(const config::RoleSettings& role, const config::WorkerSettings& settings) {
  const PlannedDevice device(role, settings);
  return fmt::format(
      "device      {}, {} free of {}\nweights     {} in {}\npool        {}\nhost cache  up to {}\n",
      device.backend->device_name(), format_bytes(device.memory.free_bytes),
      format_bytes(device.memory.total_bytes), format_bytes(weight_bytes(device.setup)),
      name_of(device.setup.pages.dtype), describe_pool(device.setup.pages, device.pages),
      format_bytes(settings.host_cache_bytes));
}

int visible_gpus() { return kernels::cuda_device_count(); }

}  // namespace lorafleet::worker
