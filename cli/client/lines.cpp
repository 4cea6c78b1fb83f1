// A copy keeps every line at its number, since the server's errors give those.
#include "cli/client/lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/mapped_file.h"

namespace lorafleet::cli::client {
namespace {

constexpr int kMaxLineDepth = 256;  // Writing JSON recurses.

// Nothing if the line stays as it is.
std::optional<std::string> rewritten(int64_t number, std::string_view text, const std::string& model) {
  using Line = nlohmann::ordered_json;
  bool too_deep = false;
  const auto watch_depth = [&](int depth, Line::parse_event_t, Line&) {
    return !(too_deep = too_deep || depth > kMaxLineDepth);
  };
  Line line = Line::parse(text, watch_depth, /*allow_exceptions=*/false);
  if (!line.is_object() || too_deep) return std::nullopt;
  const bool is_body = !line.contains("body") && (line.contains("messages") || line.contains("prompt"));
  if (is_body) {
    const Line id = line.value("custom_id", Line(number));
    line.erase("custom_id");
    line = Line{{"custom_id", id.is_string() ? id : Line(id.dump())}, {"body", std::move(line)}};
  }
  const bool sets_model = !model.empty() && line.contains("body") && line["body"].is_object();
  if (sets_model) line["body"]["model"] = model;
  return is_body || sets_model ? std::optional(line.dump(-1, ' ', false, Line::error_handler_t::replace))
                               : std::nullopt;
}

}  // namespace

void for_each_line(const std::filesystem::path& file,
                   const std::function<void(int64_t number, std::string_view line)>& visit) {
  const MappedFile mapped(file);
  std::string_view rest(reinterpret_cast<const char*>(mapped.bytes().data()), mapped.bytes().size());
  for (int64_t number = 1; !rest.empty(); ++number) {
    const size_t length =
        std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }) - rest.begin();
    visit(number, rest.substr(0, length));
    rest.remove_prefix(length);
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
  }
}

bool needs_rewriting(const std::filesystem::path& file, const std::string& model) {
  bool needs = !model.empty();
  for_each_line(file, [&](int64_t number, std::string_view line) {
    // Most files are in OpenAI's format, and need not be parsed.
    needs = needs || (line.find(R"("body":)") == line.npos && rewritten(number, line, model));
  });
  return needs;
}

void write_job_input(const std::filesystem::path& file, const std::string& model,
                     const std::filesystem::path& copy) {
  std::ofstream out(copy, std::ios::binary);
  for_each_line(file, [&](int64_t number, std::string_view line) {
    out << rewritten(number, line, model).value_or(std::string(line)) << '\n';
  });
  if (!out.flush()) throw InputError(fmt::format("cannot write {}; TMPDIR moves it", copy.string()));
}

}  // namespace lorafleet::cli::client
