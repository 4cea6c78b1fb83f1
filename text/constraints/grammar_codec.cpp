// All rules share one automaton. xgrammar's own format, and its count of memory, repeat that for each rule,
// so they grow with the square of a grammar's size. Here a rule has only its place in the automaton.
#include "text/constraints/grammar_codec.h"

#include <compiled_grammar_impl.h>
#include <grammar_impl.h>
#include <support/json_serializer.h>

#include "base/error.h"

namespace lorafleet::text {
namespace {

// A rule's count of edges, count of states, start state and end states. Empty if it has no automaton.
using RulePlace = std::vector<int32_t>;
constexpr int kFirstEndState = 3;

template <class Value>
void decode_part(const picojson::value& parts, size_t index, Value& value) {
  if (!parts.is<picojson::array>() || !parts.contains(index) ||
      xgrammar::AutoDeserializeJSONValue(&value, parts.get(index), "a compiled grammar"))
    throw InputError("the compiled grammar is damaged");
}

}  // namespace

std::string encode_grammar(const xgrammar::CompiledGrammar& compiled) {
  const auto rules = std::make_shared<xgrammar::Grammar::Impl>(*compiled->grammar.ImplPtr());
  std::vector<RulePlace> places;
  for (const auto& rule : std::exchange(rules->per_rule_fsms, {})) {
    RulePlace& place = places.emplace_back();
    if (!rule) continue;
    place = {rule->GetEdgeNum(), rule->GetNodeNum(), rule->GetFsm().GetStart()};
    place.insert(place.end(), rule->GetFsm().GetEnds().begin(), rule->GetFsm().GetEnds().end());
  }
  rules->optimized = false;  // xgrammar expects an optimized grammar to hold each rule's automaton.
  picojson::array parts;
  parts.push_back(xgrammar::AutoSerializeJSONValue(xgrammar::Grammar(rules)));
  parts.push_back(xgrammar::AutoSerializeJSONValue(places));
  parts.push_back(xgrammar::AutoSerializeJSONValue(compiled->adaptive_token_mask_cache));
  return picojson::value(std::move(parts)).serialize();
}

xgrammar::CompiledGrammar decode_grammar(const std::string& bytes, const xgrammar::TokenizerInfo& tokens) {
  picojson::value parts;
  picojson::parse(parts, bytes);
  const auto compiled = std::make_shared<xgrammar::CompiledGrammar::Impl>();
  std::vector<RulePlace> places;
  decode_part(parts, 0, compiled->grammar);
  decode_part(parts, 1, places);
  decode_part(parts, 2, compiled->adaptive_token_mask_cache);
  for (const RulePlace& place : places) {
    auto& rule = compiled->grammar->per_rule_fsms.emplace_back();
    if (place.size() < kFirstEndState) continue;
    const std::vector<int32_t> ends(place.begin() + kFirstEndState, place.end());
    rule.emplace(xgrammar::CompactFSMWithStartEnd(compiled->grammar->complete_fsm, place[2], ends), place[0],
                 place[1]);
  }
  compiled->grammar->optimized = true;
  compiled->tokenizer_info = tokens;
  PopulateRepeatInteriorBitsets(compiled->grammar, tokens, &compiled->adaptive_token_mask_cache);
  return xgrammar::CompiledGrammar(compiled);
}

size_t memory_of(const xgrammar::CompiledGrammar& compiled) {
  return compiled.MemorySizeBytes() - xgrammar::MemorySize(compiled->grammar->per_rule_fsms);
}

}  // namespace lorafleet::text
