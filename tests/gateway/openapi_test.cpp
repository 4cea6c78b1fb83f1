// Holds the OpenAPI document to the route table.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <set>

#include "gateway/openapi/document.h"
#include "gateway/routes/table.h"

namespace lorafleet::gateway {
namespace {

TEST(OpenapiTest, ItHasEveryRouteAndNoOtherButTheProbes) {
  const auto paths = nlohmann::json::parse(openapi_json()).at("paths");
  std::set<const Route*> described;
  std::set<std::string> unrouted;
  for (const auto& path : paths.items()) {
    for (const auto& member : path.value().items()) {
      std::string method = member.key();
      for (char& letter : method) letter = static_cast<char>(std::toupper(letter));
      if (const Route* route = route_of(method, path.key())) {
        described.insert(route);
      } else if (member.key() != "parameters") {
        unrouted.insert(method + " " + path.key());
      }
    }
  }
  for (const Route& route : api_routes())
    EXPECT_TRUE(described.contains(&route))
        << route.method << " " << route.path << " is not in gateway/openapi/";
  EXPECT_EQ(unrouted, (std::set<std::string>{"GET /health", "GET /metrics", "GET /ready"}));
}

}  // namespace
}  // namespace lorafleet::gateway
