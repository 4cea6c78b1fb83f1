// From names to digests.
#include "gateway/catalog.h"

#include <gmock/gmock.h>

#include "gateway/api_error.h"

namespace lorafleet::gateway {
namespace {

using messages::AdapterChoice;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Property;
using testing::Throws;

Catalog example() {
  Catalog catalog("org/base:v1");
  catalog.apply({.whole = true, .added = {{"team/a", 2, "aaa"}, {"b", 1, "bbb"}, {"twin", 1, "bbb"}}});
  return catalog;
}

auto refused_with(int status) { return Throws<ApiError>(Property(&ApiError::status, status)); }

TEST(Catalog, KnowsEverySpellingOfAnAdapter) {
  for (const char* model : {"team/a", "team/a@2", "org/base:v1:team/a", "org/base:v1:team/a@2"}) {
    const ResolvedAdapters resolved = example().resolve({model});
    EXPECT_THAT(resolved.adapters, ElementsAre(AdapterChoice{"aaa", 1})) << model;
    EXPECT_THAT(resolved.versions, ElementsAre("team/a@2")) << model;
  }
  EXPECT_THAT(example().resolve({"org/base:v1"}).adapters, IsEmpty());
}

TEST(Catalog, RefusesUnknownNamesAndVersions) {
  for (const char* model : {"", "c", "team/a@1", "team/a@", "team/a@02", "other:b", "org/base:v1:"}) {
    EXPECT_THAT([&] { example().resolve({model}); }, refused_with(404)) << model;
  }
  EXPECT_THAT([] { example().resolve({"org/base:v1", {{"c"}}}); }, refused_with(404));
  EXPECT_THAT([] { example().resolve({"b", {{"team/a"}}}); }, refused_with(400));
}

TEST(Catalog, AStackHasEachDigestOnceAndNoneAtZero) {
  const ResolvedAdapters resolved =
      example().resolve({"org/base:v1", {{"b", 0.5}, {"team/a", 0}, {"twin", -2}}});
  EXPECT_THAT(resolved.adapters, ElementsAre(AdapterChoice{"bbb", -1.5}));
  EXPECT_THAT(resolved.versions, ElementsAre("b@1", "team/a@2", "twin@1"));
}

TEST(Catalog, FollowsChanges) {
  Catalog catalog = example();
  catalog.apply({.added = {{"b", 2, "ccc"}}, .removed = {"twin"}});
  EXPECT_THAT(catalog.resolve({"b"}).adapters, ElementsAre(AdapterChoice{"ccc", 1}));
  EXPECT_THAT([&] { catalog.resolve({"twin"}); }, refused_with(404));
  catalog.apply({.whole = true});
  EXPECT_THAT(catalog.entries(), IsEmpty());
}

}  // namespace
}  // namespace lorafleet::gateway
