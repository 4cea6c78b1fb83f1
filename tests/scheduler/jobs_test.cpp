// JobService on a real folder, with a fake clock and fake gateways.
#include <gmock/gmock.h>

#include <set>

#include "base/error.h"
#include "scheduler/jobs/service.h"
#include "scheduler/storage/disk.h"

namespace lorafleet::scheduler {
namespace {

using namespace messages::jobs;
using messages::Epoch;
using testing::ElementsAre;
using testing::IsEmpty;
using Kind = Result::Kind;
using Verb = Command::Verb;

constexpr Epoch kOne{1};
constexpr Epoch kTwo{2};

class Jobs : public testing::Test {
 protected:
  void restart() {
    service.reset();
    service.emplace(folder.path(), room);
  }

  // Nothing if it waits. Answers to earlier calls for lines go to `granted`.
  std::optional<messages::CallReply> send(Call::Body body, Epoch gateway = kOne,
                                          const std::string& tenant = "") {
    const messages::CallId call{++last_call};
    service->on_call(gateway, {.call = call, .body = encode(Call{tenant, std::move(body)})}, now_s);
    std::optional<messages::CallReply> own;
    for (auto& [to, reply] : service->take_replies()) {
      if (reply.call == call) {
        own = reply;
      } else {
        granted[to] = messages::decode<messages::jobs::Answer>(reply.bytes);
      }
    }
    return own;
  }

  Answer ask(Call::Body body, Epoch gateway = kOne, const std::string& tenant = "") {
    const auto reply = send(std::move(body), gateway, tenant);
    if (reply && reply->status != 200) throw std::runtime_error(reply->message);
    return reply ? messages::decode<messages::jobs::Answer>(reply->bytes) : Answer{};
  }

  void tidy() {
    while (service->tidy(now_s)) {
    }
    send(ListJobs{});
  }

  // Each letter is a line, and names its adapter.
  static Upload file_of(const std::string& letters) {
    Upload upload{.bytes = letters, .last = true};
    for (int i = 0; i < std::ssize(letters); ++i)
      upload.lines.push_back({i + 1, i, 1, std::to_string(i), letters.substr(i, 1)});
    return upload;
  }

  std::string submit(const std::string& letters, const std::string& tenant = "") {
    const std::string file = ask(file_of(letters), kOne, tenant).files.at(0).id;
    const Answer draft =
        ask(BeginJob{{.input_file = file, .window_s = 100, .output_lifetime_s = 500}}, kOne, tenant);
    PinChoices pins{draft.id};
    for (const Choice& choice : draft.choices) pins.pins.push_back({choice.id, {{choice.text}}});
    return ask(pins, kOne, tenant).jobs.at(0).id;
  }

  std::vector<LeasedLine> lease(int capacity, Epoch gateway = kOne) {
    return ask(Lease{capacity, 1000}, gateway).lines;
  }

  void commit(const std::vector<LeasedLine>& lines, Kind kind, Epoch gateway = kOne) {
    Commit call;
    for (const LeasedLine& line : lines)
      call.results.push_back({line.job, line.number, kind, 0, line.text, {1, 0, 2}});
    ask(call, gateway);
  }

  static std::string texts(const std::vector<LeasedLine>& lines) {
    std::string all;
    for (const LeasedLine& line : lines) all += line.text;
    return all;
  }

  Job show(const std::string& id) { return ask(Command{Verb::kShowJob, id}).jobs.at(0); }
  bool has_no_file() const { return std::filesystem::is_empty(folder.path() / "files"); }

  ScratchFolder folder{std::filesystem::temp_directory_path()};
  DiskRoom room{folder.path()};
  std::optional<JobService> service{std::in_place, folder.path(), room};
  std::map<Epoch, Answer> granted;
  uint64_t last_call = 0;
  int64_t now_s = 1000;
};

TEST_F(Jobs, LinesRunByAdapterAndResultsComeInTheFilesOrder) {
  const std::string id = submit("abcabcab");
  const auto lines = lease(100);
  EXPECT_EQ(texts(lines), "aaabbbcc");
  EXPECT_EQ(lines.back().pin.adapters.at(0).digest, "c");
  commit(lines, Kind::kOutput);
  EXPECT_EQ(ask(ReadContent{show(id).output_file}).bytes, "abcabcab");
}

TEST_F(Jobs, ALeaseEndsWithItsEpochAndALineIsCommittedOnce) {
  const std::string id = submit("abc");
  const auto first = lease(2);
  EXPECT_EQ(texts(lease(5, kTwo)), "c");
  EXPECT_THAT(lease(5, kTwo), IsEmpty());
  service->on_gateway_down(kOne);
  commit(first, Kind::kError);
  EXPECT_EQ(texts(granted[kTwo].lines), "ab");
  commit(first, Kind::kOutput, kTwo);
  commit(first, Kind::kOutput, kTwo);
  EXPECT_EQ(service->board().open_lines, 1);

  restart();
  const auto rest = lease(5);
  EXPECT_EQ(texts(rest), "c");
  commit(rest, Kind::kOutput);
  const Job job = show(id);
  EXPECT_EQ(std::tuple(job.status, job.completed, job.failed), std::tuple(Status::kCompleted, 3, 0));
  EXPECT_EQ(job.tokens, (TokenCounts{3, 0, 6}));
}

TEST_F(Jobs, ALineThatComesBackHoldsUpNoOther) {
  submit("abc");
  std::string order;
  for (int i = 0; i < 5; ++i) {
    const auto lines = lease(1);
    order += texts(lines);
    commit(lines, texts(lines) == "a" ? Kind::kRetry : Kind::kOutput);
  }
  EXPECT_EQ(order, "abcaa");
  EXPECT_EQ(service->board().retried_lines, 3);
}

TEST_F(Jobs, TenantsShareAGatewayEvenlyHoweverManyJobsEachHas) {
  for (int i = 0; i < 6; ++i) submit(std::string(50, 'a'), "busy");
  submit(std::string(50, 'b'), "quiet");
  const auto lines = lease(80);
  EXPECT_EQ(std::ranges::count(texts(lines), 'b'), 40);
  std::set<std::string> jobs;
  for (const LeasedLine& line : lines) jobs.insert(line.job);
  EXPECT_EQ(jobs.size(), 5);
}

TEST_F(Jobs, PinsLastThroughARestartAndUntilTheJobExpires) {
  const std::string id = submit("ab");
  restart();
  commit(lease(1), Kind::kOutput);
  lease(1);
  lease(1);
  now_s += 99;
  tidy();
  EXPECT_TRUE(service->board().pins("b"));
  ++now_s;
  tidy();
  EXPECT_THAT(granted[kOne].dropped_jobs, ElementsAre(id));
  EXPECT_FALSE(service->board().pins("b"));
  EXPECT_EQ(service->board().jobs_by_status().at("expired"), 1);
  EXPECT_EQ(service->board().open_lines, 0);

  const std::string output = show(id).output_file;
  EXPECT_EQ(ask(ReadContent{output}).bytes, "a");
  now_s += 500;
  tidy();
  EXPECT_EQ(send(ReadContent{output})->status, 404);
}

TEST_F(Jobs, ACancellationIsFinishedAfterARestart) {
  const std::string id = submit(std::string(5000, 'a'));
  ask(Command{Verb::kCancelJob, id});
  service->tidy(now_s);
  ASSERT_EQ(show(id).status, Status::kCancelling);
  restart();
  EXPECT_THAT(lease(5), IsEmpty());
  tidy();
  EXPECT_EQ(std::pair(show(id).status, show(id).failed), std::pair(Status::kCancelled, int64_t{5000}));
}

TEST_F(Jobs, UploadsAndDraftsThatAreCutShortLeaveNothing) {
  const std::string file = ask(file_of("a")).files.at(0).id;
  ask(BeginJob{{.input_file = file, .window_s = 100}});
  ask(Upload{.bytes = "half"}, kTwo);
  ask(Command{Verb::kDeleteFile, file});
  tidy();
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path() / "files"), {}), 2);
  EXPECT_THAT(ask(ListJobs{{.limit = 9}}).jobs, IsEmpty());
  EXPECT_THAT(ask(ListFiles{{.limit = 9}}).files, IsEmpty());
  restart();
  tidy();
  EXPECT_TRUE(has_no_file());
}

TEST_F(Jobs, ADamagedInputFailsItsLinesAndStopsNoOtherJob) {
  std::filesystem::resize_file(folder.path() / "files" / show(submit("ab")).terms.input_file, 1);
  submit("c");
  const auto lines = lease(9);
  EXPECT_EQ(texts(lines), "ac");
  EXPECT_EQ(lines.at(1).pin.error_status, 500);
}

TEST_F(Jobs, ALaterSchemaIsRefused) {
  service.reset();
  JobDatabase(folder.path() / "jobs.sqlite").change("PRAGMA user_version = 99");
  EXPECT_THAT([this] { restart(); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("schema version 99")));
}

}  // namespace
}  // namespace lorafleet::scheduler
