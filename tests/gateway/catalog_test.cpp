// From names to digests.
#include "gateway/models/catalog_mirror.h"

#include <gmock/gmock.h>

#include "gateway/api/error.h"

namespace lorafleet::gateway {
namespace {

using messages::AdapterChoice;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Property;
using testing::Throws;

CatalogMirror example() {
  CatalogMirror catalog("org/base:v1");
  catalog.apply({.whole = true,
                 .added = {{"team/a", {{2, "aaa"}}, 2}, {"b", {{1, "bbb"}}, 1}, {"twin", {{1, "bbb"}}, 1}}});
  return catalog;
}

auto refused_with(int status) { return Throws<ApiError>(Property(&ApiError::status, status)); }

TEST(CatalogMirror, KnowsEverySpellingOfAnAdapter) {
  for (const char* model : {"team/a", "team/a@2", "org/base:v1:team/a", "org/base:v1:team/a@2"}) {
    const ResolvedAdapters resolved = example().resolve({model});
    EXPECT_THAT(resolved.adapters, ElementsAre(AdapterChoice{"aaa", 1})) << model;
    EXPECT_THAT(resolved.versions, ElementsAre("team/a@2")) << model;
  }
  EXPECT_THAT(example().resolve({"org/base:v1"}).adapters, IsEmpty());
}

TEST(CatalogMirror, RefusesUnknownNamesAndVersions) {
  for (const char* model : {"", "c", "team/a@1", "team/a@", "team/a@02", "other:b", "org/base:v1:"}) {
    EXPECT_THAT([&] { example().resolve({model}); }, refused_with(404)) << model;
  }
  EXPECT_THAT([] { example().resolve({"org/base:v1", {{"c"}}}); }, refused_with(404));
  EXPECT_THAT([] { example().resolve({"b", {{"team/a"}}}); }, refused_with(400));
}

TEST(CatalogMirror, AStackHasEachDigestOnceAndNoneAtZero) {
  const ResolvedAdapters resolved =
      example().resolve({"org/base:v1", {{"b", 0.5}, {"team/a", 0}, {"twin", -2}}});
  EXPECT_THAT(resolved.adapters, ElementsAre(AdapterChoice{"bbb", -1.5}));
  EXPECT_THAT(resolved.versions, ElementsAre("b@1", "team/a@2", "twin@1"));
}

TEST(CatalogMirror, TheCanaryTakesTheDrawsBelowItsShareButNoNamedVersion) {
  CatalogMirror catalog("base");
  catalog.apply({.added = {{"a", {{1, "one"}, {2, "two"}}, 1, 2, 0.25}}});
  EXPECT_THAT(catalog.resolve({"a"}, [] { return 0.24; }).versions, ElementsAre("a@2"));
  EXPECT_THAT(catalog.resolve({"a"}, [] { return 0.25; }).versions, ElementsAre("a@1"));
  EXPECT_THAT(catalog.resolve({"a@1"}, [] { return 0.0; }).versions, ElementsAre("a@1"));
  EXPECT_THAT(catalog.resolve({"a"}).versions, ElementsAre("a@1"));
}

TEST(CatalogMirror, AnAdapterThatRunsAloneIsNeitherStackedNorScaled) {
  CatalogMirror catalog("base");
  catalog.apply({.added = {{"a", {{1, "aaa"}}, 1},
                           {"dora", {{.number = 1, .digest = "ddd", .summary = {.runs_alone = "why"}}}, 1}}});
  EXPECT_TRUE(catalog.resolve({"base", {{"dora"}}}).alone);
  EXPECT_FALSE(catalog.resolve({"a"}).alone);
  EXPECT_THAT([&] { catalog.resolve({"base", {{"dora", 0.5}}}); }, refused_with(400));
  EXPECT_THAT([&] { catalog.resolve({"base", {{"a"}, {"dora"}}}); }, refused_with(400));
  EXPECT_THAT([&] { catalog.resolve({"base", {{"dora"}, {"dora"}}}); }, refused_with(400));
}

TEST(CatalogMirror, FollowsChanges) {
  CatalogMirror catalog = example();
  catalog.apply({.added = {{"b", {{2, "ccc"}}, 2}}, .removed = {"twin"}});
  EXPECT_THAT(catalog.resolve({"b"}).adapters, ElementsAre(AdapterChoice{"ccc", 1}));
  EXPECT_THAT([&] { catalog.resolve({"twin"}); }, refused_with(404));
  EXPECT_THAT(catalog.names_of({"aaa", "bbb", "ccc"}), ElementsAre("b", "team/a"));
  EXPECT_THAT(catalog.names_of({"bbb"}), IsEmpty());
  catalog.apply({.whole = true});
  EXPECT_THAT(catalog.entries(), IsEmpty());
}

}  // namespace
}  // namespace lorafleet::gateway
