// Splits a stream of server-sent events, however its bytes were cut into pieces.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace lorafleet::http {

class EventParser {
 public:
  // Gets an event's data lines, joined by newlines. Comments and other fields are dropped.
  using Sink = std::function<void(std::string_view data)>;

  // Throws InputError if an event passes 16 MiB.
  void feed(std::string_view bytes, const Sink& sink);
  // At the end of the stream, gives a last event that no blank line followed.
  void finish(const Sink& sink);

 private:
  void end_line(const Sink& sink);

  std::string line_;
  std::string data_;  // Each line ends in a newline.
  bool after_carriage_return_ = false;
  bool on_first_line_ = true;
};

}  // namespace lorafleet::http
