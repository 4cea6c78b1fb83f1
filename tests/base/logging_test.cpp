// No message or id can break a line of the log.
#include "base/logging.h"

#include <gmock/gmock.h>
#include <spdlog/sinks/ostream_sink.h>

#include <sstream>

#include "base/strings/printable.h"
#include "config/settings.h"

namespace lorafleet {
namespace {

using testing::EndsWith;
using testing::MatchesRegex;

std::string logged(LogFormat format, const std::string& id, std::string_view message) {
  std::ostringstream out;
  const auto usual = spdlog::default_logger();
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>("worker", std::make_shared<spdlog::sinks::ostream_sink_st>(out)));
  spdlog::default_logger()->set_formatter(make_log_formatter(format));
  log_request(spdlog::level::warn, id, "{}", message);
  spdlog::set_default_logger(usual);
  return out.str();
}

TEST(Printable, LeavesTextAlone) { EXPECT_EQ(printable(R"(a "b" \ é 海 🦜)"), R"(a "b" \ é 海 🦜)"); }

TEST(Printable, SpellsWhatATerminalWouldActOn) {
  EXPECT_EQ(printable(std::string("\0\r\n\x1b\x7f", 5)), R"(\x00\x0d\n\x1b\x7f)");
  EXPECT_EQ(printable("\xc2\x9b\xe2\x80\xa8\xe2\x80\xae\xe2\x80\xac"), R"(\u009b\u2028\u202e\u202c)");
}

TEST(Printable, SpellsEachByteOfWhatIsNotUtf8) {
  EXPECT_EQ(printable("\xff\x80 \xc0\x8a \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82"),
            R"(\xff\x80 \xc0\x8a \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82)");
}

TEST(Logging, TextIsOneLineWithTheIdBeforeTheMessage) {
  EXPECT_THAT(logged(LogFormat::kText, "", "hi"),
              MatchesRegex("[-0-9]{10} [:.0-9]{12} warning worker.[0-9]+.: hi\n"));
  EXPECT_THAT(logged(LogFormat::kText, "a\": b", "x\nforged"), EndsWith(R"(] request_id="a\": b": x\nforged)"
                                                                        "\n"));
}

TEST(Logging, JsonIsOneObject) {
  EXPECT_THAT(logged(LogFormat::kJson, "", "hi"),
              MatchesRegex(R"(\{"time":"[-0-9]{10}T[:.0-9]{12}Z","level":"warning","role":"worker",)"
                           R"("pid":[0-9]+,"message":"hi"\}.)"));
  EXPECT_THAT(logged(LogFormat::kJson, "r-1", "\"\\\n\xff"),
              EndsWith(R"(,"request_id":"r-1","message":"\"\\\u000a\\xff"})"
                       "\n"));
}

}  // namespace
}  // namespace lorafleet
