// Thompson's construction, then subsets, then Moore's minimization. A grammar needs a mask for each state.
#include "text/patterns/automaton.h"

#include <deque>
#include <map>
#include <set>

#include "text/patterns/pattern_tree.h"

namespace lorafleet::text {
namespace {

constexpr size_t kMaxNodes = 20'000;
constexpr size_t kMaxSubsets = 8192;
constexpr size_t kMaxPatternStates = 2048;

// The states from which no text is accepted lose their incoming edges.
void cut_dead_ends(Automaton& automaton) {
  std::vector<bool> lives(automaton.states.size());
  for (bool learned = true; std::exchange(learned, false);) {
    for (size_t index = lives.size(); index-- > 0;) {
      const Automaton::State& state = automaton.states[index];
      if (lives[index]) continue;
      lives[index] =
          state.accepts || std::ranges::any_of(state.edges, [&](const auto& edge) { return lives[edge.to]; });
      learned = learned || lives[index];
    }
  }
  for (Automaton::State& state : automaton.states)
    std::erase_if(state.edges, [&](const Automaton::Edge& edge) { return !lives[edge.to]; });
  if (!lives[0]) automaton.states.clear();
}

Automaton minimized(Automaton automaton) {
  cut_dead_ends(automaton);
  using Behaviour = std::pair<bool, std::map<int, CharSet>>;
  std::vector<int> groups(automaton.states.size());
  std::map<Behaviour, int> found;
  for (size_t before = SIZE_MAX; before != found.size();) {
    before = std::exchange(found, {}).size();
    std::vector<int> refined;
    for (const Automaton::State& state : automaton.states) {
      Behaviour behaviour{state.accepts, {}};
      for (const auto& [characters, to] : state.edges)
        behaviour.second[groups[to]] = behaviour.second[groups[to]] | characters;
      refined.push_back(found.try_emplace(behaviour, found.size()).first->second);
    }
    groups = refined;
  }
  Automaton smallest{std::vector<Automaton::State>(found.size())};
  for (const auto& [behaviour, group] : found) {
    smallest.states[group].accepts = behaviour.first;
    for (const auto& [to, characters] : behaviour.second)
      smallest.states[group].edges.push_back({characters, to});
  }
  return smallest;
}

// Numbers the keys that can be reached from `start`. expand(key, state, number_of) fills in a key's state.
template <class Key, class Expand>
std::optional<Automaton> explore(const Key& start, size_t most_states, const Expand& expand) {
  std::deque<Key> keys = {start};
  std::map<Key, int> numbers = {{start, 0}};
  const auto number_of = [&](const Key& key) {
    const auto [found, is_new] = numbers.try_emplace(key, keys.size());
    if (is_new) keys.push_back(key);
    return found->second;
  };
  Automaton automaton;
  while (automaton.states.size() < keys.size()) {
    if (keys.size() > most_states) return std::nullopt;
    const Key& key = keys[automaton.states.size()];
    expand(key, automaton.states.emplace_back(), number_of);
  }
  return minimized(std::move(automaton));
}

// A nondeterministic automaton. Node 0 is the end of the match, after which any text may follow.
class NodeGraph {
 public:
  using Kind = PatternTree::Kind;
  using Nodes = std::set<int>;

  std::optional<Automaton> determinize(const PatternTree& tree) {
    const int matched = add({Kind::kCharacter, CharSet::all(), {0}});
    const int start = add({});
    const int skipped = add({Kind::kCharacter, CharSet::all(), {start}});
    const int match = build(tree, matched);
    nodes_[start].next = {skipped, match};
    if (nodes_.size() > kMaxNodes) return std::nullopt;
    return explore(closure({start}, Kind::kStart), kMaxSubsets,
                   [this](const Nodes& from, auto& state, auto& number_of) {
                     state.accepts = closure(from, Kind::kEnd).contains(0);
                     for (const auto& [to, characters] : moves(from))
                       state.edges.push_back({characters, number_of(closure(to, Kind::kChoice))});
                   });
  }

 private:
  struct Node {
    Kind kind = Kind::kChoice;  // Which goes on to any of `next` without a character.
    CharSet characters;
    std::vector<int> next;
  };

  int add(Node node) {
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  // Returns the node that matches `tree` and goes on to `next`.
  int build(const PatternTree& tree, int next) {
    if (nodes_.size() > kMaxNodes) return next;
    if (tree.kind == Kind::kRepetition) return build_repetition(tree, next);
    if (tree.kind == Kind::kSequence) {
      for (auto part = tree.parts.rbegin(); part != tree.parts.rend(); ++part) next = build(*part, next);
      return add({.next = {next}});
    }
    if (tree.kind != Kind::kChoice) return add({tree.kind, tree.characters, {next}});
    Node choice;
    for (const PatternTree& part : tree.parts) choice.next.push_back(build(part, next));
    return add(choice);
  }

  int build_repetition(const PatternTree& tree, int end) {
    int next = end;
    if (tree.most < 0) {
      next = add({});
      const int again = build(tree.parts[0], next);
      nodes_[next].next = {again, end};
    }
    for (int count = tree.least; count < tree.most && nodes_.size() <= kMaxNodes; ++count)
      next = add({.next = {build(tree.parts[0], next), end}});
    for (int count = 0; count < tree.least && nodes_.size() <= kMaxNodes; ++count)
      next = build(tree.parts[0], next);
    return next;
  }

  // The nodes that wait for a character or for the end. Anchors of the kind `passed` hold.
  Nodes closure(const Nodes& from, Kind passed) const {
    Nodes seen = from;
    Nodes waiting;
    for (std::vector<int> stack(from.begin(), from.end()); !stack.empty();) {
      const int index = stack.back();
      stack.pop_back();
      const Node& node = nodes_[index];
      if (index == 0) return {0};
      if (node.kind == Kind::kChoice || node.kind == passed) {
        std::ranges::copy_if(node.next, std::back_inserter(stack),
                             [&](int next) { return seen.insert(next).second; });
      } else if (node.kind != Kind::kStart) {
        waiting.insert(index);
      }
    }
    return waiting;
  }

  // Splits the characters by the nodes that they lead to.
  std::map<Nodes, CharSet> moves(const Nodes& from) const {
    std::map<Nodes, CharSet> parts = {{{}, ~CharSet(0xD800, 0xDFFF)}};
    for (const int index : from) {
      const Node& node = nodes_[index];
      if (node.kind != Kind::kCharacter) continue;
      std::map<Nodes, CharSet> finer;
      for (const auto& [to, characters] : parts) {
        Nodes further = to;
        further.insert(node.next[0]);
        finer[to] = finer[to] | (characters & ~node.characters);
        finer[further] = finer[further] | (characters & node.characters);
      }
      std::erase_if(finer, [](const auto& part) { return part.second.empty(); });
      parts = std::move(finer);
    }
    return parts;
  }

  std::vector<Node> nodes_;
};

}  // namespace

std::optional<Automaton> automaton_of_pattern(std::string_view pattern) {
  std::optional<Automaton> automaton = NodeGraph().determinize(parse_pattern(pattern));
  return automaton && automaton->states.size() <= kMaxPatternStates ? automaton : std::nullopt;
}

Automaton automaton_of_length(int least, int most) {
  const int last = most < 0 ? least : most;
  Automaton automaton;
  for (int count = 0; count <= last; ++count) {
    automaton.states.push_back({.accepts = count >= least});
    if (count < last || most < 0)
      automaton.states.back().edges.push_back({~CharSet(0xD800, 0xDFFF), std::min(count + 1, last)});
  }
  return automaton;
}

std::optional<Automaton> intersection(const Automaton& first, const Automaton& second, size_t most_states) {
  if (first.states.empty() || second.states.empty()) return Automaton{};
  return explore(std::pair(0, 0), most_states, [&](std::pair<int, int> from, auto& state, auto& number_of) {
    state.accepts = first.states[from.first].accepts && second.states[from.second].accepts;
    for (const Automaton::Edge& one : first.states[from.first].edges) {
      for (const Automaton::Edge& other : second.states[from.second].edges) {
        const CharSet common = one.characters & other.characters;
        if (!common.empty()) state.edges.push_back({common, number_of({one.to, other.to})});
      }
    }
  });
}

}  // namespace lorafleet::text
