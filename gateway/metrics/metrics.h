// The gateway's /metrics: its own counts and times, in all and by tenant and adapter, and the cluster's
// figures.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gateway/models/catalog_mirror.h"
#include "messages/requests.gen.h"

namespace lorafleet::monitoring {
class Exposition;
}

namespace lorafleet::gateway {

// Adds the series of a scheduler in the same process. It must not block.
using SchedulerSeries = std::function<void(const messages::ClusterStatus&, monitoring::Exposition&)>;

struct MetricsSetup {
  int adapters = 100;  // So many have series of their own.
  int tenants = 50;
  SchedulerSeries scheduler_series;
};

// What one gateway has served since its start.
struct Traffic {
  struct Waits {
    uint64_t count = 0;
    double seconds = 0;
  };

  uint32_t gateway_id = 0;  // Counts can be compared only if this is the same.
  uint64_t prompt_tokens = 0;
  uint64_t generated_tokens = 0;
  Waits first_token;
  Waits next_token;
};

// Any thread may call any method.
class Metrics {
 public:
  explicit Metrics(MetricsSetup setup = {});
  ~Metrics();

  // One that ended before it had a RequestMeter.
  void count_request(int status, const std::string& tenant = {});
  void count_resumed();
  Traffic traffic() const;

  // `status` is nullopt without a scheduler, and `parked` choices wait at the gateway for one.
  std::string text(const std::optional<messages::ClusterStatus>& status, const CatalogMirror& catalog,
                   int parked) const;

 private:
  friend class RequestMeter;
  struct State;
  std::unique_ptr<State> state_;
};

struct MeteredRequest {
  std::string tenant;                 // Empty for an operator.
  std::vector<std::string> versions;  // NAME@VERSION of its adapters.
  bool has_canary = false;
  bool background = false;  // A job's line waits and is retried by design, so only its tokens count.
  int choices_per_prompt = 1;
  std::chrono::steady_clock::time_point arrival;
};

// Counts and times one request. One thread at a time may use it.
class RequestMeter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  RequestMeter(Metrics& metrics, const MeteredRequest& request);
  ~RequestMeter();

  void begin(int64_t prompt_tokens);  // They count once the request has got anywhere.
  // For every Progress; `generated` of its tokens are new to the choice.
  void on_progress(int choice, const messages::Progress& progress, int generated, Time now);
  // One of these ends it, whether it has begun or not.
  void succeed(Time now);
  void fail(int status);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::gateway
