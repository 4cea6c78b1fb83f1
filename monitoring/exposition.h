// Gathers one scrape's figures and writes them in Prometheus's text format.
#pragma once

#include <prometheus/metric_family.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitoring/histogram.h"

namespace lorafleet::monitoring {

inline constexpr const char* kExpositionType = "text/plain; version=0.0.4; charset=utf-8";
inline constexpr size_t kScrapeBytes = size_t{1} << 20;

// Printable, and no longer than `max_bytes`: a longer name keeps its start, and ends in a hash of the whole.
std::string label_of(std::string_view name, size_t max_bytes = 300);
// With the escapes of the text format.
size_t written_size(std::string_view label);

// Figures are read from a snapshot, so a series ends with the thing that it describes.
class Exposition {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;  // Names go through label_of().

  explicit Exposition(size_t budget_bytes = kScrapeBytes) : budget_bytes_(budget_bytes) {}

  // Calls with one name add series to one family. A counter's or gauge's values add up if the labels are the
  // same too.
  void gauge(const std::string& name, const std::string& help, double value, Labels labels = {});
  void counter(const std::string& name, const std::string& help, double value, Labels labels = {});
  void histogram(const std::string& name, const std::string& help, const Histogram& values,
                 Labels labels = {});

  // Calls `add` unless the text is near its budget, and otherwise counts what it would have added in
  // lorafleet_omitted_series. That should be less than 16 KiB.
  void if_room(const std::function<void()>& add);

  std::string text() const;

 private:
  // Null while series are only counted.
  prometheus::ClientMetric* series(const std::string& name, const std::string& help,
                                   prometheus::MetricType type, Labels labels);

  std::vector<prometheus::MetricFamily> families_;
  std::map<std::pair<size_t, Labels>, size_t> places_;  // By family and labels.
  size_t budget_bytes_;
  size_t bytes_ = 0;            // No less than the text's size.
  std::optional<int> omitted_;  // Set while series are only counted.
};

}  // namespace lorafleet::monitoring
