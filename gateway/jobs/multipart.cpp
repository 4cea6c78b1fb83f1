// RFC 7578, without what it deprecates.
#include "gateway/jobs/multipart.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "gateway/api/error.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

constexpr size_t kNone = std::string::npos;
constexpr size_t kMaxFileNameBytes = 255;

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

// Of a header's value such as: form-data; name="file"; filename="a;b.jsonl"
std::map<std::string, std::string> parameters_of(std::string_view header) {
  std::map<std::string, std::string> parameters;
  for (size_t at = header.find(';'); at != kNone; at = header.find(';', at)) {
    const size_t start = header.find_first_not_of("; \t", at);
    at = header.find_first_of("=;", start);
    if (at == kNone || header[at] == ';') continue;
    std::string& value = parameters[lowered(header.substr(start, at - start))];
    if (!header.substr(++at).starts_with('"')) {
      value = header.substr(at, header.find_first_of("; \t", at) - at);
      continue;
    }
    for (++at; at < header.size() && header[at] != '"'; ++at) {
      if (header.substr(at, 2) == R"(\")" || header.substr(at, 2) == R"(\\)") ++at;
      value += header[at];
    }
  }
  return parameters;
}

}  // namespace

FormReader::FormReader(std::string_view content_type) {
  const std::string boundary = parameters_of(content_type)["boundary"];
  if (!lowered(content_type).starts_with("multipart/form-data") || boundary.empty()) {
    throw ApiError(
        400, fmt::format("the Content-Type must be multipart/form-data with a boundary, not {}; with curl, "
                         "give -F purpose=batch -F file=@FILE",
                         json_string(clipped(content_type))));
  }
  delimiter_ = "\r\n--" + boundary;
}

std::string FormReader::read(std::string_view piece) {
  unread_ += piece;
  std::string file;
  while (place_ != Place::kEnd && (place_ == Place::kHeaders ? read_headers() : read_content(file))) {
  }
  if (place_ == Place::kEnd) count(std::exchange(unread_, {}).size());
  return file;
}

// Returns whether it met the next boundary.
bool FormReader::read_content(std::string& file) {
  const size_t found = unread_.find(delimiter_);
  const size_t length = found != kNone ? found : unread_.size() - std::min(unread_.size(), delimiter_.size());
  if (place_ != Place::kFile) count(length);
  (place_ == Place::kFile ? file : value_).append(unread_, 0, length);
  unread_.erase(0, found == kNone ? length : length + delimiter_.size());
  if (found == kNone) return false;
  if (place_ == Place::kField) fields_[name_] = value_;
  value_.clear();
  place_ = Place::kHeaders;
  return true;
}

// Returns whether they were whole.
bool FormReader::read_headers() {
  if (unread_.starts_with("--")) {
    place_ = Place::kEnd;
    return true;
  }
  const size_t end = unread_.find("\r\n\r\n");
  if (end == kNone && unread_.size() <= kMaxFormBytes) return false;
  count(std::min(end, unread_.size()) + delimiter_.size());
  const std::string headers = unread_.substr(0, end);
  unread_.erase(0, end + 4);

  const size_t start = std::min(lowered(headers).find("\r\ncontent-disposition:"), headers.size());
  auto parameters = parameters_of(headers.substr(start, headers.find("\r\n", start + 1) - start));
  name_ = parameters["name"];
  if (name_.empty()) throw ApiError(400, "a part of the form has no Content-Disposition with a name");
  place_ = name_ == "file" ? Place::kFile : Place::kField;
  if (place_ == Place::kField) return true;
  if (file_name_) throw ApiError(400, "the form has two files; upload one at a time", "file");
  if (!parameters.contains("filename"))
    throw ApiError(400, "file must be a file with a filename, not text; with curl, give -F file=@FILE",
                   "file");
  file_name_ = clipped(parameters["filename"], kMaxFileNameBytes);
  return true;
}

void FormReader::count(size_t bytes) {
  form_bytes_ += bytes;
  if (form_bytes_ > kMaxFormBytes) {
    throw ApiError(400,
                   fmt::format("the form has over {} bytes outside its field named file", kMaxFormBytes));
  }
}

void FormReader::finish() const {
  if (place_ != Place::kEnd) throw ApiError(400, "the form ends before its last boundary");
  if (!file_name_) throw ApiError(400, "file is required", "file");
}

std::optional<std::string> FormReader::field(const std::string& name) const {
  const auto found = fields_.find(name);
  return found == fields_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace lorafleet::gateway
