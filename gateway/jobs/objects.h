// Files and jobs as OpenAI's API shows them.
#pragma once

#include <string>

#include "messages/jobs.h"

namespace lorafleet::gateway {

std::string json_of(const messages::jobs::File& file);
std::string json_of(const messages::jobs::Job& job);
std::string list_json(const messages::jobs::Answer& page);  // Of files or of jobs.

}  // namespace lorafleet::gateway
