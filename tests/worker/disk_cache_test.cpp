// The disk tier stays within its budget, outlives its process, and trusts nothing that it reads.
#include "worker/adapters/disk_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace lorafleet::worker {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kEntryBytes = 8192;  // A folder and one small file.

class DiskCacheTest : public testing::Test {
 protected:
  ~DiskCacheTest() override { fs::remove_all(root); }

  static std::string insert(DiskCache& cache, const std::string& text) {
    const Content content{.files = {{"file", std::as_bytes(std::span(text))}}};
    std::string digest = model::digest_of(content.files);
    cache.insert(digest, content);
    return digest;
  }

  fs::path root = fs::path(testing::TempDir()) / ("disk-cache-" + std::to_string(getpid()));
};

TEST_F(DiskCacheTest, DropsTheAdapterThatWasUsedLongestAgo) {
  DiskCache cache(root, 2 * kEntryBytes);
  const std::string a = insert(cache, "a");
  const std::string b = insert(cache, "b");
  EXPECT_TRUE(cache.find(a));
  const std::string c = insert(cache, "c");
  const std::string huge = insert(cache, std::string(2 * kEntryBytes, 'x'));
  EXPECT_TRUE(cache.find(a) && cache.find(c));
  EXPECT_FALSE(cache.find(b) || cache.find(huge));
  EXPECT_FALSE(exists(root / "0" / b));
}

TEST_F(DiskCacheTest, ALaterWorkerFindsWhatAnEarlierOneKeptAndAConcurrentOneHasItsOwnFolder) {
  std::string a;
  {
    DiskCache first(root, kEntryBytes);
    a = insert(first, "a");
    EXPECT_FALSE(DiskCache(root, kEntryBytes).find(a));
  }
  EXPECT_EQ(DiskCache(root, kEntryBytes).find(a).value().files.at(0).bytes[0], std::byte{'a'});
  EXPECT_FALSE(DiskCache(root, kEntryBytes - 1).find(a));
  EXPECT_TRUE(fs::is_empty(root / "0"));
}

TEST_F(DiskCacheTest, DamagedFilesAreAMiss) {
  DiskCache cache(root, kEntryBytes);
  const std::string a = insert(cache, "a");
  std::ofstream(root / "0" / a / "file") << "b";
  EXPECT_FALSE(cache.find(a));
  insert(cache, "a");
  EXPECT_TRUE(cache.find(a));
}

TEST_F(DiskCacheTest, AFolderThatCannotBeMadeKeepsNothing) {
  std::ofstream(root) << "a file";
  DiskCache cache(root, kEntryBytes);
  EXPECT_FALSE(cache.find(insert(cache, "a")));
}

}  // namespace
}  // namespace lorafleet::worker
