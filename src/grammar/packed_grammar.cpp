#include "grammar/packed_grammar.h"

#include <cpp/grammar_impl.h>

#include <cstring>
#include <tuple>
#include <type_traits>

namespace talus {
namespace {

using RuleMachine = std::optional<xgrammar::CompactFSMWithStartEndWithSize>;

// Structs are taken apart by XGrammar's own lists of their members.
class GrammarPacker {
 public:
  std::string bytes;

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::ranges::sized_range<T>) {
      put(static_cast<uint32_t>(value.size()));
      for (const auto& item : value) put(item);
    } else {
      std::apply([&](auto... members) { (put(value.*members), ...); }, xgrammar::member_trait<T>::members);
    }
  }

  void put(const xgrammar::CompactFSM& machine) {
    put(machine.NumStates());
    for (int state = 0; state < machine.NumStates(); ++state) {
      const auto edges = machine.GetEdges(state);
      put(static_cast<uint32_t>(edges.size()));
      for (const xgrammar::FSMEdge& edge : edges) put(edge);
    }
    put(machine.GetEdgeAuxData());
  }

  // Only where the rule starts and ends among the states of the whole grammar.
  void put(const RuleMachine& rule) {
    put(rule->GetFsm().GetStart());
    put(rule->GetFsm().GetEnds());
    put(rule->GetEdgeNum());
    put(rule->GetNodeNum());
  }
};

class GrammarUnpacker {
 public:
  explicit GrammarUnpacker(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  void get(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      std::memcpy(&value, rest_.data(), sizeof value);
      rest_.remove_prefix(sizeof value);
    } else if constexpr (std::ranges::sized_range<T>) {
      value.resize(take<uint32_t>());
      for (auto& item : value) get(item);
    } else {
      std::apply([&](auto... members) { (get(value.*members), ...); }, xgrammar::member_trait<T>::members);
    }
  }

  void get(xgrammar::CompactFSM& machine) {
    xgrammar::Compact2DArray<xgrammar::FSMEdge> edges;
    for (int states = take<int>(); states > 0; --states) edges.PushBack(take<std::vector<xgrammar::FSMEdge>>());
    machine = xgrammar::CompactFSM(std::move(edges), take<std::vector<int32_t>>());
    whole_ = &machine;
  }

  void get(RuleMachine& rule) {
    const int start = take<int>();
    const xgrammar::CompactFSMWithStartEnd machine(*whole_, start, take<std::vector<int32_t>>());
    const int edges = take<int>();
    rule.emplace(machine, edges, take<int>());
  }

 private:
  template <class T>
  T take() {
    T value{};
    get(value);
    return value;
  }

  std::string_view rest_;
  const xgrammar::CompactFSM* whole_ = nullptr;  // which comes before the rules' machines
};

}  // namespace

std::string pack_grammar(const xgrammar::Grammar& grammar) {
  GrammarPacker packer;
  packer.put(*grammar.ImplPtr());
  return std::move(packer.bytes);
}

xgrammar::Grammar unpack_grammar(std::string_view bytes) {
  auto grammar = std::make_shared<xgrammar::Grammar::Impl>();
  GrammarUnpacker(bytes).get(*grammar);
  return xgrammar::Grammar(std::move(grammar));
}

}  // namespace talus
