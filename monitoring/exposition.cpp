// Builds metric families for prometheus-cpp's serializer.
#include "monitoring/exposition.h"

#include <prometheus/text_serializer.h>

#include <algorithm>

namespace lorafleet::monitoring {

void Exposition::gauge(const std::string& name, const std::string& help, double value, Labels labels) {
  add_series(name, help, prometheus::MetricType::Gauge, std::move(labels)).gauge.value = value;
}

void Exposition::counter(const std::string& name, const std::string& help, double value, Labels labels) {
  add_series(name, help, prometheus::MetricType::Counter, std::move(labels)).counter.value = value;
}

void Exposition::include(const prometheus::Collectable& registry) {
  for (prometheus::MetricFamily& family : registry.Collect()) families_.push_back(std::move(family));
}

std::string Exposition::text() const { return prometheus::TextSerializer().Serialize(families_); }

prometheus::ClientMetric& Exposition::add_series(const std::string& name, const std::string& help,
                                                 prometheus::MetricType type, Labels labels) {
  auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
  if (family == families_.end())
    family = families_.insert(family, {.name = name, .help = help, .type = type});
  prometheus::ClientMetric& series = family->metric.emplace_back();
  series.label = std::move(labels);
  return series;
}

}  // namespace lorafleet::monitoring
