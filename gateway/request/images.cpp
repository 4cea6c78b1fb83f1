// No pixel is decoded here: the size in a file's header decides on its tokens.
#include "gateway/request/images.h"

#include <fmt/format.h>

#include "base/sha.h"
#include "base/strings/base64.h"
#include "gateway/api/error.h"
#include "gateway/request/request.h"
#include "images/decode.h"
#include "model/vision/spec.h"

namespace lorafleet::gateway {
namespace {

std::string file_in(const Field& url) {
  constexpr std::string_view kMarker = ";base64,";
  const std::string_view text = *url.text();
  if (text.starts_with("http://") || text.starts_with("https://"))
    url.refuse(
        "is on another server: send the image as a data URL, or start with --allowed-media-domains HOST");
  const size_t marker = text.substr(0, 256).find(kMarker);
  if (!text.starts_with("data:") || marker == text.npos) url.expected("a URL like data:image/png;base64,...");
  std::optional<std::string> file = from_base64(text.substr(marker + kMarker.size()));
  if (!file) url.refuse("is not valid base64; was it cut short?");
  return std::move(*file);
}

std::string text_for_image(const model::VisionSpec& vision, const model::ImagePlan& plan,
                           const text::Tokenizer& tokenizer) {
  std::string view;
  for (int left = span_of(vision, plan.view).end(); left > 0; --left)
    view += tokenizer.token_bytes(vision.image_token);
  if (vision.framing == model::Framing::kWhole) return view;
  if (vision.framing == model::Framing::kSquare) {
    return fmt::format("\n\n{}{}{}\n\n", tokenizer.token_bytes(vision.opening_token), view,
                       tokenizer.token_bytes(vision.closing_token));
  }
  constexpr std::string_view kBorder = "<fake_token_around_image>";
  std::string text;
  for (int row = 1; row <= plan.tile_rows; ++row) {
    for (int col = 1; col <= plan.tile_cols; ++col)
      text += fmt::format("{}<row_{}_col_{}>{}", kBorder, row, col, view);
    text += row == plan.tile_rows ? "\n\n" : "\n";
  }
  return text + fmt::format("{0}<global-img>{1}{0}", kBorder, view);
}

[[noreturn]] void refuse_marks(std::string_view mark) {
  throw ApiError(
      400,
      fmt::format(
          "the prompt must have one {} for each image, and no other: a message may hold that text, the "
          "chat template may leave an image out, or truncation may have cut one",
          mark),
      "messages");
}

}  // namespace

std::vector<Field> image_urls(const Field& body) {
  std::vector<Field> urls;
  const Field messages = body["messages"];
  for (size_t index = 0; messages.is_list() && index < messages.size(SIZE_MAX); ++index) {
    const Field content = messages.item(index)["content"];
    for (size_t i = 0; content.is_list() && i < content.size(SIZE_MAX); ++i) {
      const Field part = content.item(i);
      if (part.is_string() || part["type"].text() != "image_url") continue;
      if (urls.size() == kMaxImages)
        messages.refuse(fmt::format("has more images than the limit of {}", kMaxImages));
      const Field image = part["image_url"].required();
      urls.push_back(image.is_string() ? image : image["url"].required());
    }
  }
  return urls;
}

void require_vision(const Field& type, const ServedModel& model) {
  if (model.vision) return;
  type.expected(fmt::format(R"("text", since the model takes text alone{})",
                            model.why_no_images.empty() ? "" : " (" + model.why_no_images + ")"));
}

std::vector<messages::Image> expand_images(const Field& body, const ServedModel& model, std::string& prompt) {
  const std::vector<Field> urls = image_urls(body);
  if (urls.empty()) return {};
  const model::VisionSpec& vision = *model.vision;
  const text::Tokenizer& tokenizer = model.tokenizer_for("messages");
  const std::string_view mark = tokenizer.token_bytes(
      vision.framing == model::Framing::kSquare ? vision.opening_token : vision.image_token);
  if (mark.empty()) throw ApiError(400, "the tokenizer lacks the model's token for an image", "messages");
  std::vector<messages::Image> images;
  int64_t tokens = 0;
  size_t at = 0;
  for (const Field& url : urls) {
    messages::Image& image = images.emplace_back(messages::Image{.file = file_in(url)});
    model::ImagePlan plan;
    try {
      plan = plan_image(vision, images::size_of(image.file));
    } catch (const InputError& error) {
      throw ApiError(400, fmt::format("{}: {}", url.name(), error.what()), url.name());
    }
    image.digest = Sha(Sha::Kind::kSha256).add(image.file).finish();
    image.spans.assign(plan.views(), span_of(vision, plan.view));
    tokens += int64_t{plan.views()} * image.spans.front().end();
    if (tokens > model.context_length)
      refuse_length(model, url.name(), fmt::format("the images take {} or more", tokens));
    at = prompt.find(mark, at);
    if (at == prompt.npos) refuse_marks(mark);
    const std::string text = text_for_image(vision, plan, tokenizer);
    prompt.replace(at, mark.size(), text);
    at += text.size();
  }
  if (prompt.find(mark, at) != prompt.npos) refuse_marks(mark);
  return images;
}

void place_images(std::vector<messages::Image>& images, std::span<const model::Token> tokens,
                  const ServedModel& model) {
  if (images.empty()) return;
  const model::Token token = model.vision->image_token;
  auto next = tokens.begin();
  for (messages::Image& image : images) {
    for (model::ImageSpan& span : image.spans) {
      next = std::find(next, tokens.end(), token);
      const int count = span.rows * span.cols;
      if (tokens.end() - next < count || std::count(next, next + count, token) < count)
        refuse_marks(model.tokenizer->token_bytes(token));
      span.position = static_cast<int>(next - tokens.begin());
      next += count;
    }
  }
  if (std::find(next, tokens.end(), token) != tokens.end()) refuse_marks(model.tokenizer->token_bytes(token));
}

}  // namespace lorafleet::gateway
