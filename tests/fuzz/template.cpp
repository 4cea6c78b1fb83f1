// Fuzzes Jinja's lexer, parser and interpreter. An input is one template.
#include <nlohmann/json.hpp>

#include "base/strings/utf8.h"
#include "tests/fuzz/input.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/json_value.h"
#include "text/jinja/syntax/parser.h"

namespace {

constexpr const char* kVariables = R"({
  "messages": [{"role": "system", "content": " Be brief.\n"}, {"role": "user", "content": "naïve 😀"},
               {"role": "assistant", "content": null, "calls": [{"f": {"name": "b"}}, {"f": {"name": "A"}}]}],
  "s": "  Héllo wörld, ça va?\n", "n": [3, 1, 2, 1], "floats": [0.0, -2.5, 1e16, 1e-5, 1e308],
  "d": {"z": 1, "items": [1.5, null, true], "A": {"k": "v", "e": {}, "l": []}},
  "big": 9223372036854775807, "small": -9223372036854775808})";

}  // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lorafleet;
  static const text::jinja::Value variables =
      text::jinja::from_json(nlohmann::ordered_json::parse(kVariables));
  const std::string_view source(reinterpret_cast<const char*>(data), size);
  fuzz::refusing([&] {
    require_utf8(source, "the template");
    const std::string prompt = text::jinja::render(text::jinja::parse(source), variables.as_dict());
    invariant(repair_utf8(prompt) == prompt, "a prompt is UTF-8");
  });
  return 0;
}
