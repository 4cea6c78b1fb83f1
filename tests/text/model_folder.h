// A temporary model folder, and a matcher for the errors that users see.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/error.h"

namespace lorafleet::text {

class ModelFolder : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "text_XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder = name;
  }

  void TearDown() override { std::filesystem::remove_all(folder); }

  void write(const std::string& name, const std::string& content) const {
    std::ofstream(folder / name) << content;
  }

  std::filesystem::path folder;
};

inline auto refused_with(const std::string& part) {
  return testing::ThrowsMessage<InputError>(testing::HasSubstr(part));
}

}  // namespace lorafleet::text
