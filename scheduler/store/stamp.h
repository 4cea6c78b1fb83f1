// Notices a catalog that is missing, or older than the rest of its data folder. Serving from that would give
// names their earlier meanings.
#pragma once

#include <cstdint>
#include <filesystem>

namespace lorafleet::scheduler {

inline constexpr const char* kCatalogFile = "catalog.sqlite";

// A file beside the catalog has the number of its last change.
class CatalogStamp {
 public:
  // Comes before the catalog is opened. This and check() throw InputError, unless `accept` is set.
  CatalogStamp(std::filesystem::path data_dir, bool accept);

  void check(uint64_t changes) const;
  // Once that change is on disk. A stamp that is lost or lags only notices less.
  void write(uint64_t changes) const;

 private:
  void refuse(const char* what) const;

  std::filesystem::path data_dir_;
  bool accept_;
  uint64_t stamped_ = 0;
};

}  // namespace lorafleet::scheduler
