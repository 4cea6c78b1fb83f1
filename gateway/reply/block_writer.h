// Writes a chat's reply as a list of blocks, each of thinking, of text or of one call. OpenAI's Responses and
// Anthropic's Messages both have that shape, and differ in how they spell it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gateway/api/error.h"
#include "gateway/reply/chat_message.h"
#include "gateway/tenants/origin.h"

namespace lorafleet::gateway {

struct ReplyEnd {
  enum class Reason : uint8_t { kStop, kLength, kCalls };

  Reason reason = Reason::kStop;
  std::optional<std::string> stop_string;
  int thinking_tokens = 0;
};

class BlockWriter {
 public:
  struct Heading {
    std::string id;       // Letters and digits, which each format gives its own prefix.
    std::string members;  // "model" and "adapter_versions".
  };

  virtual ~BlockWriter() = default;

  void add(const MessageNews& news, const Tally& tally);
  void finish(const ReplyEnd& end, const Tally& tally);
  // Ends a stream that has begun.
  virtual void fail(const ApiError& error) = 0;

  // The server-sent events since the last call. For a request without a stream, there are none.
  std::string take_events() { return std::exchange(events_, {}); }
  virtual std::string whole() const = 0;

 protected:
  struct Block {
    enum class Kind : uint8_t { kThought, kText, kCall };

    Kind kind = Kind::kText;
    std::string content;  // Of a call, its arguments.
    std::string call_id;
    std::string name;
  };

  BlockWriter(const GenerationRequest& request, Heading heading)
      : request_(request), heading_(std::move(heading)) {}

  // These are called only for a stream. The three in the middle concern the last block.
  virtual void on_begin() = 0;
  virtual void on_open() = 0;
  virtual void on_piece(std::string_view piece) = 0;
  virtual void on_close() = 0;
  virtual void on_end() = 0;

  // `members` is empty, or begins with a comma.
  void send(std::string_view type, std::string_view members);

  const GenerationRequest& request_;
  const Heading heading_;
  std::vector<Block> blocks_;
  Tally tally_;
  std::optional<ReplyEnd> end_;

 private:
  void open(Block block);
  void append(std::string_view piece);
  void add_to(Block::Kind kind, std::string_view piece);

  std::string events_;
  bool begun_ = false;
};

// The request outlives the writer.
std::unique_ptr<BlockWriter> make_responses_writer(const GenerationRequest& request,
                                                   BlockWriter::Heading heading);
std::unique_ptr<BlockWriter> make_anthropic_writer(const GenerationRequest& request,
                                                   BlockWriter::Heading heading);

}  // namespace lorafleet::gateway
