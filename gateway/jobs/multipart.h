// Reads a multipart/form-data body as it arrives: a few short fields, and one named `file` of any size.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace lorafleet::gateway {

// Whatever is malformed throws a 400.
class FormReader {
 public:
  static constexpr size_t kMaxFormBytes = 64 << 10;  // Of all but the file's content.

  explicit FormReader(std::string_view content_type);

  // Returns the next of the file's bytes. Those that may begin a boundary are held back.
  std::string read(std::string_view piece);
  void finish() const;

  std::optional<std::string> field(const std::string& name) const;  // Once it is whole.
  const std::string& file_name() const { return *file_name_; }      // After finish().

 private:
  enum class Place : uint8_t { kOutside, kHeaders, kField, kFile, kEnd };

  bool read_content(std::string& file);
  bool read_headers();
  void count(size_t bytes);

  std::string delimiter_;
  std::string unread_ = "\r\n";  // So that a boundary at the very start is found as any other is.
  Place place_ = Place::kOutside;
  size_t form_bytes_ = 0;
  std::string name_;  // These two are of the field being read.
  std::string value_;
  std::map<std::string, std::string> fields_;
  std::optional<std::string> file_name_;
};

}  // namespace lorafleet::gateway
