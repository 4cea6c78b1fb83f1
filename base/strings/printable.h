// Makes any bytes safe to show: in a log, a label or a terminal.
#pragma once

#include <string>
#include <string_view>

namespace lorafleet {

// Valid UTF-8 on one line. Control characters, line separators and marks that reorder text are spelled as
// \n, \x1b or \u202e, and a byte that is no part of a character as \xff. All else is unchanged.
std::string printable(std::string_view bytes);

// The same, but line ends and tabs stay.
std::string printable_lines(std::string_view bytes);

// A JSON string, with its quotes, that reads back as `bytes`; but a stray byte reads back as the text \xff.
std::string printable_json(std::string_view bytes);

}  // namespace lorafleet
