// The calls that the command line does not make, against the server of LORAFLEET_URL, which has `first`, and
// the adapters of tests/harness/tasks.py.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <lorafleet/client.h>

#include <fstream>
#include <numeric>

namespace lorafleet::sdk {
namespace {

using testing::AnyOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

class Live : public testing::Test {
 protected:
  Client client{Server::from_environment()};
  Request request{
      .model = "first", .max_tokens = 12, .temperature = 0, .extra_json = R"({"ignore_eos": true})"};
};

TEST_F(Live, AStreamedCompletionEqualsAWholeOne) {
  std::vector<std::string> pieces;
  const Reply whole = client.complete("The user asks", request);
  const Reply streamed =
      client.complete("The user asks", request, [&](auto text) { pieces.emplace_back(text); });
  std::string joined;
  for (const std::string& piece : pieces) joined += piece;
  EXPECT_GT(pieces.size(), 1U);
  EXPECT_EQ(joined, whole.text);
  for (const Reply& reply : {whole, streamed}) {
    EXPECT_EQ(reply.text, joined);
    EXPECT_EQ(reply.completion_tokens, 12);
    EXPECT_EQ(reply.finish_reason, "length");
    EXPECT_THAT(reply.adapter_versions, ElementsAre("first@1"));
  }
}

TEST_F(Live, ThrowingEndsAStreamAndLeavesTheClientUsable) {
  EXPECT_THROW(client.complete("a", request, [](auto) { throw std::logic_error("enough"); }),
               std::logic_error);
  EXPECT_THAT(client.models(), Contains("first"));
}

TEST_F(Live, AToolIsCalledAndAnswered) {
  const Request asking{
      .max_tokens = 600,
      .temperature = 0,
      .tools =
          {{"lamp", "Switches it",
            R"({"type":"object","properties":{"on":{"type":"boolean"}},"required":["on"],"additionalProperties":false})"}},
      .tool_choice = "lamp"};
  for (const Sink& sink : {Sink(), Sink([](auto) {})}) {
    const Reply reply = client.chat({{"user", "Light!"}}, asking, sink);
    ASSERT_EQ(reply.tool_calls.size(), 1U);
    const ToolCall& call = reply.tool_calls.front();
    EXPECT_EQ(call.name, "lamp");
    EXPECT_THAT(call.arguments, AnyOf(HasSubstr("true"), HasSubstr("false")));
    const Message answer{.role = "tool", .content = "done", .tool_call_id = call.id};
    EXPECT_EQ(client.chat({{"user", "Light!"}, reply.message(), answer}, request).completion_tokens, 12);
  }
}

TEST_F(Live, TextsAreClassifiedEmbeddedAndRanked) {
  const std::vector<std::string> texts = {"The user asks", "one batch"};
  const Classification second = client.classify("tastes", texts).at(1);
  EXPECT_THAT(second.label, AnyOf("sour", "sweet", "bitter"));
  EXPECT_EQ(second.probabilities.size(), 3U);
  const std::vector<std::vector<float>> vectors = client.embed("last", texts);
  const std::vector<RankedDocument> ranked = client.rerank("last", texts[1], texts);
  EXPECT_THAT(ranked, ElementsAre(Field(&RankedDocument::index, 1), Field(&RankedDocument::index, 0)));
  EXPECT_NEAR(ranked[1].score,
              std::inner_product(vectors[0].begin(), vectors[0].end(), vectors[1].begin(), 0.0), 1e-4);
}

TEST_F(Live, AFileIsListedReadAndRemoved) {
  const std::string line = R"({"custom_id": "a", "body": {"prompt": "b"}})";
  std::ofstream("a \"quoted\" name.jsonl") << line;
  const File file = client.upload_file("a \"quoted\" name.jsonl");
  EXPECT_EQ(file.bytes, line.size());
  EXPECT_THAT(client.files(), Contains(Field(&File::id, file.id)));
  std::string content;
  client.read_file(file.id, [&](auto bytes) { content += bytes; });
  EXPECT_EQ(content, line);
  client.remove_file(file.id);
  EXPECT_THAT(client.files(), Not(Contains(Field(&File::id, file.id))));
}

TEST_F(Live, FilesAreListedPastOnePage) {
  std::ofstream("one.jsonl") << "{}";
  const size_t before = client.files().size();
  for (int i = 0; i < 101; ++i) client.upload_file("one.jsonl");
  EXPECT_EQ(client.files().size(), before + 101);
}

TEST_F(Live, MistakesAreNamed) {
  EXPECT_THAT([&] { client.complete("a", {.model = "absent"}); }, ThrowsMessage<Error>(HasSubstr("absent")));
  EXPECT_THAT([&] { client.complete("a", {.json_schema = "{"}); }, ThrowsMessage<Error>(HasSubstr("schema")));
  EXPECT_THAT([&] { client.upload_folder("a", "."); }, ThrowsMessage<Error>(HasSubstr("holds no adapter")));
  EXPECT_THAT([] { Client({.url = "ftp://a"}); }, ThrowsMessage<Error>(HasSubstr("ftp://a")));
}

}  // namespace
}  // namespace lorafleet::sdk
