// A form and a file's lines read the same wherever their bytes are cut.
#include <gmock/gmock.h>

#include "gateway/api/error.h"
#include "gateway/jobs/lines.h"
#include "gateway/jobs/multipart.h"

namespace lorafleet::gateway {
namespace {

using messages::jobs::IndexedLine;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kType = R"(Multipart/Form-Data; charset=utf-8; boundary="b;1")";
const std::string kFileHeaders = "--b;1\r\nContent-Disposition: form-data; name=file; filename=f\r\n\r\n";

std::string read_whole(const std::string& body) {
  FormReader form(kType);
  std::string file = form.read(body);
  form.finish();
  return file;
}

TEST(FormReader, ReadsTheSameInPiecesOfAnySize) {
  const std::string content = "one\r\n--b;\r\n--b;2\r\n\r\n-\r";
  const std::string body =
      "preamble\r\n--b;1\r\nContent-Type: text/plain; name=other\r\n"
      "content-disposition: form-data; filename=\"a\\\"; name=b.jsonl\"; name=\"file\"\r\n\r\n" +
      content +
      "\r\n--b;1 \r\nContent-Disposition: form-data; name=purpose\r\n\r\nbatch\r\n--b;1--\r\nepilogue";
  for (size_t size = 1; size <= body.size(); ++size) {
    FormReader form(kType);
    std::string file;
    for (size_t at = 0; at < body.size(); at += size) file += form.read(body.substr(at, size));
    form.finish();
    ASSERT_EQ(file, content) << size;
    ASSERT_EQ(form.file_name(), "a\"; name=b.jsonl");
    ASSERT_EQ(form.field("purpose"), "batch");
  }
}

TEST(FormReader, RefusesWhatIsCutShortRepeatedOrEndless) {
  EXPECT_EQ(read_whole(kFileHeaders + "\r\n--b;1--"), "");
  const std::string endless(FormReader::kMaxFormBytes + 100, 'x');
  const std::pair<std::string, std::string> cases[] = {
      {kFileHeaders + "text", "ends before"},
      {kFileHeaders + "\r\n" + kFileHeaders, "two files"},
      {"--b;1\r\n\r\ntext\r\n--b;1--", "no Content-Disposition"},
      {endless, "outside its field"},
      {"--b;1\r\n" + endless, "outside its field"},
      {kFileHeaders + "\r\n--b;1--" + endless, "outside its field"},
  };
  for (const auto& refused : cases)
    EXPECT_THAT([&] { read_whole(refused.first); }, ThrowsMessage<ApiError>(HasSubstr(refused.second)));
}

TEST(LineIndexer, FindsTheSameLinesInPiecesOfAnySize) {
  const config::GatewaySettings settings{.max_body_bytes = 60};
  const std::string first = R"({"custom_id":"a","body":{"model":"m"}})";
  const std::string long_one = R"({"custom_id":"b","body":{}})" + std::string(40, ' ');
  const std::string file = "\xEF\xBB\xBF\r\n" + first + "\r\n\r\n" + long_one + "\n \rbad";
  const std::vector<IndexedLine> expected = {
      {2, 5, std::ssize(first), R"("a")", R"({"model":"m","adapters":[]})"},
      {4, 9 + std::ssize(first), std::ssize(long_one)},
      {6, std::ssize(file) - 3, 3}};
  for (size_t size = 1; size <= file.size(); ++size) {
    LineIndexer indexer(settings, "base");
    std::vector<IndexedLine> lines;
    for (size_t at = 0; at < file.size(); at += size)
      std::ranges::move(indexer.read(file.substr(at, size), at + size >= file.size()),
                        std::back_inserter(lines));
    ASSERT_EQ(lines, expected) << size;
  }
}

TEST(JobLine, HasOneSeedOnEveryAttemptAndIsRetriedWhenTheClusterIsBusy) {
  const std::string text = R"({"custom_id":"a","body":{"prompt":"p"}})";
  messages::jobs::LeasedLine line{.job = "batch_1", .number = 1, .length = std::ssize(text), .text = text};
  const std::string body = body_to_run(line, {});
  EXPECT_THAT(body, HasSubstr(R"("seed":)"));
  EXPECT_EQ(body_to_run(line, {}), body);
  ++line.number;
  EXPECT_NE(body_to_run(line, {}), body);

  using Kind = messages::jobs::Result::Kind;
  for (const int status : {400, 404, 429, 500, 503, 504}) {
    EXPECT_EQ(result_of(line, status, ApiError(status, "why").json()).kind,
              status == 429 || status == 503 ? Kind::kRetry : Kind::kError);
  }
}

}  // namespace
}  // namespace lorafleet::gateway
