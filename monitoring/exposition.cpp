// Builds metric families for prometheus-cpp's serializer, and keeps count of the size of their text.
#include "monitoring/exposition.h"

#include <fmt/format.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/strings/printable.h"

namespace lorafleet::monitoring {
namespace {

// For the last call that finds room, and the few series that are added without asking.
constexpr size_t kSpareBytes = 48 << 10;
constexpr size_t kLongestNumber = 24;

size_t size_of(double value) { return fmt::formatted_size("{}", value); }

// All of a line but its value.
size_t line_size(const std::string& name, const Exposition::Labels& labels) {
  size_t size = name.size() + std::string_view("{} \n").size();
  for (const auto& label : labels)
    size += label.name.size() + written_size(label.value) + std::string_view(R"(="",)").size();
  return size;
}

// FNV-1a, which unlike std::hash is the same in every build.
uint32_t hash_of(std::string_view bytes) {
  uint32_t hash = 2166136261U;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 16777619U;
  return hash;
}

}  // namespace

std::string label_of(std::string_view name, size_t max_bytes) {
  std::string label = printable(name);
  if (label.size() <= max_bytes) return label;
  const std::string tail = fmt::format("~{:08x}", hash_of(name));
  size_t kept = max_bytes - tail.size();
  while ((label[kept] & 0xC0) == 0x80) --kept;
  return label.substr(0, kept) + tail;
}

size_t written_size(std::string_view label) {
  return label.size() +
         std::ranges::count_if(label, [](char c) { return c == '"' || c == '\\' || c == '\n'; });
}

void Exposition::gauge(const std::string& name, const std::string& help, double value, Labels labels) {
  auto* added = series(name, help, prometheus::MetricType::Gauge, std::move(labels));
  if (added) bytes_ += line_size(name, added->label) + size_of(added->gauge.value += value);
}

void Exposition::counter(const std::string& name, const std::string& help, double value, Labels labels) {
  auto* added = series(name, help, prometheus::MetricType::Counter, std::move(labels));
  if (added) bytes_ += line_size(name, added->label) + size_of(added->counter.value += value);
}

void Exposition::histogram(const std::string& name, const std::string& help, const Histogram& values,
                           Labels labels) {
  auto* added = series(name, help, prometheus::MetricType::Histogram, std::move(labels));
  if (added == nullptr) return;
  prometheus::ClientMetric::Histogram& out = added->histogram = {.sample_sum = values.sum()};
  for (size_t i = 0; i < values.counts().size(); ++i) {
    out.sample_count += values.counts()[i];
    const bool bounded = i < values.bounds().size();
    out.bucket.push_back(
        {out.sample_count, bounded ? values.bounds()[i] : std::numeric_limits<double>::infinity()});
  }
  const size_t line = line_size(name, added->label) + std::string_view(R"(_bucketle="0.0025")").size() +
                      fmt::formatted_size("{}", out.sample_count);
  bytes_ += (out.bucket.size() + 2) * line + kLongestNumber;
}

void Exposition::if_room(const std::function<void()>& add) {
  if (bytes_ + kSpareBytes > budget_bytes_) omitted_ = 0;
  add();
  gauge("lorafleet_omitted_series", "Series of replicas that were left out to keep this text small.",
        std::exchange(omitted_, std::nullopt).value_or(0));
}

std::string Exposition::text() const { return prometheus::TextSerializer().Serialize(families_); }

prometheus::ClientMetric* Exposition::series(const std::string& name, const std::string& help,
                                             prometheus::MetricType type, Labels labels) {
  if (omitted_) {
    ++*omitted_;
    return nullptr;
  }
  auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
  if (family == families_.end()) {
    family = families_.insert(family, {.name = name, .help = help, .type = type});
    bytes_ += 2 * name.size() + help.size() + std::string_view("# HELP  \n# TYPE  histogram\n").size();
  }
  const auto [place, is_new] =
      places_.try_emplace({family - families_.begin(), labels}, family->metric.size());
  if (is_new) family->metric.emplace_back().label = std::move(labels);
  return &family->metric[place->second];
}

}  // namespace lorafleet::monitoring
