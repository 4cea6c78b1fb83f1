// The functions that every chat template can call.
#include "text/jinja/builtins/globals.h"

#include <fmt/core.h>

#include <ctime>

#include "text/jinja/builtins/arguments.h"
#include "text/jinja/printing.h"

namespace lorafleet::text::jinja {
namespace {

Value make_range(const Arguments& arguments) {
  constexpr size_t kMaxRange = 100'000;  // That of Jinja's sandbox.
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = arguments.require(has_start ? 1 : 0, "stop").as_integer();
  const int64_t step = arguments.get(2, "step", Value::integer(1)).as_integer();
  if (step == 0) fail("a range's step cannot be 0");
  Items items;
  for (int64_t i = has_start ? arguments.positional[0].as_integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRange) fail(fmt::format("a range has more than {} items", kMaxRange));
    items.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::list(std::move(items), Kind::kView);
}

Members gather_members(const Arguments& arguments) {
  Members members = arguments.positional.empty() ? Members{} : arguments.positional[0].as_dict();
  for (const auto& [name, value] : arguments.named) set_member(members, name, value);
  return members;
}

Value format_now(const Arguments& arguments) {
  const std::string& format = arguments.require(0, "format").as_string();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  constexpr size_t kGrowth = 16;  // %c, the longest field, has 24 characters.
  std::string text(kGrowth * (format.size() + 1), '\0');
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &local));
  return Value::string(std::move(text));
}

Value raise_exception(const Arguments& arguments) { fail(to_text(arguments.require(0, "message"))); }

}  // namespace

void define_globals(Scope& scope, std::deque<Members>& namespaces) {
  const auto make_dict = [](const Arguments& arguments) { return Value::dict(gather_members(arguments)); };
  const auto make_namespace = [&namespaces](const Arguments& arguments) {
    if (namespaces.size() == kMaxItems)
      fail(fmt::format("the template makes more than {} namespaces", kMaxItems));
    return Value::name_space(namespaces.emplace_back(gather_members(arguments)));
  };
  scope.set("range", Value::function(make_range));
  scope.set("dict", Value::function(make_dict));
  scope.set("namespace", Value::function(make_namespace));
  scope.set("raise_exception", Value::function(raise_exception));
  scope.set("strftime_now", Value::function(format_now));
}

}  // namespace lorafleet::text::jinja
