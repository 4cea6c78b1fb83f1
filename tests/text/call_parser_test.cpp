// What each format's replies parse to, however they are cut into pieces.
#include "text/tools/call_parser.h"

#include <gtest/gtest.h>

namespace lorafleet::text {
namespace {

using enum CallFormat;

ParsedReply parse(const CallSyntax& syntax, std::initializer_list<std::string_view> pieces) {
  CallParser parser(syntax);
  for (const std::string_view piece : pieces) parser.push(piece);
  parser.finish();
  return parser.reply();
}

// Also checks that what has been released at any cut is never taken back.
void expect(const CallSyntax& syntax, std::string_view reply, const ParsedReply& expected) {
  SCOPED_TRACE(reply);
  const ParsedReply whole = parse(syntax, {reply});
  EXPECT_EQ(whole.text, expected.text);
  ASSERT_EQ(whole.calls.size(), expected.calls.size());
  for (size_t i = 0; i < whole.calls.size(); ++i) {
    EXPECT_EQ(whole.calls[i].name, expected.calls[i].name);
    EXPECT_EQ(whole.calls[i].arguments, expected.calls[i].arguments);
  }
  for (size_t cut = 0; cut <= reply.size(); ++cut) {
    EXPECT_TRUE(parse(syntax, {reply.substr(0, cut), reply.substr(cut)}) == whole) << cut;
    CallParser parser(syntax);
    parser.push(reply.substr(0, cut));
    const ParsedReply& early = parser.reply();
    EXPECT_TRUE(whole.text.starts_with(early.text)) << cut;
    for (size_t i = 0; i < early.calls.size(); ++i)
      EXPECT_TRUE(whole.calls.at(i).arguments.starts_with(early.calls[i].arguments)) << cut;
  }
}

void expect(CallFormat format, std::string_view reply, const ParsedReply& expected) {
  expect(CallSyntax{format, {"f", "g"}}, reply, expected);
}

void expect_text(CallFormat format, std::string_view reply) { expect(format, reply, {std::string(reply)}); }

TEST(CallParserTest, HermesCallsFollowTextAndEachOther) {
  expect(kHermes,
         "Let me look.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": [1, {}]}}\n</tool_call>\n"
         "<tool_call>\n{\"arguments\": {\"b\": \"é\"}, \"name\": \"g\"}\n</tool_call>\n",
         {"Let me look.", {{"f", R"({"a": [1, {}]})"}, {"g", R"({"b": "é"})"}}});
  expect(kHermes, R"(<tool_call>{"name": "f"}</tool_call> Done.)", {" Done.", {{"f", "{}"}}});
}

TEST(CallParserTest, StringsMayHoldBracesQuotesAndMarkers) {
  expect(kHermes, R"(<tool_call>{"name": "f", "arguments": {"s": "}\"</tool_call>\\"}}</tool_call>)",
         {"", {{"f", R"({"s": "}\"</tool_call>\\"})"}}});
}

TEST(CallParserTest, ArgumentsMayBeAStringOrNull) {
  expect(kHermes, R"(<tool_call>{"name": "f", "arguments": "{\"a\": 1}"})", {"", {{"f", R"({"a": 1})"}}});
  expect(kHermes, R"(<tool_call>{"name": "f", "arguments": null})", {"", {{"f", "{}"}}});
}

TEST(CallParserTest, ACallThatBreaksOffKeepsItsArgumentsSoFar) {
  expect(kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": "x)", {"", {{"f", R"({"a": "x)"}}});
  expect(kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": [1</tool_call>)",
         {"", {{"f", R"({"a": [1)"}}});
}

TEST(CallParserTest, WhatIsNoCallStaysTextToTheByte) {
  for (const char* text : {" a < b <tool <<tool_cal ", "<tool_call> sorry </tool_call>", "<tool_call>{\"na",
                           R"(<tool_call>{"name": 3})", R"({"name": "f", "arguments": {}})", "\n"})
    expect_text(kHermes, text);
  for (const char* text : {R"({"name": "Ada", "parameters": {}})", R"({"name": "f", "age": 3})", "{}", "{ x",
                           R"(Try {"name": "f", "parameters": {}})", "<|python_tag|>print(1)"})
    expect_text(kLlama3, text);
  expect_text(kMistral, "[1] [TOOL] [TOOL_CALLS] is a marker");
}

TEST(CallParserTest, LlamaCallsNeedNoMarker) {
  expect(kLlama3,
         R"( {"name": "f", "parameters": {"a": 1}}; {"type": "function", "name": "g", "parameters": {}})",
         {"", {{"f", R"({"a": 1})"}, {"g", "{}"}}});
  expect(kLlama3, R"(<|python_tag|>{"name": "other", "parameters": {}})", {"", {{"other", "{}"}}});
}

TEST(CallParserTest, MistralCallsAreAListOrNamed) {
  const ParsedReply both = {"Sure.", {{"f", R"({"a": 1})"}, {"g", "{}"}}};
  expect(
      kMistral,
      R"(Sure.[TOOL_CALLS] [{"name": "f", "arguments": {"a": 1}, "id": "x"}, {"name": "g", "arguments": {}}])",
      both);
  expect(kMistralNamed, R"(Sure.[TOOL_CALLS]f[ARGS]{"a": 1}[TOOL_CALLS]g[CALL_ID]a1b2c3d4e[ARGS]{})", both);
}

TEST(CallParserTest, XmlValuesAreTextOrJson) {
  expect(kQwenXml,
         "So.\n<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n\"x\" "
         "<\né\n</parameter>\n"
         "</function>\n</tool_call>\n<tool_call>\n<function=g>\n</function>\n</tool_call>",
         {"So.", {{"f", R"({"a": 1, "b": "\"x\" <\né"})"}, {"g", "{}"}}});
}

TEST(CallParserTest, DeepseekCallsShareOneSection) {
  const ParsedReply both = {"", {{"f", R"({"a": 1})"}, {"g", "{}"}}};
  expect(
      kDeepseekV3,
      "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{\"a\": "
      "1}\n```<｜tool▁call▁end｜>\n"
      "<｜tool▁call▁begin｜>function<｜tool▁sep｜>g\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
      both);
  expect(kDeepseekV31,
         "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{\"a\": 1}<｜tool▁call▁end｜>"
         "<｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
         both);
}

TEST(CallParserTest, PythonCallsBecomeJson) {
  expect(kPythonic, R"x([f(a='it\'s ")', b=[True, None]), g()])x",
         {"", {{"f", R"x({"a": "it's \")", "b": [true, null]})x"}, {"g", "{}"}}});
  for (const char* text : {"[1, 2]", "[other(a=1)]", "See [f(1)]"}) expect_text(kPythonic, text);
}

TEST(CallParserTest, OnlyOneCallOrOnlyAtTheStart) {
  constexpr std::string_view kCall = R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)";
  expect({.only_one = true}, std::string(kCall) + "more" + std::string(kCall), {"", {{"f", "{}"}}});
  expect({.only_at_start = true}, "a" + std::string(kCall), {"a" + std::string(kCall)});
}

TEST(CallParserTest, GemmasArgumentsBecomeJson) {
  expect(
      kGemma,
      R"(<|tool_call>call:f{a:<|"|>x, "y": {z}<|"|>,b c:{d:[1,None,{}],e:[]}, f: -2.5 }<tool_call|><|tool_call>call:g{}<tool_call|>)",
      {"",
       {{"f", R"({"a": "x, \"y\": {z}", "b c": {"d": [1, null, {}], "e": []}, "f": -2.5})"}, {"g", "{}"}}});
}

TEST(CallParserTest, AGlmCallMayHaveNoArguments) {
  expect(kGlm,
         "So.<tool_call>f</tool_call><tool_call>g\n<arg_key>a</arg_key>\n<arg_value>\nx</arg_value>\n</"
         "tool_call>",
         {"So.", {{"f", "{}"}, {"g", R"({"a": "\nx"})"}}});
}

TEST(CallParserTest, ATemplateTellsItsFormat) {
  EXPECT_EQ(call_format_of("<tool_call>{{ call | tojson }}"), kHermes);
  EXPECT_EQ(call_format_of("Environment: ipython \"parameters\": "), kLlama3);
  EXPECT_EQ(call_format_of("[TOOL_CALLS] ["), kMistral);
  EXPECT_EQ(call_format_of("[TOOL_CALLS]{{ name }}[ARGS]"), kMistralNamed);
  EXPECT_EQ(call_format_of("<tool_call><function={{ name }}>"), kQwenXml);
  EXPECT_EQ(call_format_of("<tool_call>{{ name }}<arg_key>"), kGlm);
  EXPECT_EQ(call_format_of("{{ messages }}"), std::nullopt);
}

}  // namespace
}  // namespace lorafleet::text
