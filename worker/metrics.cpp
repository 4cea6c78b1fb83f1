// Names the worker's series.
#include "worker/metrics.h"

#include "base/logging.h"
#include "monitoring/process.h"

namespace lorafleet::worker {

std::string metrics_text(const WorkerFigures& figures) {
  monitoring::Exposition out;
  monitoring::add_process(out);
  out.gauge("lorafleet_worker_registered", "1 while its replica is registered.", figures.registered ? 1 : 0);
  out.counter("lorafleet_worker_steps_total", "Steps that this worker has run.", figures.steps);
  out.counter("lorafleet_worker_adapter_host_hits_total", "Adapters placed straight from the host cache.",
              figures.host_hits);
  out.counter("lorafleet_worker_adapter_disk_hits_total", "Adapters read from the worker's disk.",
              figures.disk_hits);
  out.counter("lorafleet_worker_adapter_fetches_total", "Adapters fetched from the scheduler.",
              figures.fetches);
  out.counter("lorafleet_worker_encoded_images_total", "Images that went through the tower.",
              figures.encoded_images);
  out.counter("lorafleet_worker_image_hits_total", "Images whose features were at hand.", figures.image_hits);
  return out.text();
}

void log_openings(const messages::Step& step) {
  for (const messages::SlotOpening& opening : step.openings) {
    log_request(spdlog::level::debug, opening.trace, "step {} opens slot {} with {} tokens", step.number,
                opening.slot, opening.tokens.size());
  }
}

}  // namespace lorafleet::worker
