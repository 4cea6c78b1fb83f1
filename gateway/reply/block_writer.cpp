// A block ends where the next one begins.
#include "gateway/reply/block_writer.h"

#include <fmt/format.h>

#include <iterator>

namespace lorafleet::gateway {

void BlockWriter::add(const MessageNews& news, const Tally& tally) {
  tally_ = tally;
  if (!std::exchange(begun_, true) && request_.reply.stream) on_begin();
  append(news.more_arguments);
  add_to(Block::Kind::kThought, news.thought);
  add_to(Block::Kind::kText, news.text);
  for (const MessageNews::Call& call : news.calls) {
    open({.kind = Block::Kind::kCall, .call_id = call.id, .name = call.name});
    append(call.arguments);
  }
}

void BlockWriter::finish(const ReplyEnd& end, const Tally& tally) {
  if (blocks_.empty()) open({});
  end_ = end;
  tally_ = tally;
  if (!request_.reply.stream) return;
  on_close();
  on_end();
}

void BlockWriter::add_to(Block::Kind kind, std::string_view piece) {
  if (!piece.empty() && (blocks_.empty() || blocks_.back().kind != kind)) open({.kind = kind});
  append(piece);
}

void BlockWriter::open(Block block) {
  if (request_.reply.stream && !blocks_.empty()) on_close();
  blocks_.push_back(std::move(block));
  if (request_.reply.stream) on_open();
}

void BlockWriter::append(std::string_view piece) {
  if (piece.empty()) return;
  blocks_.back().content += piece;
  if (request_.reply.stream) on_piece(piece);
}

void BlockWriter::send(std::string_view type, std::string_view members) {
  fmt::format_to(std::back_inserter(events_), "event: {0}\ndata: {{\"type\":\"{0}\"{1}}}\n\n", type, members);
}

}  // namespace lorafleet::gateway
