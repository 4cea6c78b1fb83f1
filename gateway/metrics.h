// The gateway's /metrics: its own counts and times, and the cluster's figures.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "gateway/catalog.h"
#include "messages/requests.h"

namespace lorafleet::gateway {

// Any thread may call any method.
class Metrics {
 public:
  using Seconds = std::chrono::duration<double>;

  Metrics();
  ~Metrics();

  void count_request(int status);
  void count_prompt_tokens(int64_t count);
  void count_generated_tokens(int count);
  void count_resumed();
  void time_first_token(Seconds time);
  void time_next_token(Seconds time);
  void time_request(Seconds time);

  // `status` is nullopt without a scheduler, and `parked` choices wait at the gateway for one.
  std::string text(const std::optional<messages::ClusterStatus>& status, const Catalog& catalog,
                   int parked) const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace lorafleet::gateway
