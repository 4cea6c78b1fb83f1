// The calls of the jobs service: see jobs.capnp.
#pragma once

#include "messages/catalog.h"
#include "messages/decode.h"
#include "messages/jobs.gen.h"

namespace lorafleet::messages::jobs {

inline constexpr std::string_view kInputPurpose = "batch";
inline constexpr std::string_view kTrainingPurpose = "fine-tune";
inline constexpr std::string_view kOutputPurpose = "batch_output";

constexpr bool is_final(Status status) {
  return status == Status::kCompleted || status == Status::kCancelled || status == Status::kExpired ||
         status == Status::kFailed;
}

// As OpenAI's API has it.
constexpr std::string_view name_of(Status status) {
  constexpr std::string_view kNames[] = {"validating", "in_progress", "cancelling", "finalizing",
                                         "completed",  "cancelled",   "expired",    "failed"};
  return kNames[static_cast<int>(status)];  // By the numbers that the data folder holds.
}

}  // namespace lorafleet::messages::jobs
