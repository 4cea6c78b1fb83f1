// Splits a stream of server-sent events. A line ends in LF, CR or both.
#include "http/event_parser.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace lorafleet::http {
namespace {

constexpr size_t kMaxEventBytes = size_t{16} << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

void EventParser::feed(std::string_view bytes, const Sink& sink) {
  while (!bytes.empty()) {
    if (std::exchange(after_carriage_return_, false)) remove_prefix(bytes, "\n");
    const auto end = std::ranges::find_if(bytes, [](char byte) { return byte == '\n' || byte == '\r'; });
    line_.append(bytes.begin(), end);
    if (line_.size() + data_.size() > kMaxEventBytes) throw InputError("an event is longer than 16 MiB");
    if (end == bytes.end()) return;
    after_carriage_return_ = *end == '\r';
    bytes = {end + 1, bytes.end()};
    end_line(sink);
  }
}

void EventParser::finish(const Sink& sink) { feed("\r\r", sink); }

void EventParser::end_line(const Sink& sink) {
  std::string_view line = line_;
  if (std::exchange(on_first_line_, false)) remove_prefix(line, kByteOrderMark);
  if (line.empty()) {
    if (data_.size() > 1) sink(std::string_view(data_).substr(0, data_.size() - 1));
    data_.clear();
  } else if (remove_prefix(line, "data:")) {
    remove_prefix(line, " ");
    data_.append(line).push_back('\n');
  }
  line_.clear();
}

}  // namespace lorafleet::http
