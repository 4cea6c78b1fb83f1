// Reduces a post-processor to the ids that it puts before and after a single text.
#include "text/pipeline/post_processor.h"

namespace lorafleet::text {
namespace {

Frame parse_template(const JsonNode& node) {
  Frame frame;
  int texts = 0;
  for (const JsonNode& piece : node["single"].elements()) {
    if (piece.has("Sequence")) {
      ++texts;
      continue;
    }
    const JsonNode token = node["special_tokens"][piece["SpecialToken"]["id"].string()];
    if (!token.present()) token.fail("is in the post-processor's template but not among its special_tokens");
    for (const JsonNode& id : token["ids"].elements())
      (texts == 0 ? frame.before : frame.after).push_back(id.index());
  }
  if (texts != 1) node["single"].fail("a template that does not hold the text exactly once is not supported");
  if (!node.has("pair")) return frame;
  texts = 0;
  for (const JsonNode& piece : node["pair"].elements()) {
    if (piece.has("Sequence")) ++texts;
    if (piece.has("Sequence") || texts != 1) continue;
    for (const JsonNode& id : node["special_tokens"][piece["SpecialToken"]["id"].string()]["ids"].elements())
      frame.between.push_back(id.index());
  }
  return frame;
}

int32_t id_of_pair(const JsonNode& pair) {
  const std::vector<JsonNode> parts = pair.elements();
  if (parts.size() != 2) pair.fail("expected a token and its id");
  return parts[1].index();
}

Frame parse_frame(const JsonNode& node) {
  const std::string& type = node["type"].string();
  if (type == "ByteLevel") return {};  // It only adjusts offsets.
  if (type == "TemplateProcessing") return parse_template(node);
  if (type == "RobertaProcessing") {
    const int32_t separator = id_of_pair(node["sep"]);
    return {{id_of_pair(node["cls"])}, {separator}, {separator, separator}};
  }
  node["type"].refuse("post-processor");
}

}  // namespace

Frame Frame::parse(const JsonNode& post_processor) {
  Frame frame;
  for (const JsonNode& node : flatten_sequence(post_processor, "processors")) {
    const Frame outer = parse_frame(node);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
    if (!outer.between.empty()) frame.between = outer.between;
  }
  return frame;
}

}  // namespace lorafleet::text
