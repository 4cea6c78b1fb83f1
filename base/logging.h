// The log: one line for each message, as text or as JSON, which no name in the message can break or forge.
#pragma once

#include <spdlog/spdlog.h>

#include <memory>
#include <string>
#include <string_view>

namespace lorafleet {

enum class LogFormat { kText, kJson };

std::unique_ptr<spdlog::formatter> make_log_formatter(LogFormat format);

// Makes spdlog's default logger write to standard error. `level` is a value of --log-level.
void start_logging(std::string_view role, const std::string& level, LogFormat format);

// Values that the JSON format gives as members of their own. The text format has them only in the message.
class LogFields {
 public:
  LogFields& text(std::string_view name, std::string_view value);  // An empty one is left out.
  LogFields& json(std::string_view name, std::string_view value);
  LogFields& number(std::string_view name, auto value) { return json(name, fmt::to_string(value)); }
  LogFields& add(const LogFields& other);
  LogFields& request_id(std::string id);  // Both formats give it.

  // The formatter runs within the call that logs, and finds these where spdlog would keep a file and a
  // function.
  spdlog::source_loc location() const { return {members_.c_str(), 0, request_id_.c_str()}; }

 private:
  std::string members_;  // Each after a comma.
  std::string request_id_;
};

template <class... Values>
void log_with(const LogFields& fields, spdlog::level::level_enum level, fmt::format_string<Values...> format,
              Values&&... values) {
  spdlog::log(fields.location(), level, format, std::forward<Values>(values)...);
}

template <class... Values>
void log_request(spdlog::level::level_enum level, const std::string& request_id,
                 fmt::format_string<Values...> format, Values&&... values) {
  if (spdlog::should_log(level))
    log_with(LogFields().request_id(request_id), level, format, std::forward<Values>(values)...);
}

}  // namespace lorafleet
