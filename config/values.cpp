// Parses the text of one setting's value.
#include "config/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "base/error.h"

namespace lorafleet::config {
namespace {

constexpr std::string_view kUnitLetters = "kmgt";
constexpr std::array<std::string_view, 5> kBinaryUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
// Up to here a double holds every whole number.
constexpr double kMaxBytes = 0x1p53;

template <class Number>
std::optional<Number> read_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return number;
}

struct Quantity {
  std::optional<double> number;
  std::string_view unit;
};

Quantity split_quantity(std::string_view text) {
  text = trim(text);
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  return {read_number<double>(text.substr(0, digits)), trim(text.substr(digits))};
}

std::optional<double> bytes_in(std::string_view unit) {
  if (unit.ends_with('b')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  const size_t power = kUnitLetters.find(unit.front());
  unit.remove_prefix(1);
  if (power == std::string_view::npos || (!unit.empty() && unit != "i")) return std::nullopt;
  return std::pow(unit.empty() ? 1000.0 : 1024.0, power + 1);
}

std::optional<double> tokens_in(std::string_view unit) {
  if (unit == "k") return 1e3;
  if (unit == "m") return 1e6;
  if (unit == "K") return 0x1p10;
  if (unit == "M") return 0x1p20;
  return std::nullopt;
}

}  // namespace

int parse_integer(std::string_view text, int min, int max) {
  const auto number = read_number<int>(trim(text));
  if (!number || *number < min || *number > max) {
    throw InputError(fmt::format("'{}' is not a whole number from {} to {}", text, min, max));
  }
  return *number;
}

int parse_token_count(std::string_view text) {
  constexpr int kMax = std::numeric_limits<int>::max();
  const auto [number, unit] = split_quantity(text);
  const auto scale = tokens_in(unit);
  if (!number || !scale) return parse_integer(text, 1, kMax);
  const double tokens = std::round(*number * *scale);
  if (tokens < 1 || tokens > kMax)
    throw InputError(fmt::format("'{}' is not from 1 to {} tokens", text, kMax));
  return static_cast<int>(tokens);
}

uint64_t parse_size(std::string_view text, uint64_t min) {
  const auto [number, unit] = split_quantity(text);
  const auto scale = bytes_in(lower_case(unit));
  // A fraction with no unit is a mistake for a share or for gigabytes.
  if (!number || !scale || (*scale == 1 && *number != std::floor(*number))) {
    throw InputError(fmt::format("'{}' is not a size, such as 512MiB or 2GiB", text));
  }
  const double bytes = std::round(*number * *scale);
  if (bytes > kMaxBytes) throw InputError(fmt::format("'{}' is too large", text));
  if (static_cast<uint64_t>(bytes) < min) {
    throw InputError(
        fmt::format("'{}' is less than {}; a size with no unit counts bytes", text, format_size(min)));
  }
  return static_cast<uint64_t>(bytes);
}

std::string format_size(uint64_t bytes) {
  size_t unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < kBinaryUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{}{}", bytes, kBinaryUnits[unit]);
}

double parse_fraction(std::string_view text) {
  const auto number = read_number<double>(trim(text));
  if (number && *number > 0 && *number <= 1) return *number;
  throw InputError(fmt::format("'{}' is not a number above 0 and at most 1", text));
}

bool parse_switch(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word == "true" || word == "1" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "0" || word == "no" || word == "off") return false;
  throw InputError(fmt::format("'{}' is neither true nor false", text));
}

std::string parse_endpoint(std::string_view text, int min_port) {
  constexpr std::string_view kScheme = "tcp://";
  std::string_view address = trim(text);
  if (address.starts_with(kScheme)) address.remove_prefix(kScheme.size());
  const size_t colon = address.rfind(':');
  if (colon != std::string_view::npos && colon != 0 &&
      address.find_first_of("/ ") == std::string_view::npos) {
    const auto port = read_number<int>(address.substr(colon + 1));
    if (port && *port >= min_port && *port <= 65535) return fmt::format("{}{}", kScheme, address);
  }
  throw InputError(fmt::format("'{}' is not tcp://HOST:PORT with a port from {} to 65535", text, min_port));
}

std::string parse_url(std::string_view text) {
  std::string_view url = trim(text);
  while (url.ends_with('/')) url.remove_suffix(1);
  if (url.ends_with("/v1")) url.remove_suffix(3);
  if (url.starts_with("http://") || url.starts_with("https://")) return std::string(url);
  if (text.find("://") == std::string_view::npos) return fmt::format("http://{}", url);
  throw InputError(fmt::format("'{}' is not an http or https address", text));
}

std::string parse_origin(std::string_view text) {
  std::string origin = lower_case(trim(text));
  if (origin == "*") return origin;
  if (origin.ends_with('/')) origin.pop_back();
  const size_t scheme_end = origin.find("://");
  if (scheme_end == std::string::npos || origin.find_first_of("/* ,", scheme_end + 3) != std::string::npos)
    throw InputError(fmt::format("'{}' is neither * nor an origin, such as https://app.example.com", text));
  const std::string_view usual_port = origin.starts_with("https:") ? ":443" : ":80";
  if (origin.ends_with(usual_port)) origin.resize(origin.size() - usual_port.size());
  return origin;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

}  // namespace lorafleet::config
