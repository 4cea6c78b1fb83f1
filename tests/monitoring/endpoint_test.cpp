// The probe port and the text that it serves.
#include "monitoring/endpoint.h"

#include <gmock/gmock.h>

#include <atomic>

#include "monitoring/exposition.h"
#include "tests/http/raw_client.h"

namespace lorafleet::monitoring {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

std::string get(const Endpoint& endpoint, const std::string& path) {
  http::RawClient client(endpoint.port());
  client.send("GET " + path + " HTTP/1.0\r\n\r\n");
  return client.read_until_closed();
}

TEST(Endpoint, ServesTheThreeProbesAndNothingElse) {
  std::atomic<bool> ready = false;
  const Endpoint endpoint("127.0.0.1", 0,
                          {.ready = [&] { return ready.load(); }, .metrics = [] { return "up 1\n"; }});
  EXPECT_THAT(get(endpoint, "/health"), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(get(endpoint, "/ready"), StartsWith("HTTP/1.1 503"));
  ready = true;
  EXPECT_THAT(get(endpoint, "/ready"), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(get(endpoint, "/metrics"), AllOf(HasSubstr("version=0.0.4"), EndsWith("\r\n\r\nup 1\n")));
  EXPECT_THAT(get(endpoint, "/v1/models"), StartsWith("HTTP/1.1 404"));
}

TEST(Exposition, GroupsSeriesByNameAndEscapesLabels) {
  Exposition exposition;
  exposition.gauge("pages", "Pages.", 3, {{"replica", "a"}});
  exposition.counter("steps_total", "Steps.", 7);
  exposition.gauge("pages", "Pages.", 0.5, {{"replica", "b\"c"}});
  EXPECT_EQ(exposition.text(),
            "# HELP pages Pages.\n# TYPE pages gauge\npages{replica=\"a\"} 3\npages{replica=\"b\\\"c\"} 0.5\n"
            "# HELP steps_total Steps.\n# TYPE steps_total counter\nsteps_total 7\n");
}

}  // namespace
}  // namespace lorafleet::monitoring
