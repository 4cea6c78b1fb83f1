// A compiled grammar as bytes, for its way from the compiler's process to the worker's.
#pragma once

#include <xgrammar/xgrammar.h>

#include <string>

namespace lorafleet::text {

std::string encode_grammar(const xgrammar::CompiledGrammar& compiled);
// Throws InputError.
xgrammar::CompiledGrammar decode_grammar(const std::string& bytes, const xgrammar::TokenizerInfo& tokens);
size_t memory_of(const xgrammar::CompiledGrammar& compiled);

}  // namespace lorafleet::text
