// Which files make up an adapter, and their digest.
#include "model/adapter_files.h"

#include "config/error.h"
#include "model/adapter.h"
#include "tests/model/files.h"

namespace lorafleet::model {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(AdapterFiles, AreTheConfigTheWeightsAndAnyTokenizer) {
  const ScratchFolder folder;
  for (const char* name : {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin",
                           "tokenizer.json", "README.md", "optimizer.pt"}) {
    folder.write(name, "x");
  }
  EXPECT_THAT(adapter_file_names(folder.path()),
              ElementsAre("adapter_config.json", "adapter_model.safetensors", "tokenizer.json"));
  EXPECT_THROW(adapter_file_names(folder.path() / "none"), NotFoundError);
  EXPECT_THAT(error_of([&] { adapter_file_names(folder.path() / "README.md"); }), HasSubstr("is a file"));
  create_directory(folder.path() / "chat_template.jinja");
  EXPECT_THAT(error_of([&] { adapter_file_names(folder.path()); }), HasSubstr("not a regular file"));
}

TEST(AdapterFiles, OtherFormatsAreNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"adapter_model.bin", ".bin format"},
      {"adapters.safetensors", "mlx-lm"},
      {"tuned.nemo", "NeMo"},
      {"lora.gguf", "GGUF"},
      {"config.json", "a whole model"},
      {"adapter_config.json", "no adapter_model.safetensors"},
      {"adapter_model.safetensors", "no adapter_config.json"}};
  for (const auto& [name, cause] : cases) {
    const ScratchFolder folder;
    folder.write(name, "x");
    EXPECT_THAT(error_of([&] { adapter_file_names(folder.path()); }), HasSubstr(cause));
  }
}

TEST(AdapterFiles, TheDigestTellsNamesFromContentAndIgnoresOrder) {
  const std::string none;
  const std::string b = "b";
  const auto digest = [](const std::vector<AdapterFile>& files) { return digest_of(files); };
  // Stored adapters are found by it, so it may never change: printf '1:a 1:b' | sha256sum
  EXPECT_EQ(digest({{"a", bytes_of(b)}}), "bc94e6c54269bcdda6187ee39225bd63f7ff6f27dd764e02cd5be5065d3aee13");
  EXPECT_NE(digest({{"a", bytes_of(b)}}), digest({{"ab", bytes_of(none)}}));
  EXPECT_EQ(digest({{"a", bytes_of(b)}, {"c", bytes_of(none)}}),
            digest({{"c", bytes_of(none)}, {"a", bytes_of(b)}}));
}

}  // namespace
}  // namespace lorafleet::model
