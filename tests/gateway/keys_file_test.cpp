// What the file of --api-keys may say, and how a mistake in it is told.
#include <gmock/gmock.h>

#include "base/error.h"
#include "config/api_keys.h"

namespace lorafleet::config {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

TEST(KeysFile, TakesWhatEditorsAndPeopleWrite) {
  const ApiKeys read = parse_api_keys(
      "\xEF\xBB\xBF"
      "keys = [{key = ' sk-a ', tenant = 'acme'},\r\n"
      "  {sha256 = '" +
          std::string(64, 'F') +
          "', role = 'Operator', tenant = 'ops'}]\r\n"
          "[tenants.acme]\r\nshare = 2\r\ntokens_per_minute = 1e6\r\nrequests_per_minute = 1_000",
      "keys.toml");
  ASSERT_EQ(read.keys.size(), 2U);
  EXPECT_EQ(std::tie(read.keys[0].key, read.keys[0].tenant, read.keys[0].role),
            std::tuple("sk-a", "acme", KeyRole::kUser));
  EXPECT_EQ(std::tie(read.keys[1].sha256, read.keys[1].tenant, read.keys[1].role),
            std::tuple(std::string(64, 'f'), "", KeyRole::kOperator));
  const TenantTerms& terms = read.tenants.at("acme");
  EXPECT_EQ(terms.share, 2);
  EXPECT_EQ(terms.limits.tokens_per_minute, 1'000'000);
  EXPECT_EQ(terms.limits.requests_per_minute, 1000);
  EXPECT_EQ(terms.limits.concurrent_requests, std::nullopt);
  EXPECT_EQ(terms.limits.best_priority, 0);
}

TEST(KeysFile, NoKeyAndATenantWithoutOneAreOnlyDoubts) {
  EXPECT_THAT(parse_api_keys("", "keys.toml").doubts, testing::ElementsAre("has no [[keys]] entry"));
  EXPECT_THAT(parse_api_keys("[[keys]]\nkey = 'k'\ntenant = 'acme'\n[tenants.Acme]", "keys.toml").doubts,
              testing::ElementsAre(HasSubstr("line 4: no key names this tenant")));
}

TEST(KeysFile, AMistakeIsToldByItsLineAndNeverQuoted) {
  const std::string good = "[[keys]]\nkey = 'sk-secret'\ntenant = 'acme'\n";
  const std::pair<std::string, std::string> cases[] = {
      {"sk-secret", "line 1, column"},
      {"sk-secret = 'acme'", "line 1: the file has no such field"},
      {"keys = ['sk-secret']", "line 1: an entry of keys must be a table"},
      {"[keys]\nkey = 'sk-secret'", "line 1: each key needs a [[keys]] entry"},
      {"[[keys]]\nkey = sk-secret", "line 2, column"},
      {"[[keys]]\nkey = 'sk-secret'", "line 1: a user's or an admin's key needs a tenant"},
      {"[[keys]]\nkey = ''\ntenant = 'acme'", "line 2: key is empty"},
      {"[[keys]]\nkey = 'Bearer sk-secret'\ntenant = 'acme'", "line 2: key must be"},
      {"[[keys]]\nsha256 = 'sk-secret'\ntenant = 'acme'", "line 2: sha256 must be"},
      {"[[keys]]\nkey = 'k'\ntenant = '../sk-secret'", "line 3: tenant must be"},
      {good + "sha256 = 'ab'", "line 1: an entry of keys needs either"},
      {good + "role = 'sk-secret'", "line 4: role must be"},
      {good + "share = 2", "line 4: an entry of keys has no such field"},
      {good + "[tenants.acme]\nstorage = 'much'", "line 5: storage must be"},
      {good + "[tenants.acme]\nrpm = 5", "line 5: a tenant has no such field"},
      {good + "[tenants.acme]\nshare = nan", "line 5: share must be"},
      {good + "[tenants.acme]\nconcurrent_requests = 0", "line 5: concurrent_requests must be"},
      {good + "[tenants.acme]\ntokens_per_minute = 1.5", "line 5: tokens_per_minute must be"},
      {good + "[tenants.acme]\nrequests_per_minute = true", "line 5: requests_per_minute must be"},
      {std::string("[\0[\0", 4), "UTF-16"},
  };
  for (const auto& mistake : cases) {
    EXPECT_THAT([&] { parse_api_keys(mistake.first, "keys.toml"); },
                ThrowsMessage<InputError>(
                    AllOf(HasSubstr("keys.toml"), HasSubstr(mistake.second), Not(HasSubstr("secret")))));
  }
}

}  // namespace
}  // namespace lorafleet::config
