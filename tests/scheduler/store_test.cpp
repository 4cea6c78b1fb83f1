// How long content lives, in the router's catalog and on disk.
#include "scheduler/store/store.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;
using messages::CallId;
using messages::Epoch;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(ContentLifetime, AKeptVersionLeavesThePoolsOnceButNeverExpires) {
  const Time now;
  AdapterRefs catalog;
  catalog.apply({{{"one", {10}}}, {.added = {{"a", {{1, "one"}}, 1}}}}, now);
  catalog.hold("one");
  catalog.apply({{{"two", {30}}}, {.added = {{"a", {{1, "one"}, {2, "two"}}, 2}}}}, now);
  EXPECT_THAT(catalog.take_retired(), IsEmpty());
  catalog.release("one", now);
  EXPECT_THAT(catalog.take_retired(), ElementsAre("one"));
  catalog.hold("one");
  catalog.release("one", now);
  EXPECT_THAT(catalog.take_retired(), IsEmpty());
  EXPECT_THAT(catalog.take_expired(now + 2 * AdapterRefs::kGrace), IsEmpty());
  EXPECT_EQ(catalog.digest_of("a"), "two");
  EXPECT_EQ(catalog.digest_of("a@1"), "one");
  EXPECT_EQ(catalog.mean_size()->tiles, 30);

  catalog.apply({.names = {.added = {{"a", {{1, "one"}, {2, "two"}}, 2, 1, 0.5}}}}, now);
  EXPECT_THAT(catalog.take_retired(), IsEmpty());
  EXPECT_EQ(catalog.mean_size()->tiles, 20);

  catalog.apply(
      {.names = {.added = {{.name = "a", .versions = {{2, "two"}}, .active = 2, .disabled = true}}}}, now);
  EXPECT_THAT(catalog.take_retired(), ElementsAre("one", "two"));
  EXPECT_FALSE(catalog.digest_of("a@2"));
  EXPECT_FALSE(catalog.mean_size());
  EXPECT_THAT(catalog.take_expired(now + AdapterRefs::kGrace / 2), IsEmpty());
  EXPECT_THAT(catalog.take_expired(now + AdapterRefs::kGrace), ElementsAre("one"));
}

class StoreTest : public testing::Test {
 protected:
  // Bytes that take several chunks of a backup. Nothing here checks them against a model.
  std::string add(const std::string& name, char fill, size_t size = 3 * messages::kChunkBytes) {
    const std::string bytes(size, fill);
    std::string digest =
        model::digest_of(std::vector<model::AdapterFile>{{"weights", std::as_bytes(std::span(bytes))}});
    const auto scratch = std::make_shared<ScratchFolder>(store.content().scratch());
    fs::create_directory(scratch->path() / digest);
    append_to(scratch->path() / digest / "weights", bytes);
    const Prepared prepared{
        .scratch = scratch, .content = {{digest, {digest}}}, .names = NewVersions{{{name, digest}}}};
    EXPECT_EQ(store.commit(prepared).reply.status, 200);
    return digest;
  }

  void remove_and_collect(const std::string& name, const std::string& digest) {
    EXPECT_EQ(store.answer(kGateway, messages::RemoveAdapter{.name = name}).reply.status, 200);
    store.collect(digest);
  }

  static constexpr Epoch kGateway{1};
  static constexpr CallId kBackup{7};
  ScratchFolder folder{testing::TempDir()};
  Store store{{.data_dir = folder.path()}, {}};
};

TEST_F(StoreTest, ContentGoesOnlyWithItsLastVersion) {
  const std::string digest = add("a", 'x');
  add("twin", 'x');
  remove_and_collect("a", digest);
  EXPECT_THAT(store.content().digests(), ElementsAre(digest));
  remove_and_collect("twin", digest);
  EXPECT_THAT(store.content().digests(), IsEmpty());
}

TEST_F(StoreTest, ABackupHoldsItsContentUntilItsEnd) {
  const std::string first = add("a", 'x');
  const std::string second = add("b", 'y');
  std::string tar = store.answer(kGateway, messages::ReadBackup{kBackup}).reply.bytes;
  remove_and_collect("a", first);
  remove_and_collect("b", second);
  for (size_t before = 0; tar.size() > before;) {
    EXPECT_EQ(store.content().digests().size(), 2U);
    before = tar.size();
    tar += store.answer(kGateway, messages::ReadBackup{.transfer = kBackup}).reply.bytes;
  }
  for (const char fill : {'x', 'y'})
    EXPECT_TRUE(tar.find(std::string(3 * messages::kChunkBytes, fill)) != tar.npos);
  EXPECT_THAT(store.content().digests(), IsEmpty());
}

TEST_F(StoreTest, ABackupEndsWithItsGatewayAlone) {
  const std::string digest = add("a", 'x');
  store.answer(kGateway, messages::ReadBackup{kBackup});
  remove_and_collect("a", digest);
  store.abandon(Epoch{2}, std::nullopt);
  EXPECT_THAT(store.content().digests(), ElementsAre(digest));
  store.abandon(kGateway, std::nullopt);
  EXPECT_THAT(store.content().digests(), IsEmpty());
  EXPECT_THAT(store.answer(kGateway, messages::ReadBackup{.transfer = kBackup}).reply.message,
              HasSubstr("broke"));
}

TEST_F(StoreTest, AnAbandonedBackupTakesNoMemoryForWhatWasLeft) {
  const auto peak_mib = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
  };
  add("a", 'x', size_t{64} << 20);
  ASSERT_EQ(store.answer(kGateway, messages::ReadBackup{kBackup}).reply.bytes.size(), messages::kChunkBytes);
  const auto before = peak_mib();
  store.abandon(kGateway, kBackup);
  EXPECT_LT(peak_mib() - before, 16);
}

}  // namespace
}  // namespace lorafleet::scheduler
