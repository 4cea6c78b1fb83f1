// What `serve` prints once it is ready: the models, and a curl line to try.
#pragma once

#include <string>

#include "config/settings.h"
#include "scheduler/scheduler.h"

namespace lorafleet::cli {

// The most that the model's files allow: chat needs a template, and text a tokenizer.
enum class Prompt { kChat, kText, kTokenIds };

std::string greeting(const config::Settings& settings, const scheduler::StoredAdapters& stored,
                     const std::string& url, Prompt prompt);

}  // namespace lorafleet::cli
