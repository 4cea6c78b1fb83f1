// The stamp has a fixed length and is written in place, which works on a full disk.
#include "scheduler/store/stamp.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <tuple>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/sha.h"

namespace lorafleet::scheduler {
namespace {

constexpr const char* kStampFile = "catalog.stamp";

bool holds_content(const std::filesystem::path& folder) {
  std::error_code absent;
  return std::ranges::any_of(std::filesystem::directory_iterator(folder, absent),
                             [](const auto& entry) { return is_digest(entry.path().filename().string()); });
}

}  // namespace

CatalogStamp::CatalogStamp(std::filesystem::path data_dir, bool accept)
    : data_dir_(std::move(data_dir)), accept_(accept) {
  std::ifstream(data_dir_ / kStampFile) >> stamped_;
  std::error_code absent;
  const bool is_empty = std::filesystem::file_size(data_dir_ / kCatalogFile, absent) == 0 || absent;
  if (is_empty && holds_content(data_dir_ / "content")) {
    refuse("is missing or empty, but adapters are stored beside it");
    stamped_ = 0;
  }
}

void CatalogStamp::check(uint64_t changes) const {
  if (changes < stamped_) refuse("is older than the rest of its folder");
  write(changes);
}

void CatalogStamp::write(uint64_t changes) const {
  const Descriptor file(open((data_dir_ / kStampFile).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  const std::string line = fmt::format("{:020}\n", changes);
  std::ignore = pwrite(file.number(), line.data(), line.size(), 0);
}

void CatalogStamp::refuse(const char* what) const {
  const std::string fault = fmt::format("{} {}", (data_dir_ / kCatalogFile).string(), what);
  if (accept_) return spdlog::warn("{}; starting all the same, for --accept-catalog", fault);
  throw InputError(
      fmt::format("{}. Put the latest {} back, with its -wal file. Or start once with --accept-catalog, "
                  "which moves the adapters "
                  "that it does not name to {}, and then restore a backup or upload them from there",
                  fault, kCatalogFile, (data_dir_ / "set-aside").string()));
}

}  // namespace lorafleet::scheduler
