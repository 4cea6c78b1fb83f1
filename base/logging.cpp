// Writes log lines in either format.
#include "base/logging.h"

#include <fmt/chrono.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <unistd.h>

#include "base/strings/printable.h"

namespace lorafleet {
namespace {

using spdlog::details::log_msg;

std::string_view view_of(spdlog::string_view_t text) { return {text.data(), text.size()}; }
std::string_view level_of(const log_msg& line) { return view_of(spdlog::level::to_string_view(line.level)); }
std::string_view request_id_of(const log_msg& line) {
  return line.source.funcname ? line.source.funcname : "";
}
std::time_t seconds_of(const log_msg& line) { return spdlog::log_clock::to_time_t(line.time); }

int64_t milliseconds_of(const log_msg& line) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(line.time.time_since_epoch()).count() % 1000;
}

class TextFormatter : public spdlog::formatter {
 public:
  void format(const log_msg& line, spdlog::memory_buf_t& out) override {
    const auto to = std::back_inserter(out);
    fmt::format_to(to, "{:%Y-%m-%d %H:%M:%S}.{:03} ", fmt::localtime(seconds_of(line)),
                   milliseconds_of(line));
    line.color_range_start = out.size();
    line.color_range_end = out.size() + level_of(line).size();
    fmt::format_to(to, "{} {}[{}]", level_of(line), view_of(line.logger_name), getpid());
    // Before the message, so that nothing in that can pass for it.
    if (const std::string_view id = request_id_of(line); !id.empty())
      fmt::format_to(to, " request_id={}", printable_json(id));
    fmt::format_to(to, ": {}\n", printable(view_of(line.payload)));
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<TextFormatter>(); }
};

class JsonFormatter : public spdlog::formatter {
 public:
  void format(const log_msg& line, spdlog::memory_buf_t& out) override {
    const auto to = std::back_inserter(out);
    fmt::format_to(to, R"({{"time":"{:%Y-%m-%dT%H:%M:%S}.{:03}Z","level":"{}","role":"{}","pid":{})",
                   fmt::gmtime(seconds_of(line)), milliseconds_of(line), level_of(line),
                   view_of(line.logger_name), getpid());
    if (const std::string_view id = request_id_of(line); !id.empty())
      fmt::format_to(to, R"(,"request_id":{})", printable_json(id));
    fmt::format_to(to, "{},\"message\":{}}}\n", line.source.filename != nullptr ? line.source.filename : "",
                   printable_json(view_of(line.payload)));
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonFormatter>(); }
};

}  // namespace

LogFields& LogFields::text(std::string_view name, std::string_view value) {
  return value.empty() ? *this : json(name, printable_json(value));
}

LogFields& LogFields::json(std::string_view name, std::string_view value) {
  fmt::format_to(std::back_inserter(members_), R"(,"{}":{})", name, value);
  return *this;
}

LogFields& LogFields::add(const LogFields& other) {
  members_ += other.members_;
  return *this;
}

LogFields& LogFields::request_id(std::string id) {
  request_id_ = std::move(id);
  return *this;
}

std::unique_ptr<spdlog::formatter> make_log_formatter(LogFormat format) {
  if (format == LogFormat::kJson) return std::make_unique<JsonFormatter>();
  return std::make_unique<TextFormatter>();
}

void start_logging(std::string_view role, const std::string& level, LogFormat format) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(std::string(role)));
  spdlog::set_formatter(make_log_formatter(format));
  spdlog::set_level(spdlog::level::from_str(level));
}

}  // namespace lorafleet
