// The bodies of calls. Those that read files throw Error.
#pragma once

#include <filesystem>
#include <fstream>
#include <vector>

#include "http/client.h"
#include "sdk/adapter.h"

struct archive;

namespace lorafleet::sdk {

class JsonBody : public http::BodySource {
 public:
  explicit JsonBody(std::string text) : text_(std::move(text)) {}

  std::string_view content_type() const override { return "application/json"; }
  uint64_t size() const override { return text_.size(); }
  size_t read(std::span<char> buffer) override;
  void rewind() override { offset_ = 0; }

 private:
  std::string text_;
  size_t offset_ = 0;
};

class FileBody : public http::BodySource {
 public:
  explicit FileBody(std::filesystem::path path);

  std::string_view content_type() const override { return "application/octet-stream"; }
  uint64_t size() const override { return size_; }
  size_t read(std::span<char> buffer) override;
  void rewind() override;

 private:
  std::filesystem::path path_;
  std::ifstream file_;
  uint64_t size_ = 0;
  uint64_t offset_ = 0;
};

// A form with a `purpose` and a `file`.
class FormBody : public http::BodySource {
 public:
  FormBody(std::string_view purpose, const std::filesystem::path& path);

  std::string_view content_type() const override { return content_type_; }
  uint64_t size() const override { return head_.size() + file_.size() + tail_.size(); }
  size_t read(std::span<char> buffer) override;
  void rewind() override;

 private:
  FileBody file_;
  std::string content_type_;
  std::string head_;
  std::string tail_;
  uint64_t offset_ = 0;
};

// A tar that is written as it is read.
class TarBody : public http::BodySource {
 public:
  explicit TarBody(const std::vector<UploadFile>& files);

  std::string_view content_type() const override { return "application/x-tar"; }
  uint64_t size() const override { return size_; }
  size_t read(std::span<char> buffer) override;
  void rewind() override;

 private:
  using Writer = std::unique_ptr<archive, int (*)(archive*)>;

  void write_header(archive* writer, size_t index) const;
  void write_more(std::span<char> scratch);

  std::vector<std::string> names_;
  std::vector<FileBody> files_;
  uint64_t size_ = 0;
  size_t headers_written_ = 0;
  bool closed_ = false;
  std::string unread_;  // What the writer has produced.
  Writer writer_;
};

}  // namespace lorafleet::sdk
