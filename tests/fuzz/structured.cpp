// Fuzzes what reads schemas, patterns and grammars, and the parser of tool calls.
#include "tests/fuzz/input.h"
#include "text/constraints/pattern.h"
#include "text/constraints/schema_screen.h"
#include "text/constraints/validator.h"
#include "text/constraints/value_rules.h"
#include "text/tools/call_parser.h"

namespace lorafleet::text {
namespace {

constexpr int kMaxDepth = 64;  // The gateway's limit on a body.

void screen(std::string_view source) {
  using Json = nlohmann::ordered_json;
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxDepth) throw InputError("too deep");
    return true;
  };
  const Json schema = Json::parse(source, shallow, /*allow_exceptions=*/false);
  if (schema.is_discarded()) throw InputError("not JSON");
  const Json screened = screen_schema(schema).whole();
  invariant(screened.dump().starts_with('{'), "a screened schema is an object");
  Validator(schema).fault_in(source);
  invariant(schema_grammar(screened).starts_with("root ::="), "a screened schema has a grammar");
}

void parse_calls(const CallSyntax& syntax, std::string_view reply) {
  CallParser whole(syntax);
  whole.push(reply);
  whole.finish();
  const ParsedReply& last = whole.reply();
  invariant(!last.calls.empty() || last.text == reply, "a reply with no call is all text");
  CallParser streamed(syntax);
  for (size_t at = 0, size = 1; at < reply.size(); at += size, size = size % 7 + 1) {
    streamed.push(reply.substr(at, size));
    const auto& [text, calls] = streamed.reply();
    invariant(
        last.text.starts_with(text) &&
            (calls.empty() || last.calls.at(calls.size() - 1).arguments.starts_with(calls.back().arguments)),
        "nothing that was streamed is taken back");
  }
  streamed.finish();
  invariant(streamed.reply() == last, "the pieces change nothing");
}

}  // namespace
}  // namespace lorafleet::text

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lorafleet;
  using enum text::CallFormat;
  const fuzz::Files files = fuzz::split_files(data, size);
  if (files.contains("schema")) fuzz::refusing([&] { text::screen(fuzz::text_of(files, "schema")); });
  fuzz::refusing([&] { text::screen_grammar(fuzz::text_of(files, "grammar")); });
  fuzz::refusing([&] { text::screen_pattern(fuzz::text_of(files, "pattern")); });
  for (const auto format : {kHermes, kLlama3, kMistral, kMistralNamed, kQwenXml, kDeepseekV3, kDeepseekV31,
                            kPythonic, kGemma, kGlm, kGranite, kHarmony, kKimi})
    text::parse_calls({format, {"f", "g"}, size % 3 == 0, size % 5 == 0}, fuzz::text_of(files, "reply"));
  return 0;
}
