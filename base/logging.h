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

// A line about one request, with its id as a field of its own.
template <class... Values>
void log_request(spdlog::level::level_enum level, const std::string& request_id,
                 fmt::format_string<Values...> format, Values&&... values) {
  // The formatter runs within this call, and finds the id where spdlog would keep a function's name.
  spdlog::log(spdlog::source_loc{nullptr, 0, request_id.c_str()}, level, format,
              std::forward<Values>(values)...);
}

}  // namespace lorafleet
