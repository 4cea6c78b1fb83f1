// Sound and damaged safetensors files.
#include "formats/safetensors.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/mapped_file.h"
#include "tests/model/files.h"

namespace lorafleet::model {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string file_refusal(const std::string& file) {
  return error_of([&] { read_safetensors(bytes_of(file)); });
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& dtype = "F32") {
  return "\"" + name + R"(": {"dtype": ")" + dtype + R"(", "shape": )" + shape + R"(, "data_offsets": )" +
         offsets + "}";
}

std::string with_eight_bytes(const std::string& entries) {
  return safetensors_file("{" + entries + "}", std::string(8, '\0'));
}

TEST(Safetensors, ReadsAHeaderOfAnyLength) {
  const std::array<float, 2> values = {1.5, -2};
  const std::string data(reinterpret_cast<const char*>(values.data()), sizeof(values));
  for (size_t padding = 0; padding < 8; ++padding) {
    const std::string file =
        safetensors_file("{" + entry("x", "[2]", "[0, 8]") + "}" + std::string(padding, ' '), data);
    EXPECT_THAT(row_of(read_safetensors(bytes_of(file)).at(0).view({2}), 0), ElementsAre(1.5, -2));
  }
}

TEST(Safetensors, SaysThatAFileIsCutWhereverItIs) {
  const std::string file = safetensors_of({{"x", {{2, 3}}}, {"y", {{4}}}});
  for (size_t size = 1; size < file.size(); ++size)
    ASSERT_THAT(file_refusal(file.substr(0, size)), HasSubstr("cut short")) << size;
}

TEST(Safetensors, NamesEachKindOfDamage) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"},
      {"PK\x03\x04 and the rest of an archive", "torch.save"},
      {std::string(8, '\xff') + "{}", "not a safetensors file"},
      {std::string(64, '\0'), "not a safetensors file"},
      {safetensors_file("{\"x\": ", ""), "not valid JSON"},
      {safetensors_file("{\"x\": " + std::string(100000, '['), ""), "nests deeper"},
      {with_eight_bytes(R"("x": 3)"), "must be an object"},
      {with_eight_bytes(R"("x": {"dtype": "F32", "shape": [2]})"), "\"data_offsets\" is missing"},
      {with_eight_bytes(entry("x", "[2]", "[8, 0]")), "data_offsets"},
      {with_eight_bytes(entry("x", "[2]", "[18446744073709551608, 0]")), "data_offsets"},
      {with_eight_bytes(entry("x", "[2]", "[0]")), "a start and an end"},
      {with_eight_bytes(entry("x", "[-2]", "[0, 8]")), "shape"},
      {with_eight_bytes(entry("x", "[3]", "[0, 8]")), "does not fit its 8 bytes"},
      {with_eight_bytes(entry("x", "[4611686018427387906]", "[0, 8]")),
       "does not fit"},  // × 4 wraps round to 8.
      {with_eight_bytes(entry("x", "[2]", "[0, 8]") + "," + entry("y", "[1]", "[4, 8]")), "overlaps"},
      {with_eight_bytes(entry("x", "[1]", "[4, 8]")), "gap"},
      {with_eight_bytes(entry("x", "[1]", "[0, 4]")), "4 bytes follow"},
  };
  for (const auto& [file, cause] : cases) EXPECT_THAT(file_refusal(file), HasSubstr(cause));
}

TEST(Safetensors, RefusesAnotherTypeOnlyWhenItIsRead) {
  const std::string file = with_eight_bytes(entry("x", "[8]", "[0, 8]", "F8_E4M3"));
  const std::vector<StoredTensor> tensors = read_safetensors(bytes_of(file));
  EXPECT_THAT(error_of([&] { tensors.at(0).view({8}); }), HasSubstr("F8_E4M3"));
}

TEST(Safetensors, AnIndexNamesOnlyFilesBesideIt) {
  for (const std::string name : {"../a.safetensors", "/a.safetensors", "a\\u0000.safetensors", "a.bin", ""}) {
    const std::string index = R"({"weight_map": {"x": ")" + name + "\"}}";
    EXPECT_THAT(error_of([&] { read_shard_index(bytes_of(index)); }), HasSubstr("beside the index")) << name;
  }
}

TEST(MappedFile, MapsRegularFilesOnly) {
  const ScratchFolder folder;
  folder.write("empty", "");
  folder.write("text", "abc");
  EXPECT_TRUE(MappedFile(folder.path() / "empty").bytes().empty());
  const MappedFile text(folder.path() / "text");
  text.release_pages();
  EXPECT_EQ(text.bytes()[2], std::byte{'c'});

  EXPECT_THROW(MappedFile(folder.path() / "none"), NotFoundError);
  ASSERT_EQ(::mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(error_of([&] { MappedFile(folder.path() / "pipe").bytes(); }), HasSubstr("not a regular file"));
}

}  // namespace
}  // namespace lorafleet::model
