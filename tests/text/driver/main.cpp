// Lets the Python tests call text/: reads one JSON request a line, and writes one JSON reply a line.
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/chat_template.h"
#include "text/detokenizer.h"
#include "text/tokenizer.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;
using Ids = std::vector<int32_t>;

Json describe(const Tokenizer& tokenizer) {
  const auto token = [](const std::optional<SpecialToken>& special) {
    return special ? Json::array({special->text, special->id}) : Json::array({nullptr, nullptr});
  };
  return {{"size", tokenizer.vocabulary_size()},
          {"bos", token(tokenizer.bos())},
          {"eos", token(tokenizer.eos())}};
}

Json stream(const Tokenizer& tokenizer, SkipSpecial skip, const Json& request) {
  Detokenizer detokenizer(tokenizer, skip, request.value("prompt", Ids{}));
  Json pieces = Json::array();
  for (const int32_t id : request.at("ids").get<Ids>()) pieces.push_back(detokenizer.push(id));
  pieces.push_back(detokenizer.finish());
  return pieces;
}

Json render(const std::string& folder, Json& request) {
  std::optional<std::filesystem::path> override_file;
  if (request.contains("template_file")) override_file = request.at("template_file").get<std::string>();
  const std::optional<ChatTemplate> chat = ChatTemplate::load(folder, override_file);
  if (!chat) return nullptr;
  const Json tools = request["tools"];
  const Json kwargs = request["kwargs"];
  return chat->render(request.at("messages"), {&tools, &kwargs, request.value("add_generation_prompt", false),
                                               request.value("continue_final_message", false)});
}

Json answer(Json request, std::map<std::string, Tokenizer>& loaded) {
  const std::string operation = request.at("operation");
  const std::string folder = request.at("folder");
  if (operation == "render") return render(folder, request);

  if (!loaded.contains(folder)) loaded.emplace(folder, Tokenizer::load(folder));
  const Tokenizer& tokenizer = loaded.at(folder);
  const AddSpecial add = request.value("add_special", false) ? AddSpecial::kYes : AddSpecial::kNo;
  const SkipSpecial skip = request.value("skip_special", false) ? SkipSpecial::kYes : SkipSpecial::kNo;
  if (operation == "encode") return tokenizer.encode(request.at("text").get<std::string>(), add);
  if (operation == "decode") return tokenizer.decode(request.at("ids").get<Ids>(), skip);
  if (operation == "stream") return stream(tokenizer, skip, request);
  invariant(operation == "describe", "the operation is known");
  return describe(tokenizer);
}

void serve() {
  std::map<std::string, Tokenizer> loaded;
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      reply["result"] = answer(Json::parse(line), loaded);
    } catch (const InputError& error) {
      reply = {{"error", error.what()}};
    }
    // dump() throws on a string that is not UTF-8, so every reply is checked for that too.
    std::cout << reply.dump() << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace lorafleet::text

int main() {
  try {
    std::ios::sync_with_stdio(false);
    lorafleet::text::serve();
  } catch (const std::exception& error) {
    std::cerr << "text_driver: " << error.what() << '\n';
    return 1;
  }
}
