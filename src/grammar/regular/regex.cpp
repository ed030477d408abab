#include "grammar/regular/regex.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "base/error.h"

namespace talus {
namespace {

// Counts NFA states and the moves of threads. It is about a second's work.
constexpr int64_t kMaxRegexWork = 4'000'000;

// The character before a position. `unclear` ones are word characters in one dialect only.
enum Preceding { kTextStart, kWordCharacter, kUnclearCharacter, kOtherCharacter };

bool has_word_boundary(const RegexNode& node) {
  return node.kind == RegexNode::Kind::word_boundary || node.kind == RegexNode::Kind::no_word_boundary ||
         std::ranges::any_of(node.children, has_word_boundary);
}

// The subset construction over a Thompson NFA. An assertion, such as a lookahead or `$`, is a condition on the rest of
// the text, and so an automaton of its own. A thread that passes the assertion runs that automaton from there on.
class Determinizer {
 public:
  Determinizer(const RegexNode& regex, bool is_open_ended, int64_t& work)
      : tracks_words_(has_word_boundary(regex)), is_open_ended_(is_open_ended), work_(work) {
    nfa_.push_back(is_open_ended ? NfaState{&any_character_, nullptr, {kFinal}} : NfaState());
    entry_ = add_states(regex, kFinal);
  }

  // Lets the match start anywhere.
  void skip_any_prefix() {
    const int loop = add({.next = {entry_}});
    const int skip = add({&any_character_, nullptr, {loop}});
    nfa_[loop].next.push_back(skip);
    entry_ = loop;
  }

  Automaton run(Preceding preceding) {
    return Automaton::explore(closure({{entry_}}, preceding),
                              [&](const auto& key, const auto& add_edge) { return visit(key, add_edge); });
  }

 private:
  static constexpr int kFinal = 0;

  struct NfaState {
    const CharacterSet* characters = nullptr;  // null: it moves on without reading
    const RegexNode* assertion = nullptr;
    std::vector<int> next;
  };
  // An NFA state, and then two numbers for each open condition: its index in conditions_, and its state.
  using Thread = std::vector<int>;

  void spend(size_t work) {
    if ((work_ += static_cast<int64_t>(work)) > kMaxRegexWork) fail("it is too large");
  }

  int add(NfaState state) {
    spend(10);
    nfa_.push_back(std::move(state));
    return static_cast<int>(nfa_.size()) - 1;
  }

  // Returns the state from which `node` leads to `next`.
  int add_states(const RegexNode& node, int next) {
    switch (node.kind) {
      case RegexNode::Kind::character:
        return add({&node.characters, nullptr, {next}});
      case RegexNode::Kind::sequence:
        for (size_t i = node.children.size(); i > 0; --i) next = add_states(node.children[i - 1], next);
        return next;
      case RegexNode::Kind::choice: {
        NfaState fork;
        for (const RegexNode& child : node.children) fork.next.push_back(add_states(child, next));
        return add(std::move(fork));
      }
      case RegexNode::Kind::repeat:
        return add_repeat(node, next);
      default:
        return add({nullptr, &node, {next}});
    }
  }

  int add_repeat(const RegexNode& node, int next) {
    int entry = next;
    if (node.most) {
      for (int i = node.least; i < *node.most; ++i) entry = add({.next = {add_states(node.children[0], entry), next}});
    } else {
      entry = add({.next = {next}});
      const int body = add_states(node.children[0], entry);
      nfa_[entry].next.push_back(body);
    }
    for (int i = 0; i < node.least; ++i) entry = add({.next = {add_states(node.children[0], entry)}});
    return entry;
  }

  static Automaton boundary_condition(const RegexNode& node, Preceding preceding) {
    const bool is_lenient = node.dialects == Dialects::either;
    if (preceding == kUnclearCharacter) return is_lenient ? Automaton::any_text() : Automaton();
    const bool word_follows = (preceding == kWordCharacter) != (node.kind == RegexNode::Kind::word_boundary);
    return search_matches(word_follows ? R"(^\w)" : R"(^(\W|\z))", node.dialects);
  }

  static Automaton end_condition(Dialects dialects) {
    constexpr std::string_view kEnds[] = {"", "\n"};  // Python's `$` also matches before a last line break
    return Automaton::one_of(std::span(kEnds).first(dialects == Dialects::both ? 1 : 2));
  }

  Automaton make_condition(const RegexNode& node, Preceding preceding) {
    using enum RegexNode::Kind;
    if (node.kind == start) return preceding == kTextStart ? Automaton::any_text() : Automaton();
    if (node.kind == end) return end_condition(node.dialects);
    if (node.kind == word_boundary || node.kind == no_word_boundary) return boundary_condition(node, preceding);
    const Automaton ahead = Determinizer(node.children[0], true, work_).run(preceding);
    return node.kind == lookahead ? ahead : ~ahead;
  }

  int condition_index(const RegexNode& node, Preceding preceding) {
    const auto [entry, is_new] = condition_indices_.try_emplace({&node, preceding}, conditions_.size());
    if (is_new) conditions_.push_back(make_condition(node, preceding));
    return entry->second;
  }

  // Returns false if the condition can no longer hold.
  bool add_condition(Thread& thread, int index, int state) const {
    if (state == Automaton::kDead || conditions_[index].empty()) return false;
    if (conditions_[index].accepts_all_from(state)) return true;
    size_t at = 1;
    while (at < thread.size() && std::pair(thread[at], thread[at + 1]) < std::pair(index, state)) at += 2;
    const bool is_known = at < thread.size() && thread[at] == index && thread[at + 1] == state;
    if (!is_known) thread.insert(thread.begin() + at, {index, state});
    return true;
  }

  // The key of an automaton's state: the numbers of the threads that are about to read a character, or have matched.
  Automaton::Key closure(std::vector<Thread> pending, Preceding preceding) {
    std::set<Thread> seen;
    Automaton::Key key;
    while (!pending.empty()) {
      Thread thread = std::move(pending.back());
      pending.pop_back();
      if (!seen.insert(thread).second) continue;
      spend(thread.size());
      const NfaState& state = nfa_[thread[0]];
      if (state.characters != nullptr || thread[0] == kFinal) {
        const auto [entry, is_new] = thread_numbers_.try_emplace(thread, threads_.size());
        if (is_new) threads_.push_back(&entry->first);
        if (is_open_ended_ && thread == Thread{kFinal}) return {entry->second};  // whatever follows, it has matched
        key.push_back(entry->second);
      } else if (!state.assertion || add_condition(thread, condition_index(*state.assertion, preceding), 0)) {
        for (const int next : state.next) pending.emplace_back(thread)[0] = next;
      }
    }
    std::ranges::sort(key);
    return key;
  }

  // The characters at which some thread starts to move differently, in order, and then one past the last.
  std::vector<char32_t> breaks(const Automaton::Key& key) const {
    std::vector<char32_t> found = {0, kLastCodePoint + 1};
    std::set<const CharacterSet*> sets;
    if (tracks_words_) sets = {&word_characters(Dialects::both), &word_characters(Dialects::either)};
    for (const int number : key) {
      const Thread& thread = *threads_[number];
      if (const CharacterSet* characters = nfa_[thread[0]].characters) sets.insert(characters);
      for (size_t i = 1; i < thread.size(); i += 2) {
        for (const auto& edge : conditions_[thread[i]].states()[thread[i + 1]].edges) {
          found.insert(found.end(), {edge.first, edge.last + 1});
        }
      }
    }
    for (const CharacterSet* set : sets) {
      for (const auto& [first, last] : set->ranges()) found.insert(found.end(), {first, last + 1});
    }
    std::ranges::sort(found);
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
  }

  std::vector<Thread> after(const Automaton::Key& key, char32_t character) const {
    std::vector<Thread> moved;
    for (const int number : key) {
      const Thread& thread = *threads_[number];
      const NfaState& state = nfa_[thread[0]];
      if (state.characters == nullptr || !state.characters->contains(character)) continue;
      Thread next = {state.next[0]};
      bool lives = true;
      for (size_t i = 1; i < thread.size() && lives; i += 2) {
        lives = add_condition(next, thread[i], conditions_[thread[i]].next(thread[i + 1], character));
      }
      if (lives) moved.push_back(std::move(next));
    }
    return moved;
  }

  Preceding classify(char32_t character) const {
    if (!tracks_words_ || !word_characters(Dialects::either).contains(character)) return kOtherCharacter;
    return word_characters(Dialects::both).contains(character) ? kWordCharacter : kUnclearCharacter;
  }

  bool has_matched(const Thread& thread) const {
    for (size_t i = 1; i < thread.size(); i += 2) {
      if (!conditions_[thread[i]].states()[thread[i + 1]].accepts) return false;
    }
    return thread[0] == kFinal;
  }

  bool visit(const Automaton::Key& key, const Automaton::AddEdge& add_edge) {
    const std::vector<char32_t> starts = breaks(key);
    spend(starts.size() * key.size());
    std::map<std::pair<std::vector<Thread>, Preceding>, Automaton::Key> targets;
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      const auto [entry, is_new] = targets.try_emplace({after(key, starts[i]), classify(starts[i])});
      if (is_new) entry->second = closure(entry->first.first, entry->first.second);
      if (!entry->second.empty()) add_edge(starts[i], starts[i + 1] - 1, entry->second);
    }
    return std::ranges::any_of(key, [&](int number) { return has_matched(*threads_[number]); });
  }

  const CharacterSet any_character_ = CharacterSet::all();
  const bool tracks_words_;
  const bool is_open_ended_;  // any text may follow the match
  int64_t& work_;
  std::vector<NfaState> nfa_;
  int entry_ = kFinal;
  std::deque<Automaton> conditions_;
  std::map<std::pair<const RegexNode*, Preceding>, int> condition_indices_;
  std::map<Thread, int> thread_numbers_;
  std::vector<const Thread*> threads_;
};

}  // namespace

Automaton whole_matches(std::string_view regex) {
  int64_t work = 0;
  return Determinizer(parse_regex(regex, Dialects::both), false, work).run(kTextStart);
}

Automaton search_matches(std::string_view regex, Dialects dialects) {
  int64_t work = 0;
  const RegexNode parsed = parse_regex(regex, dialects);
  Determinizer determinizer(parsed, true, work);
  determinizer.skip_any_prefix();
  return determinizer.run(kTextStart);
}

}  // namespace talus
