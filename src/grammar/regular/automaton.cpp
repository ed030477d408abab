#include "grammar/regular/automaton.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/utf8.h"

namespace talus {
namespace {

void append_edge(std::vector<Automaton::Edge>& edges, const Automaton::Edge& edge) {
  if (edges.empty() || edges.back().target != edge.target || edges.back().last + 1 != edge.first) edges.push_back(edge);
  edges.back().last = edge.last;
}

}  // namespace

Automaton Automaton::explore(const Key& start, const std::function<bool(const Key&, const AddEdge&)>& visit) {
  std::map<Key, int> numbers = {{start, 0}};
  std::vector<const Key*> keys = {&numbers.begin()->first};
  std::vector<Edge> edges;
  const AddEdge add_edge = [&](char32_t first, char32_t last, const Key& target) {
    const auto [entry, is_new] = numbers.try_emplace(target, static_cast<int>(keys.size()));
    if (is_new) keys.push_back(&entry->first);
    if (keys.size() > kMaxAutomatonStates) fail("it takes more than {} states", kMaxAutomatonStates);
    append_edge(edges, {first, last, entry->second});
  };
  Automaton result;
  result.states_.clear();
  while (result.states_.size() < keys.size()) {
    const bool accepts = visit(*keys[result.states_.size()], add_edge);
    result.states_.push_back({accepts, std::exchange(edges, {})});
  }
  result.drop_dead_ends();
  result.merge_equal_states();
  return result;
}

Automaton Automaton::one_of(std::span<const std::string_view> texts) {
  std::vector<std::string_view> sorted(texts.begin(), texts.end());
  std::ranges::sort(sorted);
  // A state is a run of the sorted texts, and the number of bytes that they have matched.
  return explore({0, static_cast<int>(sorted.size()), 0}, [&](const Key& key, const AddEdge& add_edge) {
    const int matched = key[2];
    int first = key[0];
    while (first < key[1] && sorted[first].size() == matched) ++first;
    const bool accepts = first > key[0];
    for (int end = first; first < key[1]; first = end) {
      const std::string_view character = first_character(sorted[first].substr(matched));
      while (end < key[1] && sorted[end].substr(matched).starts_with(character)) ++end;
      const char32_t code = first_code_point(character);
      add_edge(code, code, {first, end, matched + static_cast<int>(character.size())});
    }
    return accepts;
  });
}

std::vector<int> Automaton::post_order() const {
  std::vector<int> order;
  std::vector<bool> seen(states_.size());
  std::vector<std::pair<int, size_t>> path = {{0, 0}};  // each state, and how many of its edges have been followed
  seen[0] = true;
  while (!path.empty()) {
    auto& [state, followed] = path.back();
    if (followed == states_[state].edges.size()) {
      order.push_back(state);
      path.pop_back();
    } else if (const int target = states_[state].edges[followed++].target; !seen[target]) {
      seen[target] = true;
      path.emplace_back(target, 0);
    }
  }
  return order;
}

int Automaton::next(int state, char32_t character) const {
  const std::vector<Edge>& edges = states_[state].edges;
  const auto edge = std::ranges::lower_bound(edges, character, {}, &Edge::last);
  return edge != edges.end() && edge->first <= character ? edge->target : kDead;
}

bool Automaton::accepts_all_from(int state) const {
  const auto& [accepts, edges] = states_[state];
  return accepts && edges.size() == 1 && edges[0].first == 0 && edges[0].last == kLastCodePoint &&
         edges[0].target == state;
}

bool Automaton::matches(std::string_view text) const {
  int state = 0;
  for (; !text.empty() && state != kDead; text.remove_prefix(character_length(text[0]))) {
    state = next(state, first_code_point(text));
  }
  return state != kDead && states_[state].accepts;
}

Automaton Automaton::operator&(const Automaton& other) const {
  return explore({0, 0}, [&](const Key& key, const AddEdge& add_edge) {
    const State& left = states_[key[0]];
    const State& right = other.states_[key[1]];
    for (auto a = left.edges.begin(), b = right.edges.begin(); a != left.edges.end() && b != right.edges.end();) {
      const char32_t first = std::max(a->first, b->first);
      const char32_t last = std::min(a->last, b->last);
      if (first <= last) add_edge(first, last, {a->target, b->target});
      ++(a->last == last ? a : b);
    }
    return left.accepts && right.accepts;
  });
}

Automaton Automaton::operator~() const {
  const State dead;
  return explore({0}, [&](const Key& key, const AddEdge& add_edge) {
    const State& state = key[0] == kDead ? dead : states_[key[0]];
    char32_t uncovered = 0;
    for (const Edge& edge : state.edges) {
      if (edge.first > uncovered) add_edge(uncovered, edge.first - 1, {kDead});
      add_edge(edge.first, edge.last, {edge.target});
      uncovered = edge.last + 1;
    }
    if (uncovered <= kLastCodePoint) add_edge(uncovered, kLastCodePoint, {kDead});
    return !state.accepts;
  });
}

Automaton Automaton::with_length(int least, std::optional<int> most) const {
  return explore({0, 0}, [&](const Key& key, const AddEdge& add_edge) {
    const int length = key[1];
    if (length != most) {
      const int longer = most ? length + 1 : std::min(length + 1, least);
      for (const Edge& edge : states_[key[0]].edges) add_edge(edge.first, edge.last, {edge.target, longer});
    }
    return states_[key[0]].accepts && length >= least;
  });
}

void Automaton::drop_dead_ends() {
  std::vector<std::vector<int>> sources(states_.size());
  std::vector<int> found;
  for (int state = 0; state < std::ssize(states_); ++state) {
    for (const Edge& edge : states_[state].edges) sources[edge.target].push_back(state);
    if (states_[state].accepts) found.push_back(state);
  }
  std::vector<bool> is_live(states_.size());
  while (!found.empty()) {
    const int state = found.back();
    found.pop_back();
    if (!is_live[state]) found.insert(found.end(), sources[state].begin(), sources[state].end());
    is_live[state] = true;
  }
  for (State& state : states_) std::erase_if(state.edges, [&](const Edge& edge) { return !is_live[edge.target]; });
}

// One pass merges the states whose edges are the same. That is minimal unless a loop spans several states, and it takes
// linear time on the long chains that lengths make.
void Automaton::merge_equal_states() {
  constexpr int kSelf = -2;
  std::vector<int> merged_into(states_.size());
  std::iota(merged_into.begin(), merged_into.end(), 0);
  std::map<Key, int> by_edges;
  for (const int state : post_order()) {
    std::vector<Edge> edges;
    for (const auto& [first, last, target] : states_[state].edges) {
      append_edge(edges, {first, last, target == state ? kSelf : merged_into[target]});
    }
    Key key = {states_[state].accepts};
    for (const Edge& edge : edges) {
      key.insert(key.end(), {static_cast<int>(edge.first), static_cast<int>(edge.last), edge.target});
    }
    merged_into[state] = by_edges.try_emplace(std::move(key), state).first->second;
  }

  std::vector<int> numbers(states_.size(), kDead);
  std::vector<int> kept = {merged_into[0]};
  numbers[kept[0]] = 0;
  std::vector<State> states;
  while (states.size() < kept.size()) {
    const State& old = states_[kept[states.size()]];
    State& state = states.emplace_back(State{old.accepts});
    for (const Edge& edge : old.edges) {
      const int target = merged_into[edge.target];
      if (numbers[target] == kDead) {
        numbers[target] = static_cast<int>(kept.size());
        kept.push_back(target);
      }
      append_edge(state.edges, {edge.first, edge.last, numbers[target]});
    }
  }
  states_ = std::move(states);
}

}  // namespace talus
