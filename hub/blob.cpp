// The bytes so far lie in PATH.incomplete, which outlives a failure or a kill.
#include "hub/blob.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <thread>

#include "base/descriptor.h"
#include "base/mapped_file.h"
#include "base/progress.h"
#include "base/sha.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Small files show nothing.
void show_progress(ProgressLine& progress, uint64_t done, uint64_t total) {
  constexpr uint64_t kMebibyte = 1 << 20;
  if (total < kMebibyte || !progress.is_due(done, total)) return;
  progress.show(done, total,
                fmt::format("{} of {} MiB ({}%)", done / kMebibyte, total / kMebibyte, done * 100 / total));
}

class PartialFile {
 public:
  explicit PartialFile(fs::path path)
      : path_(std::move(path)),
        file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    check(file_.number() >= 0);
    size_ = file_size(path_);
  }

  const fs::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  void append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.number(), bytes.data(), bytes.size());
      if (written < 0 && errno == EINTR) continue;
      check(written >= 0);
      bytes = bytes.subspan(written);
      size_ += written;
    }
  }

  void clear() {
    check(::ftruncate(file_.number(), 0) == 0);
    size_ = 0;
  }

  void publish_as(const fs::path& path) const {
    check(::fsync(file_.number()) == 0);
    rename(path_, path);
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded)
      throw fs::filesystem_error("cannot write", path_, std::error_code(errno, std::generic_category()));
  }

  fs::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
};

void get_the_rest(http::Downloader& downloader, const RemoteFile& file, PartialFile& partial,
                  ProgressLine& progress) {
  const http::DownloadReply reply =
      downloader.get(file.source, partial.size(), [&](std::span<const std::byte> bytes) {
        if (partial.size() + bytes.size() > file.size) {
          throw InputError(fmt::format("the hub sent more of {} than the {} bytes that it announced",
                                       file.name, file.size));
        }
        partial.append(bytes);
        show_progress(progress, partial.size(), file.size);
      });
  const int status = reply.status;
  if (status != 200 && status != 206) {
    const std::string message = fmt::format("the hub answered {} for {}", status, file.name);
    if (is_passing_fault(status)) throw BusyError(message, reply);
    throw InputError(message);
  }
  if (partial.size() < file.size)
    throw http::NetworkError(fmt::format("{} ended at byte {} of {}", file.name, partial.size(), file.size));
}

// Only tries that bring nothing count as failures, so a long download survives any number of breaks.
void fill(http::Downloader& downloader, const RemoteFile& file, PartialFile& partial) {
  ProgressLine progress("Downloading " + file.name, ProgressLine::InLog::kNowAndThen);
  while (partial.size() < file.size) {
    with_retries([&] {
      const uint64_t before = partial.size();
      try {
        get_the_rest(downloader, file, partial, progress);
      } catch (const http::NetworkError&) {
        if (partial.size() == before) throw;
      }
    });
  }
}

bool matches_checksum(const fs::path& path, const std::string& etag) {
  constexpr size_t kSha1Digits = 40;
  constexpr size_t kSha256Digits = 64;
  constexpr size_t kChunkBytes = 64 << 20;
  const bool is_hex = etag.find_first_not_of("0123456789abcdef") == std::string::npos;
  if (!is_hex || (etag.size() != kSha1Digits && etag.size() != kSha256Digits)) return true;

  const MappedFile file(path);
  Sha sha(etag.size() == kSha1Digits ? Sha::Kind::kSha1 : Sha::Kind::kSha256);
  if (etag.size() == kSha1Digits) sha.add(fmt::format("blob {}{}", file.bytes().size(), '\0'));
  for (size_t at = 0; at < file.bytes().size(); at += kChunkBytes) {
    sha.add(file.bytes().subspan(at, std::min(kChunkBytes, file.bytes().size() - at)));
    file.release_pages();
  }
  return sha.finish() == etag;
}

}  // namespace

BusyError::BusyError(const std::string& message, const http::DownloadReply& reply) : NetworkError(message) {
  std::string wait = reply.header("retry-after");
  // Such as: "resolvers";r=0;t=55
  if (const std::string limit = reply.header("ratelimit");
      wait.empty() && reply.status == 429 && limit.find(";t=") != limit.npos)
    wait = limit.substr(limit.find(";t=") + 3);
  int seconds = 0;
  if (std::from_chars(wait.data(), wait.data() + wait.size(), seconds).ec == std::errc() && seconds >= 0)
    wait_s = seconds;
}

void with_retries(const std::function<void()>& attempt) {
  constexpr int kBusyRetries = 5;
  constexpr int kLongestWaitS = 310;  // The hub counts requests over five minutes.
  for (int busy = 0, silent = 0;;) {
    try {
      return attempt();
    } catch (const BusyError& error) {
      const int wait_s = error.wait_s.value_or(std::min(1 << busy, 8));
      if (++busy > kBusyRetries || wait_s > kLongestWaitS) throw;
      spdlog::warn("{}; trying again in {} s", error.what(), wait_s);
      std::this_thread::sleep_for(std::chrono::seconds(wait_s));
    } catch (const http::NetworkError&) {
      if (++silent > 2) throw;
      std::this_thread::sleep_for(silent == 1 ? 200ms : 1000ms);
    }
  }
}

void download_blob(http::Downloader& downloader, const RemoteFile& file, const fs::path& path) {
  PartialFile partial(path.string() + ".incomplete");
  const bool was_begun = partial.size() > 0;
  const auto is_sound = [&] {
    fill(downloader, file, partial);
    if (partial.size() == file.size && matches_checksum(partial.path(), file.etag)) return true;
    partial.clear();
    return false;
  };
  // The damage may lie in what an earlier run left.
  if (is_sound() || (was_begun && is_sound())) return partial.publish_as(path);
  remove(partial.path());
  throw InputError(fmt::format("the download of {} does not match its checksum, {}", file.name, file.etag));
}

}  // namespace lorafleet::model
