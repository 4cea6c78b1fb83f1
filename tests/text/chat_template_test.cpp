// Where a chat template comes from, and which requests it refuses.
#include "text/chat_template.h"

#include <nlohmann/json.hpp>

#include "tests/text/model_folder.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kQuestion = R"([{"role": "user", "content": "Why?"}])";

class ChatTemplateTest : public ModelFolder {
 protected:
  auto rendering(const std::string& messages, const ChatOptions& options = {}) const {
    return [=, this] { return ChatTemplate::load(folder).value().render(Json::parse(messages), options); };
  }
};

TEST_F(ChatTemplateTest, EachSourceOverridesTheOneBefore) {
  EXPECT_FALSE(ChatTemplate::load(folder).has_value());
  write("tokenizer_config.json", R"({"chat_template": "config", "eos_token": "</s>"})");
  EXPECT_EQ(rendering(kQuestion)(), "config");
  write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(rendering(kQuestion)(), "json");
  write("chat_template.jinja", "jinja");
  EXPECT_EQ(rendering(kQuestion)(), "jinja");
  write("mine.txt", "mine{{ eos_token }}");
  const ChatTemplate mine = ChatTemplate::load(folder, folder / "mine.txt").value();
  EXPECT_EQ(mine.render(Json::parse(kQuestion)), "mine</s>");
  EXPECT_EQ(mine.source(), "mine{{ eos_token }}");
}

TEST_F(ChatTemplateTest, UnusableTemplatesAreRefusedWithTheirFile) {
  EXPECT_THAT([&] { ChatTemplate::load(folder, folder / "none.jinja"); },
              refused_with("none.jinja does not exist"));
  write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "a"}]})");
  EXPECT_THAT(rendering(kQuestion), refused_with("none named 'default'"));
  write("chat_template.jinja", "\n{% extends 'a' %}");
  EXPECT_THAT([&] { ChatTemplate::load(folder); },
              refused_with("chat_template.jinja, line 2: the tag 'extends'"));
}

TEST_F(ChatTemplateTest, MalformedRequestsAreRefused) {
  write("chat_template.jinja", "text");
  const Json number = 1;
  const Json other_messages = {{"messages", 1}};
  EXPECT_THAT(rendering("[]"), refused_with("messages is empty"));
  EXPECT_THAT(rendering("{}"), refused_with("messages must be an array"));
  EXPECT_THAT(rendering(R"(["hello"])"), refused_with("messages must hold objects"));
  EXPECT_THAT(rendering(std::string(500, '[') + std::string(500, ']')), refused_with("nested deeper"));
  EXPECT_THAT(rendering(kQuestion, {.tools = &number}), refused_with("tools must be an array"));
  EXPECT_THAT(rendering(kQuestion, {.kwargs = &number}), refused_with("must be an object"));
  EXPECT_THAT(rendering(kQuestion, {.kwargs = &other_messages}), refused_with("cannot set messages"));
}

TEST_F(ChatTemplateTest, AMessageThatCannotBeContinuedIsRefused) {
  write("chat_template.jinja", "no content");
  const ChatOptions continuing{.add_generation_prompt = false, .continue_final_message = true};
  EXPECT_THAT(rendering(kQuestion, {.continue_final_message = true}), refused_with("cannot both be true"));
  EXPECT_THAT(rendering(R"([{"content": null}])", continuing), refused_with("no text to continue"));
  EXPECT_THAT(rendering(kQuestion, continuing), refused_with("drops or changes the final message"));
}

}  // namespace
}  // namespace lorafleet::text
