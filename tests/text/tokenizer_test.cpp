// The tokenizer's own contract: streams, token texts and errors. test_tokenizer.py holds its ids to
// `tokenizers`.
#include "text/tokenizer.h"

#include <thread>

#include "tests/text/model_folder.h"
#include "text/detokenizer.h"

namespace lorafleet::text {
namespace {

using testing::ElementsAre;
using Ids = std::vector<int32_t>;

// Ids 6 and 7 are the two bytes of "é".
constexpr const char* kSentencePiece = R"({
  "added_tokens": [{"id": 0, "content": "<s>", "special": true}],
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": ["▁ a", "▁a b"], "vocab": {
    "<s>": 0, "▁": 1, "a": 2, "b": 3, "▁a": 4, "▁ab": 5, "<0xC3>": 6, "<0xA9>": 7, "<0x0A>": 8}}})";

// Ids 1 and 2 are the two bytes of "é", and id 3 is "a" with the first of them.
constexpr const char* kByteLevel = R"({
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
  "model": {"merges": [["a", "Ã"]], "vocab": {"a": 0, "Ã": 1, "©": 2, "aÃ": 3, "Ġ": 5}}})";

class TokenizerTest : public ModelFolder {
 protected:
  Tokenizer load(const std::string& json) const {
    write("tokenizer.json", json);
    return Tokenizer::load(folder);
  }

  auto loading(const std::string& json) const {
    return [this, json] { load(json); };
  }

  auto loading_stage(const std::string& stage) const {
    return loading(R"({"model": {"vocab": {}, "merges": []}, )" + stage + "}");
  }
};

std::vector<std::string> pieces(const Tokenizer& tokenizer, const Ids& ids, const Ids& prompt = {}) {
  Detokenizer stream(tokenizer, SkipSpecial::kYes, prompt);
  std::vector<std::string> result;
  for (const int32_t id : ids) result.push_back(stream.push(id));
  result.push_back(stream.finish());
  return result;
}

TEST_F(TokenizerTest, StreamHoldsBackOnlyAnUnfinishedCharacter) {
  const Tokenizer tokenizer = load(kByteLevel);
  EXPECT_THAT(pieces(tokenizer, {3, 2, 0}), ElementsAre("a", "é", "a", ""));
  EXPECT_THAT(pieces(tokenizer, {2, 1}), ElementsAre("\uFFFD", "", "\uFFFD"));
  EXPECT_THAT(pieces(tokenizer, {2}, {3}), ElementsAre("é", ""));
}

TEST_F(TokenizerTest, StreamKeepsTheLeadingSpaceOnlyAfterAPromptWithText) {
  const Tokenizer tokenizer = load(kSentencePiece);
  EXPECT_THAT(pieces(tokenizer, {5, 4}), ElementsAre("ab", " a", ""));
  EXPECT_THAT(pieces(tokenizer, {5}, {0}), ElementsAre("ab", ""));
  EXPECT_THAT(pieces(tokenizer, {5}, {0, 4}), ElementsAre(" ab", ""));
  EXPECT_THAT(pieces(tokenizer, {5}, {6, 7}), ElementsAre(" ab", ""));
}

TEST_F(TokenizerTest, FallbackBytesWaitForTheirRunToEndButANewlineDoesNot) {
  const Tokenizer tokenizer = load(kSentencePiece);
  EXPECT_THAT(pieces(tokenizer, {6, 7, 2}), ElementsAre("", "", "éa", ""));
  EXPECT_THAT(pieces(tokenizer, {6, 7, 8, 6}), ElementsAre("", "", "é\n", "", "\uFFFD"));
}

TEST_F(TokenizerTest, TokensHaveRawBytesAndValidText) {
  const Tokenizer tokenizer = load(kSentencePiece);
  EXPECT_EQ(tokenizer.token_bytes(5), " ab");
  EXPECT_EQ(tokenizer.token_bytes(6), "\xC3");
  EXPECT_EQ(tokenizer.token_text(6), "\uFFFD");
  EXPECT_EQ(tokenizer.token_text(0), "<s>");
  EXPECT_EQ(tokenizer.token_id("▁ab"), 5);
  EXPECT_EQ(tokenizer.token_id("c"), std::nullopt);
  EXPECT_TRUE(tokenizer.is_special(0));
  EXPECT_FALSE(tokenizer.is_special(5));
}

TEST_F(TokenizerTest, IdsWithoutATokenYieldNothing) {
  const Tokenizer tokenizer = load(kByteLevel);
  EXPECT_EQ(tokenizer.vocabulary_size(), 6);
  EXPECT_EQ(tokenizer.decode(Ids{-1, 4, 0, 6, 5}, SkipSpecial::kNo), "a ");
  EXPECT_EQ(tokenizer.token_bytes(1 << 30), "");
}

TEST_F(TokenizerTest, ThreadsShareOneTokenizer) {
  const Tokenizer tokenizer = load(kByteLevel);
  std::vector<std::jthread> threads;
  for (size_t size = 1; size <= 4; ++size) {
    threads.emplace_back([&tokenizer, size] {
      Ids expected(size, 0);
      expected.insert(expected.end(), {5, 3, 2});
      for (int i = 0; i < 2000; ++i)
        ASSERT_EQ(tokenizer.encode(std::string(size, 'a') + " aé", AddSpecial::kNo), expected);
    });
  }
}

TEST_F(TokenizerTest, InvalidUtf8IsRefusedWithItsOffset) {
  const Tokenizer tokenizer = load(kByteLevel);
  for (const std::string bad : {"\xFF", "\x80", "\xC3", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_THAT([&] { tokenizer.encode("aé" + bad, AddSpecial::kNo); }, refused_with("at offset 3"));
  }
}

TEST_F(TokenizerTest, BrokenFilesAreRefusedWithTheCause) {
  EXPECT_THAT([&] { Tokenizer::load(folder); }, refused_with("tokenizer.json does not exist"));
  EXPECT_THAT(loading(R"({"model": {)"), refused_with("tokenizer.json: not valid JSON"));
  EXPECT_THAT(loading("[]"), refused_with("expected an object, found array"));
  EXPECT_THAT(loading(R"({"model": {"vocab": {"a": -1}, "merges": []}})"), refused_with("found -1"));
  EXPECT_THAT(loading(R"({"model": {"vocab": {"a": 0}, "merges": ["a a"]}})"),
              refused_with("'aa' is not in"));
  EXPECT_THAT(loading_stage(
                  R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}})"),
              refused_with("'(' is malformed"));
}

TEST_F(TokenizerTest, WhatIsNotSupportedIsRefusedByName) {
  EXPECT_THAT(loading(R"({"model": {"type": "Unigram"}})"), refused_with("'Unigram' is not supported"));
  EXPECT_THAT(loading(R"({"model": {"vocab": {}, "merges": [], "dropout": 0.1}})"),
              refused_with("dropout: 0.1"));
  EXPECT_THAT(loading(R"({"model": {"vocab": {}, "merges": [], "end_of_word_suffix": "</w>"}})"),
              refused_with("end_of_word_suffix '</w>'"));
  EXPECT_THAT(loading_stage(R"("normalizer": {"type": "Precompiled"})"),
              refused_with("normalizer 'Precompiled'"));
  EXPECT_THAT(loading_stage(R"("pre_tokenizer": {"type": "Whitespace"})"),
              refused_with("pre-tokenizer 'Whitespace'"));
  EXPECT_THAT(loading_stage(R"("post_processor": {"type": "BertProcessing"})"),
              refused_with("'BertProcessing'"));
  EXPECT_THAT(loading_stage(R"("decoder": {"type": "CTC"})"), refused_with("decoder 'CTC'"));
  EXPECT_THAT(loading_stage(R"("decoder": {"type": "Strip"})"), refused_with("decoder 'Strip'"));
  EXPECT_THAT(
      loading_stage(R"("normalizer": {"type": "Replace", "content": "", "pattern": {"Regex": "\\h"}})"),
      refused_with("uses \\h"));
}

TEST_F(TokenizerTest, ATokenizersWorkIsInProportionToTheText) {
  const auto replacing = [this](const std::string& pattern, const std::string& content, int times) {
    std::string steps;
    for (int i = 0; i < times; ++i) {
      steps += i > 0 ? "," : "";
      steps +=
          R"({"type": "Replace", "pattern": {"Regex": ")" + pattern + R"("}, "content": ")" + content + "\"}";
    }
    return load(
        R"({"model": {"merges": [], "vocab": {"a": 0}}, "normalizer": {"type": "Sequence", "normalizers": [)" +
        steps + "]}}");
  };
  const std::string text(100'000, 'a');
  // Exponential; quadratic over the places where a match may start; quadratic within one match.
  for (const char* pattern : {"(a|aa){40}[bc]", "(?=a*[bc])|[bc]", "(?:a(?=a*+[bc])|a){300}"})
    EXPECT_THAT([&] { replacing(pattern, "", 1).encode(text, AddSpecial::kNo); }, refused_with("steps"))
        << pattern;
  EXPECT_THAT([&] { replacing("a", "aa", 60).encode("a", AddSpecial::kNo); }, refused_with("times as long"));
  EXPECT_EQ(replacing("a+[bc]|a+", "a", 1).encode(text, AddSpecial::kNo).size(), 1);
}

}  // namespace
}  // namespace lorafleet::text
