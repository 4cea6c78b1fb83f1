// Fuzzes a tokenizer's files with a text for it, and the small parsers: events, settings, stacks and frames.
#include <algorithm>

#include "base/strings/utf8.h"
#include "config/stack.h"
#include "config/values.h"
#include "http/event_parser.h"
#include "messages/decode.h"
#include "messages/frame.h"
#include "tests/fuzz/input.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace lorafleet::fuzz {
namespace {

void tokenize(const Files& files) {
  const std::filesystem::path& folder =
      write_folder(files, {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"});
  const text::Tokenizer tokenizer = text::Tokenizer::load(folder);
  const std::string_view prompt = text_of(files, "text");
  std::vector<int32_t> ids = tokenizer.encode(prompt, text::AddSpecial::kYes);
  for (const int32_t id : ids) invariant(id >= 0 && id < tokenizer.vocabulary_size(), "an id has a token");
  ids.insert(ids.end(), prompt.begin(), prompt.end());  // A model may answer with any ids.
  for (const auto skip : {text::SkipSpecial::kNo, text::SkipSpecial::kYes}) {
    const std::string decoded = tokenizer.decode(ids, skip);
    invariant(repair_utf8(decoded) == decoded, "decoded text is UTF-8");
  }
  text::ChatTemplate::load(folder);
}

std::vector<std::string> events_of(std::string_view stream, size_t piece) {
  std::vector<std::string> events;
  const http::EventParser::Sink sink = [&](std::string_view data) { events.emplace_back(data); };
  http::EventParser parser;
  for (size_t at = 0; at < stream.size(); at += piece) parser.feed(stream.substr(at, piece), sink);
  parser.finish(sink);
  return events;
}

void parse_size(std::string_view text) {
  const uint64_t bytes = config::parse_size(text, 0);
  invariant(config::parse_size(config::format_size(bytes), 0) == bytes, "a size is printed exactly");
}

void run(const Files& files) {
  const auto parse = [&](const std::string& name, const auto& parser) {
    if (files.contains(name)) refusing([&] { parser(text_of(files, name)); });
  };
  parse("tokenizer.json", [&](std::string_view /*text*/) { tokenize(files); });
  parse("events", [](std::string_view stream) {
    invariant(events_of(stream, 1) == events_of(stream, stream.size()),
              "cuts do not change a stream's events");
  });
  parse("frame", messages::try_decode<messages::Frame>);
  parse("stack", config::parse_stack);
  parse("size", parse_size);
  parse("tokens", config::parse_token_count);
  parse("fraction", config::parse_fraction);
  parse("switch", config::parse_switch);
  parse("integer", [](std::string_view text) { config::parse_integer(text, -5, 1000); });
  parse("endpoint", [](std::string_view text) { config::parse_endpoint(text, 1); });
}

}  // namespace
}  // namespace lorafleet::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lorafleet::fuzz::run(lorafleet::fuzz::split_files(data, size));
  return 0;
}
