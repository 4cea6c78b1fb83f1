// Spells blocks as the output items of OpenAI's Responses API.
#include <fmt/format.h>

#include <ctime>

#include "gateway/api/json_text.h"
#include "gateway/reply/block_writer.h"

namespace lorafleet::gateway {
namespace {

class ResponsesWriter : public BlockWriter {
 public:
  ResponsesWriter(const GenerationRequest& request, Heading heading)
      : BlockWriter(request, std::move(heading)) {}

  std::string whole() const override { return response(is_cut() ? "incomplete" : "completed", "null"); }

  // OpenAI's client raises an exception for an event with a member `error`, and others wait for the second.
  void fail(const ApiError& error) override {
    const std::string message = json_string(error.what());
    numbered("error", fmt::format(R"(,"code":"{}","message":{},"param":null,{})", error.status(), message,
                                  error.member()));
    const char* code = error.status() == 429  ? "rate_limit_exceeded"
                       : error.status() < 500 ? "invalid_prompt"
                                              : "server_error";
    send_response("response.failed",
                  response("failed", fmt::format(R"({{"code":"{}","message":{}}})", code, message)));
  }

 private:
  using enum Block::Kind;

  void on_begin() override {
    for (const char* type : {"response.created", "response.in_progress"})
      send_response(type, response("in_progress", "null"));
  }

  void on_open() override {
    const size_t index = blocks_.size() - 1;
    const Block& block = blocks_.back();
    place_ = fmt::format(R"(,"item_id":"{}","output_index":{}{})", id_of(index), index,
                         block.kind == kCall ? "" : R"(,"content_index":0)");
    numbered("response.output_item.added",
             fmt::format(R"(,"output_index":{},"item":{})", index, item(index, "in_progress")));
    if (block.kind != kCall) numbered("response.content_part.added", place_ + R"(,"part":)" + part(block));
  }

  void on_piece(std::string_view piece) override {
    const Block::Kind kind = blocks_.back().kind;
    numbered(kind == kText      ? "response.output_text.delta"
             : kind == kThought ? "response.reasoning_text.delta"
                                : "response.function_call_arguments.delta",
             place_ + R"(,"delta":)" + json_string(piece) + (kind == kText ? R"(,"logprobs":[])" : ""));
  }

  void on_close() override {
    const size_t index = blocks_.size() - 1;
    const Block& block = blocks_.back();
    const std::string content = json_string(block.content);
    if (block.kind == kCall) {
      numbered("response.function_call_arguments.done",
               fmt::format(R"({},"name":{},"arguments":{})", place_, json_string(block.name), content));
    } else {
      numbered(block.kind == kText ? "response.output_text.done" : "response.reasoning_text.done",
               place_ + R"(,"text":)" + content + (block.kind == kText ? R"(,"logprobs":[])" : ""));
      numbered("response.content_part.done", place_ + R"(,"part":)" + part(block));
    }
    numbered("response.output_item.done", fmt::format(R"(,"output_index":{},"item":{})", index,
                                                      item(index, is_cut() ? "incomplete" : "completed")));
  }

  void on_end() override { send_response(is_cut() ? "response.incomplete" : "response.completed", whole()); }

  void numbered(std::string_view type, std::string members) {
    members += R"(,"sequence_number":)";
    send(type, members += std::to_string(events_sent_++));
  }

  void send_response(std::string_view type, const std::string& json) {
    numbered(type, R"(,"response":)" + json);
  }

  bool is_cut() const { return end_ && end_->reason == ReplyEnd::Reason::kLength; }

  std::string id_of(size_t index) const {
    const Block::Kind kind = blocks_[index].kind;
    return fmt::format("{}_{}_{}",
                       kind == kText      ? "msg"
                       : kind == kThought ? "rs"
                                          : "fc",
                       heading_.id, index);
  }

  static std::string part(const Block& block) {
    return block.kind == kText
               ? fmt::format(R"({{"type":"output_text","text":{},"annotations":[],"logprobs":[]}})",
                             json_string(block.content))
               : fmt::format(R"({{"type":"reasoning_text","text":{}}})", json_string(block.content));
  }

  std::string item(size_t index, std::string_view status) const {
    const Block& block = blocks_[index];
    const std::string members =
        block.kind == kCall ? fmt::format(R"("type":"function_call","call_id":"{}","name":{},"arguments":{})",
                                          block.call_id, json_string(block.name), json_string(block.content))
                            : fmt::format(R"({},"content":[{}])",
                                          block.kind == kText ? R"("type":"message","role":"assistant")"
                                                              : R"("type":"reasoning","summary":[])",
                                          status == "in_progress" ? "" : part(block));
    return fmt::format(R"({{"id":"{}","status":"{}",{}}})", id_of(index), status, members);
  }

  std::string usage() const {
    if (!end_) return "null";
    return fmt::format(
        R"({{"input_tokens":{},"input_tokens_details":{{"cached_tokens":{},"cache_write_tokens":0}},)"
        R"("output_tokens":{},"output_tokens_details":{{"reasoning_tokens":{}}},"total_tokens":{}}})",
        tally_.prompt, tally_.cached, tally_.generated, end_->thinking_tokens,
        tally_.prompt + tally_.generated);
  }

  std::string response(std::string_view status, std::string_view error) const {
    std::string output;
    for (size_t index = 0; index < blocks_.size(); ++index)
      append_item(output, item(index, index + 1 < blocks_.size() || status == "completed" ? "completed"
                                                                                          : "incomplete"));
    return fmt::format(R"({{"id":"resp_{}","object":"response","created_at":{},{},"status":"{}","error":{},)"
                       R"("incomplete_details":{},"output":[{}],"usage":{},{}}})",
                       heading_.id, created_s_, heading_.members, status, error,
                       is_cut() ? R"({"reason":"max_output_tokens"})" : "null", output, usage(),
                       request_.reply.settings);
  }

  const int64_t created_s_ = std::time(nullptr);
  std::string place_;  // The members that name the last block.
  int events_sent_ = 0;
};

}  // namespace

std::unique_ptr<BlockWriter> make_responses_writer(const GenerationRequest& request,
                                                   BlockWriter::Heading heading) {
  return std::make_unique<ResponsesWriter>(request, std::move(heading));
}

}  // namespace lorafleet::gateway
