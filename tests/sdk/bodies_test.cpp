// Files on their way to and from a server.
#include "sdk/bodies.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sstream>

#include "sdk/error.h"
#include "sdk/pending_file.h"

namespace lorafleet::sdk {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Files : public testing::Test {
 protected:
  Files() { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  UploadFile write(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder / name) << bytes;
    return {name, folder / name};
  }

  static std::string text_of(const fs::path& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  static std::string drain(http::BodySource& body, size_t piece) {
    std::string all;
    std::vector<char> buffer(piece);
    while (const size_t count = body.read(buffer)) all.append(buffer.data(), count);
    return all;
  }

  const fs::path folder = fs::temp_directory_path() / ("lorafleet-sdk-" + std::to_string(getpid()));
};

TEST_F(Files, ATarHasItsStatedSizeHoweverItIsRead) {
  const std::string long_name(160, 'n');
  const std::string weights(70'001, 'w');
  TarBody body({write("empty", ""), write(long_name, weights), write("block", std::string(512, 'b'))});
  const std::string tar = drain(body, 65536);
  EXPECT_EQ(tar.size(), body.size());
  EXPECT_THAT(tar, testing::AllOf(HasSubstr(long_name), HasSubstr(weights)));
  for (const size_t piece : {7, 512}) {
    std::vector<char> start(3000);
    body.rewind();
    ASSERT_EQ(body.read(start), start.size());
    body.rewind();
    EXPECT_TRUE(drain(body, piece) == tar) << piece;
  }
}

TEST_F(Files, AFileThatShrinksIsNotPadded) {
  TarBody body({write("weights", std::string(70'000, 'w'))});
  fs::resize_file(folder / "weights", 100);
  EXPECT_THAT([&] { drain(body, 4096); }, ThrowsMessage<Error>(HasSubstr("shrank")));
}

TEST_F(Files, APendingFileReplacesItsTargetOnlyAtTheCommit) {
  const fs::path target = write("target", "old").path;
  fs::permissions(target, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(target, folder / "link");
  PendingFile(target).append("dropped");
  PendingFile pending(folder / "link");
  pending.append("new");
  EXPECT_EQ(text_of(target), "old");
  pending.commit();
  EXPECT_EQ(text_of(target), "new");
  EXPECT_EQ(fs::status(target).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
}

TEST_F(Files, APipeIsNeitherReadNorReplaced) {
  const fs::path pipe = folder / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_THAT([&] { FileBody{pipe}; }, ThrowsMessage<Error>(HasSubstr("not a regular file")));
  EXPECT_THAT([&] { PendingFile{pipe}; }, ThrowsMessage<Error>(HasSubstr("not a regular file")));
}

}  // namespace
}  // namespace lorafleet::sdk
