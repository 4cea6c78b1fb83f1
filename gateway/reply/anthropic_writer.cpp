// Spells blocks as the content of a message of Anthropic's API.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "gateway/api/json_text.h"
#include "gateway/reply/block_writer.h"

namespace lorafleet::gateway {
namespace {

class AnthropicWriter : public BlockWriter {
 public:
  AnthropicWriter(const GenerationRequest& request, Heading heading)
      : BlockWriter(request, std::move(heading)) {}

  std::string whole() const override {
    std::string content;
    for (const Block& block : blocks_) append_item(content, json_of(block));
    return fmt::format(
        R"({{"id":"msg_{}","type":"message","role":"assistant",{},"content":[{}],{},"usage":{}}})",
        heading_.id, heading_.members, content, stop_members(), usage());
  }

  void fail(const ApiError& error) override { send("error", "," + error.member()); }

 private:
  using enum Block::Kind;

  void on_begin() override { send("message_start", R"(,"message":)" + whole()); }

  void on_open() override {
    index_ = fmt::format(R"(,"index":{})", blocks_.size() - 1);
    send("content_block_start", index_ + R"(,"content_block":)" + json_of(blocks_.back()));
  }

  void on_piece(std::string_view piece) override {
    const Block::Kind kind = blocks_.back().kind;
    const char* opening = kind == kText      ? R"(,"delta":{"type":"text_delta","text":)"
                          : kind == kThought ? R"(,"delta":{"type":"thinking_delta","thinking":)"
                                             : R"(,"delta":{"type":"input_json_delta","partial_json":)";
    send("content_block_delta", index_ + opening + json_string(piece) + "}");
  }

  void on_close() override { send("content_block_stop", index_); }

  void on_end() override {
    send("message_delta", fmt::format(R"(,"delta":{{{}}},"usage":{})", stop_members(), usage()));
    send("message_stop", "");
  }

  static std::string json_of(const Block& block) {
    if (block.kind == kText) return fmt::format(R"({{"type":"text","text":{}}})", json_string(block.content));
    if (block.kind == kThought)
      return fmt::format(R"({{"type":"thinking","thinking":{},"signature":""}})", json_string(block.content));
    // The input must be an object, even if the call was cut short; the stop reason tells of that.
    return fmt::format(R"({{"type":"tool_use","id":"{}","name":{},"input":{}}})", block.call_id,
                       json_string(block.name),
                       nlohmann::ordered_json::accept(block.content) ? block.content : "{}");
  }

  std::string stop_members() const {
    if (!end_) return R"("stop_reason":null,"stop_sequence":null)";
    if (end_->stop_string)
      return R"("stop_reason":"stop_sequence","stop_sequence":)" + json_string(*end_->stop_string);
    return fmt::format(R"("stop_reason":"{}","stop_sequence":null)",
                       end_->reason == ReplyEnd::Reason::kCalls    ? "tool_use"
                       : end_->reason == ReplyEnd::Reason::kLength ? "max_tokens"
                                                                   : "end_turn");
  }

  // Here the input's count leaves out what the cache held.
  std::string usage() const {
    return fmt::format(
        R"({{"input_tokens":{},"cache_read_input_tokens":{},"cache_creation_input_tokens":0,"output_tokens":{}}})",
        tally_.prompt - tally_.cached, tally_.cached, tally_.generated);
  }

  std::string index_;  // The member that names the last block.
};

}  // namespace

std::unique_ptr<BlockWriter> make_anthropic_writer(const GenerationRequest& request,
                                                   BlockWriter::Heading heading) {
  return std::make_unique<AnthropicWriter>(request, std::move(heading));
}

}  // namespace lorafleet::gateway
