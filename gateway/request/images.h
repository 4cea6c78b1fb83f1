// Finds the images of a chat, checks their files' headers, and makes room for them in the prompt.
#pragma once

#include "gateway/api/field.h"
#include "gateway/models/served_model.h"
#include "messages/requests.gen.h"

namespace lorafleet::gateway {

inline constexpr size_t kMaxImages = 32;

// The address of each image in the messages, in order.
std::vector<Field> image_urls(const Field& body);

// Throws a 400 that blames `type` unless the model takes images.
void require_vision(const Field& type, const ServedModel& model);

// Replaces the template's mark for each image with the text that the model's processor writes there. The
// spans do not have their positions yet.
std::vector<messages::Image> expand_images(const Field& body, const ServedModel& model, std::string& prompt);

// Gives the spans their positions.
void place_images(std::vector<messages::Image>& images, std::span<const model::Token> tokens,
                  const ServedModel& model);

}  // namespace lorafleet::gateway
