#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "grammar/regular/character_set.h"

namespace talus {

constexpr size_t kMaxAutomatonStates = 20'000;

// A deterministic finite automaton over code points, which stands for a set of texts. State 0 is the start. Every other
// state lies on a path from there to one that accepts. What would need more than kMaxAutomatonStates throws Error.
class Automaton {
 public:
  static constexpr int kDead = -1;

  struct Edge {
    char32_t first;
    char32_t last;
    int target;
    auto operator<=>(const Edge&) const = default;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;  // in order of their characters
    auto operator<=>(const State&) const = default;
  };

  // Names a state while an automaton is built.
  using Key = std::vector<int>;
  using AddEdge = std::function<void(char32_t first, char32_t last, const Key& target)>;
  // `visit` adds the edges of one state, in order of their characters, and returns whether that state accepts.
  static Automaton explore(const Key& start, const std::function<bool(const Key&, const AddEdge&)>& visit);

  static Automaton any_text() { return ~Automaton(); }
  static Automaton one_of(std::span<const std::string_view> texts);

  const std::vector<State>& states() const { return states_; }
  // Each state comes after those that it leads to, except around a loop.
  std::vector<int> post_order() const;
  int next(int state, char32_t character) const;
  bool empty() const { return !states_[0].accepts && states_[0].edges.empty(); }
  bool accepts_all_from(int state) const;
  bool matches(std::string_view text) const;

  Automaton operator&(const Automaton& other) const;
  Automaton operator|(const Automaton& other) const { return ~(~*this & ~other); }
  Automaton operator~() const;
  // The texts that have this many code points.
  Automaton with_length(int least, std::optional<int> most) const;
  auto operator<=>(const Automaton&) const = default;

 private:
  void drop_dead_ends();
  void merge_equal_states();

  std::vector<State> states_ = std::vector<State>(1);
};

}  // namespace talus
