// A request's query parameters.
#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "http/message.h"

namespace lorafleet::gateway {

// A misspelt `activate` must not put a version into service, so what is not known throws a 400.
void require_known(const std::string& given, std::initializer_list<std::string_view> known,
                   std::string_view what);

// Throws a 400 that blames `param`.
int64_t read_integer(const std::string& text, const std::string& param, int64_t min, int64_t max);

// Of a name that is given twice, the last counts.
class Query {
 public:
  explicit Query(const http::Request& request);
  // Refuses all other names but `tenant`, which every route takes.
  Query(const http::Request& request, std::initializer_list<std::string_view> known);

  std::optional<std::string> find(const std::string& name) const;
  std::string text(const std::string& name) const { return find(name).value_or(""); }
  bool flag(const std::string& name, bool if_absent) const;
  std::optional<int64_t> integer(const std::string& name, int64_t min, int64_t max) const;

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace lorafleet::gateway
