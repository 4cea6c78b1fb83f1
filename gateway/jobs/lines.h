// The lines of a job's input: where each lies, and the request that it holds.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/settings.h"
#include "gateway/api/field.h"
#include "gateway/models/catalog_mirror.h"
#include "messages/jobs.h"

namespace lorafleet::gateway {

inline constexpr std::array<std::string_view, 6> kJobEndpoints = {
    "/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/classify", "/v1/score", "/v1/rerank"};

bool is_blank(std::string_view line);
// `text` is the start of a line of `length` bytes. Throws ApiError.
Field parse_line(std::string_view text, int64_t length, const config::GatewaySettings& settings);

// Splits a file as it arrives, and holds one line of it at most. A bad line is indexed like any other, and
// gets its error when it runs.
class LineIndexer {
 public:
  LineIndexer(const config::GatewaySettings& settings, std::string base_name)
      : settings_(settings), base_name_(std::move(base_name)) {}

  // Returns the lines that end in `bytes`. Throws a 413 for a file over the limits, and a 400 for one that is
  // not UTF-8 text.
  std::vector<messages::jobs::IndexedLine> read(std::string_view bytes, bool last);

 private:
  void end_line(std::vector<messages::jobs::IndexedLine>& lines);

  const config::GatewaySettings& settings_;
  std::string base_name_;
  int64_t offset_ = 0;
  int64_t start_ = 0;   // Of the line being read.
  int64_t number_ = 1;  // Likewise.
  std::string text_;    // Likewise, up to the limit of a body.
  int64_t requests_ = 0;
  bool after_return_ = false;
};

// The inverse of what the index holds. Throws ApiError for the empty text.
ModelChoice choice_from(const std::string& text, const std::string& base_name);

// The body to send to the line's endpoint. One without a seed gets a seed that is the same on every attempt.
// Throws ApiError.
std::string body_to_run(const messages::jobs::LeasedLine& line, const config::GatewaySettings& settings);

// Names the line in results, in logs and to the usage meter.
std::string id_of(const messages::jobs::LeasedLine& line);

// What a completion route's reply makes of the line.
messages::jobs::Result result_of(const messages::jobs::LeasedLine& line, int status, std::string_view body);

}  // namespace lorafleet::gateway
