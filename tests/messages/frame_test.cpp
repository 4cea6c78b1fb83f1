// Frames survive the wire, and other bytes are not taken for frames.
#include "messages/frame.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace lorafleet::messages {
namespace {

// Every field has its own value, so a dropped or swapped one shows.
std::vector<Message> one_of_each() {
  const model::Sampling sampling{0.5F,         0.9F, 3, 0.1F, 0.2F,         0.3F,    1.4F,
                                 ~uint64_t{5}, 6,    7, 8,    {{9, -1.5F}}, {10, 11}};
  const model::ScoredToken token{12, -0.25F, {{13, -0.5F}, {14, -2}}};
  const ReplicaStatus replica{"id", "ready", "cpu", "float32", 1,          2,  3,  4,  5,
                              6,    7,       8,     9,         10,         11, 12, 13, 14,
                              15,   16,      "a:2", "why",     {"digest"}, 17, 18, 19};
  const Constraint constraint{Constraint::Kind::kRegex, "a+", "digest"};
  const ContentSummary summary{1, {2, 3}, {"q"}, 4, "alone", {"file"}, "text", true, {"warning"}, "error"};
  return {
      Submit{RequestId{1},
             {2, 3},
             4,
             5,
             6,
             -7,
             true,
             false,
             {{"d", 0.7F}},
             sampling,
             "salt",
             "tenant",
             2.5F,
             8,
             true,
             "trace",
             constraint},
      Submit{.open_ended = true},
      Cancel{RequestId{2}},
      AddAdapter{CallId{3}, "name", std::string("pa\0th", 5), true, false, "grouped", "tenant"},
      AddAdapter{.private_gateway = true},
      RemoveAdapter{CallId{4}, "名前", "tenant"},
      StatusQuery{CallId{5}},
      Tokens{{{RequestId{6}, 7, {token}, Finish::kLength, 8, 9, 10, 11}}},
      Failure{RequestId{8}, 400, "why"},
      CallReply{CallId{9}, 404, "where", {"a"}, {"b"}, std::string("\0\xff", 2)},
      CatalogChange{true,
                    {{"a", {{2, "digest", "path", 3, summary}}, 4, 5, 0.25, true, 6, "tenant"}},
                    {"b", "c"},
                    {{"tenant", "d"}}},
      ChangeAdapter{CallId{1}, "a", 2, 0, 0.5, false, "tenant"},
      ChangeAdapter{.disabled = true},
      ChangeAdapter{},
      BeginUpload{CallId{2}, "a", false, "grouped", uint64_t{1} << 33, "tenant"},
      BeginRestore{CallId{3}, true},
      UploadChunk{CallId{4}, CallId{5}, std::string("\0\xff", 2), true},
      ReadBackup{CallId{6}, CallId{7}},
      AbandonTransfer{CallId{8}, CallId{9}},
      ReadFile{CallId{1}, "digest", "file", 2},
      ClusterStatus{CallId{10}, {replica}, 11, 12, {"r"}, {"w"}, {{"tenant", "digest"}}, 13, 14, 15, 16, 17},
      Register{"name", "device", DType::kFloat16, 1, 2, 3, 4, 5, 6, 7, "a,b", 8, true, false},
      Register{.drained = true},
      Step{1,
           {{2, {3, 4}, 5, true, sampling, ConstraintId{16}, "trace"}},
           {{6, 7, 8}},
           {{9, 10, 11, 12, 13, true}},
           {{14, {{ResidentId{15}, 2}}}}},
      StepResult{1, {{2, {token}}}},
      PlaceAdapter{ResidentId{1}, "digest", {2, 3}},
      AdapterPlaced{ResidentId{4}, "error", Tier::kStore},
      DrainReplica{CallId{1}, "replica", true},
      ServiceCall{CallId{2}, ServiceCall::Service::kJobs, std::string("\0\xff", 2)},
      PrepareConstraint{ConstraintId{3}, constraint, {4, 5}},
      ConstraintPrepared{ConstraintId{6}, "error"},
      DropConstraint{ConstraintId{7}},
      MaskReady{ConstraintId{1}, 2},
      AskPermit{RequestId{1}, "tenant", {2, 3, 4}, 5, true, false},
      PermitReply{RequestId{1}, "refusal", 2, true},
      ReturnPermit{RequestId{1}, -2},
      StorageQuotas{{{"tenant", uint64_t{1} << 40}}},
      LiftQuarantine{CallId{1}, "tenant", {"digest"}},
      ReadChanges{CallId{1}, "tenant", true, "name", 2, 3},
      TrainingWork{
          {{.run = 1, .write = "bytes", .pieces = {{.sequence = {{2}, {3}, {4}}, .rows = 5}}}}, 6, 7},
      TrainingResult{{{"error", "bytes", 1, {2, 3}}}},
      EncodeImages{EncodingId{1}, "scope", {{"digest", "file", {{2, 3, 4}}}}, {{ResidentId{5}, 2}}},
      ImagesEncoded{EncodingId{1}, "error"},
      DropImages{EncodingId{1}},
      Leave{},
      SetDrained{true},
      GroupMessage{std::string("\0\xff", 2)},
      EvictAdapter{ResidentId{5}},
      SetMerge{CallId{6}, "replica", "a:2"},
      PrefetchAdapter{"digest"},
      MergeAdapters{{{"digest", 2}}},
      AdaptersMerged{"error"},
      FetchChunk{"digest", uint64_t{1} << 40},
      Chunk{"digest", 1, {{"file", 2}}, std::string("\0\xff\1", 3), "error"}};
}

TEST(Frame, EveryMessageComesBackEqual) {
  std::set<size_t> kinds;
  for (const Message& message : one_of_each()) {
    const Frame frame{Epoch{uint64_t{7} << 32}, 99, message};
    EXPECT_TRUE(messages::try_decode<messages::Frame>(encode(frame)) == frame)
        << "message kind " << message.index();
    kinds.insert(message.index());
  }
  EXPECT_EQ(kinds.size(), std::variant_size_v<Message>);
}

TEST(Frame, TheLinksOwnWordsComeBackEqual) {
  for (const Frame::Body& body : std::vector<Frame::Body>{
           Heartbeat{}, Hello{3, PeerKind::kContent, "print", {0.5F, -2}}, Refusal{"no"}, Goodbye{"bye"}}) {
    const Frame frame{Epoch{1}, 2, body};
    EXPECT_TRUE(messages::try_decode<messages::Frame>(encode(frame)) == frame);
  }
}

TEST(Frame, UnalignedBytesDecode) {
  const Frame frame{Epoch{1}, 2, one_of_each().front()};
  const std::string shifted = "x" + encode(frame);
  EXPECT_TRUE(messages::try_decode<messages::Frame>(std::string_view(shifted).substr(1)) == frame);
}

TEST(Frame, CutBytesAreNoFrame) {
  const std::string bytes = encode(Frame{Epoch{1}, 2, one_of_each().front()});
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(messages::try_decode<messages::Frame>(bytes.substr(0, size))) << size;
}

TEST(Frame, DamagedBytesNeverThrow) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must replay.
  int refused = 0;
  for (const Message& message : one_of_each()) {
    for (int trial = 0; trial < 200; ++trial) {
      std::string bytes = encode(Frame{Epoch{1}, 2, message});
      bytes[random() % bytes.size()] = static_cast<char>(random());
      refused += static_cast<int>(!messages::try_decode<messages::Frame>(bytes));
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace lorafleet::messages
