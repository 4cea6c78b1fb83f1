// Gathers one scrape's figures and writes them in Prometheus's text format.
#pragma once

#include <prometheus/collectable.h>
#include <prometheus/metric_family.h>

#include <string>
#include <vector>

namespace lorafleet::monitoring {

inline constexpr const char* kExpositionType = "text/plain; version=0.0.4; charset=utf-8";

// Figures read from a snapshot go in through gauge() and counter(), so a series ends with the thing it
// describes.
class Exposition {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  // Calls with one name add series to one family.
  void gauge(const std::string& name, const std::string& help, double value, Labels labels = {});
  void counter(const std::string& name, const std::string& help, double value, Labels labels = {});
  void include(const prometheus::Collectable& registry);

  std::string text() const;

 private:
  prometheus::ClientMetric& add_series(const std::string& name, const std::string& help,
                                       prometheus::MetricType type, Labels labels);

  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace lorafleet::monitoring
