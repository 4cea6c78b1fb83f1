// Text for people: tables, times and counts.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "sdk/client.h"

namespace lorafleet::cli::client {

// Standard output holds only the result.
void log_to_standard_error();

// On a terminal, what would drive it is spelled out. Throws InputError if standard output cannot be written.
void write_output(std::string_view bytes);

template <class... Values>
void print_output(fmt::format_string<Values...> format, Values&&... values) {
  write_output(fmt::format(format, std::forward<Values>(values)...));
}

// Control characters, which a file's name or a server may hold, become spaces.
std::string one_line(std::string_view text);
// 2026-01-31 12:00, in UTC.
std::string format_time(int64_t unix_s);
// "0:02:10 left"
std::string time_left(double items_per_s, int64_t items);

// "1 adapter", "2 adapters"
std::string counted(size_t count, std::string_view noun);

struct Row {
  std::vector<std::string> cells;  // An empty one shows as a dash.
  std::vector<std::string> notes;  // Indented lines below it.
};

// The first row is the heading.
void print_table(const std::vector<Row>& rows);

}  // namespace lorafleet::cli::client
