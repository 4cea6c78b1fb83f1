// Which files make up an adapter, and their digest.
#include "adapter/files.h"

#include "adapter/import/import.h"
#include "base/error.h"
#include "tests/model/files.h"

namespace lorafleet::model {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> names_in(const std::filesystem::path& source) {
  const ScratchFolder scratch;
  const std::vector<ImportedAdapter> adapters = import_adapters(source, {.scratch = scratch.path()});
  std::vector<std::string> names;
  for (const ImportedFile& file : adapters.at(0).files) names.push_back(file.name);
  return names;
}

void write_adapter(const ScratchFolder& folder, const std::string& path) {
  create_directories(folder.path() / path);
  folder.write(path + "/adapter_config.json", "x");
  folder.write(path + "/adapter_model.safetensors", "x");
}

TEST(AdapterFiles, AreTheConfigTheWeightsAndAnyTokenizer) {
  const ScratchFolder folder;
  for (const char* name : {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin",
                           "tokenizer.json", "generation_config.json", "README.md", "optimizer.pt"}) {
    folder.write(name, "x");
  }
  EXPECT_THAT(names_in(folder.path()), ElementsAre("adapter_config.json", "adapter_model.safetensors",
                                                   "generation_config.json", "tokenizer.json"));
  EXPECT_THROW(names_in(folder.path() / "none"), NotFoundError);
  EXPECT_THAT(error_of([&] { names_in(folder.path() / "README.md"); }), HasSubstr("neither a tar nor a zip"));
  create_directory(folder.path() / "chat_template.jinja");
  EXPECT_THAT(error_of([&] { names_in(folder.path()); }), HasSubstr("not a regular file"));
}

TEST(AdapterFiles, OtherFormatsAreNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"adapters.npz", "mlx-lm"},
      {"mp_rank_00", "sharded"},
      {"model.lora_weights.npy", "TensorRT-LLM"},
      {"lora.gguf", "GGUF"},
      {"config.json", "a whole model"},
      {"model_weights.ckpt", "no model_config.yaml"},
      {"adapter_config.json", "no adapter_model.safetensors"},
      {"adapter_model.safetensors", "no adapter_config.json"}};
  for (const auto& [name, cause] : cases) {
    const ScratchFolder folder;
    folder.write(name, "x");
    EXPECT_THAT(error_of([&] { names_in(folder.path()); }), HasSubstr(cause));
  }
}

TEST(AdapterFiles, EveryFileOutsideTheScratchFolderIsOfferedForAVeto) {
  const ScratchFolder folder;
  write_adapter(folder, "checkpoint-5");
  std::vector<std::filesystem::path> asked;
  import_adapters(folder.path(), {.check_readable = [&](const auto& path) { asked.push_back(path); }});
  EXPECT_THAT(asked, ElementsAre(folder.path(), folder.path() / "checkpoint-5/adapter_config.json",
                                 folder.path() / "checkpoint-5/adapter_model.safetensors"));
}

TEST(AdapterFiles, ATreeIsSearchedDownToEachAdapter) {
  const ScratchFolder folder;
  for (const char* path : {"a", "a/checkpoint-1", "team/b", "one/checkpoint-5", "two/checkpoint-1",
                           "two/checkpoint-2", "__MACOSX/a"}) {
    write_adapter(folder, path);
  }
  create_directory(folder.path() / "unsaved");
  for (const char* file : {"team/c.nemo", "team/._c.nemo", "team/notes.txt", "unsaved/adapter_config.json"})
    folder.write(file, "x");
  create_directory_symlink("..", folder.path() / "team/circle");
  std::vector<std::string> found;
  for (const auto& path : find_adapters_below(folder.path()))
    found.push_back(path.lexically_relative(folder.path()));
  EXPECT_THAT(found, ElementsAre("a", "one", "team/b", "team/c.nemo", "two/checkpoint-1", "two/checkpoint-2",
                                 "unsaved"));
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
