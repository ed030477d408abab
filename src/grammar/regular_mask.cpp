// XGrammar makes the mask of a grammar's state by running its Earley parser over every token. From most states, though,
// the grammar is regular for a token's length: rules end by calling the next one, and nothing is stacked. There a table
// of transitions does the same work with one lookup for each byte.

#include <cpp/compiled_grammar_impl.h>
#include <cpp/grammar_impl.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace talus {
namespace {

// A token that runs into a nested rule is left to the parser, in each step. With more of them than this, XGrammar's own
// way is better, since it follows nested rules once and for all.
constexpr size_t kMaxNestedTokens = 2048;
constexpr size_t kMaxTableRows = 4096;

// Lark's budgets, stops and lazy rules are more than the rule's states say.
bool is_plain_rule(const xgrammar::Grammar& grammar, int id) {
  using Type = xgrammar::Grammar::Impl::GrammarExprType;
  const auto& rule = grammar->GetRule(id);
  const Type type = grammar->GetGrammarExpr(rule.body_expr_id).type;
  return (type == Type::kChoices || type == Type::kRegex) && rule.max_tokens < 0 && rule.max_chars < 0 &&
         !rule.is_lazy && grammar->GetSuffixStopInfo(id) == nullptr;
}

// The subset construction, done only as far as tokens lead.
class TransitionTable {
 public:
  using Place = std::pair<int, int>;  // a rule, and one of its states

  struct Row {
    std::set<Place> places;
    bool ends = false;   // the first rule may end here, and what follows depends on its caller
    bool nests = false;  // another rule may begin here, and return
    std::array<Row*, 256> next{};
  };

  TransitionTable(const xgrammar::Grammar& grammar, Place start) : grammar_(grammar), start_{{start}} {}

  Row* start() { return &start_; }
  size_t size() const { return rows_.size(); }

  // Its `places` are empty if the byte cannot come next.
  Row* after(Row& row, uint8_t byte) {
    if (row.next[byte] == nullptr) {
      std::vector<Place> reached;
      for (const auto& [rule, state] : row.places) {
        for (const xgrammar::FSMEdge& edge : grammar_->complete_fsm.GetEdges(state)) {
          if (edge.IsCharRange() && edge.min <= byte && byte <= edge.max) reached.emplace_back(rule, edge.target);
        }
      }
      std::ranges::sort(reached);
      const auto [entry, is_new] = rows_.try_emplace(reached);
      if (is_new) close(entry->second, std::move(reached));
      row.next[byte] = &entry->second;
    }
    return row.next[byte];
  }

 private:
  void close(Row& row, std::vector<Place> pending) const {
    while (!pending.empty()) {
      const auto [rule, state] = pending.back();
      pending.pop_back();
      if (!row.places.emplace(rule, state).second) continue;
      const auto& machine = grammar_->per_rule_fsms[rule]->GetFsm();
      row.ends |= machine.IsEndState(state);
      for (const xgrammar::FSMEdge& edge : grammar_->complete_fsm.GetEdges(state)) {
        const bool is_last =
            machine.IsEndState(edge.target) && grammar_->complete_fsm.GetEdges(edge.target).size() == 0;
        if (edge.IsEpsilon()) {
          pending.emplace_back(rule, edge.target);
        } else if (edge.IsRuleRef() && is_last && is_plain_rule(grammar_, edge.GetRefRuleId())) {
          pending.emplace_back(edge.GetRefRuleId(), grammar_->per_rule_fsms[edge.GetRefRuleId()]->GetFsm().GetStart());
        } else if (!edge.IsCharRange()) {
          row.nests = true;
        }
      }
    }
  }

  const xgrammar::Grammar& grammar_;
  Row start_;  // not closed, since the parser holds what the state leads to as states of their own
  std::map<std::vector<Place>, Row> rows_;
};

}  // namespace
}  // namespace talus

namespace xgrammar {

// cmake/xgrammar_patches.cmake makes XGrammar try this first. A token is accepted if it stays within the table. If it
// falls out after a row that ends or nests, it is uncertain, and the parser decides in each step.
std::optional<AdaptiveTokenMask> RegularTokenMask(const Grammar& grammar, const ParserState& state,
                                                  const TokenizerInfo& index) {
  if (grammar->has_token_edges || !talus::is_plain_rule(grammar, state.rule_id)) return std::nullopt;
  talus::TransitionTable table(grammar, {state.rule_id, state.element_id});
  const auto& tokens = index.GetSortedDecodedVocab();
  std::vector<int32_t> accepted;
  std::vector<int32_t> uncertain;
  size_t nested = 0;
  for (auto token = tokens.begin(); token != tokens.end();) {
    const std::string_view bytes = token->second;
    talus::TransitionTable::Row* row = table.start();
    bool ended = false;
    bool nests = false;
    size_t read = 0;
    for (; read < bytes.size() && !row->places.empty(); ++read) {
      ended |= row->ends;
      nests |= row->nests;
      row = table.after(*row, bytes[read]);
    }
    if (!row->places.empty()) {
      accepted.push_back(static_cast<int32_t>(token++ - tokens.begin()));
      continue;
    }
    // All tokens that start with the same bytes share its fate.
    const auto end = std::partition_point(
        token, tokens.end(), [&](const auto& other) { return other.second.starts_with(bytes.substr(0, read)); });
    if (nests) nested += end - token;
    if (nested > talus::kMaxNestedTokens || table.size() > talus::kMaxTableRows) return std::nullopt;
    while ((ended || nests) && token != end) uncertain.push_back(static_cast<int32_t>(token++ - tokens.begin()));
    token = end;
  }
  return AdaptiveTokenMask(index.GetVocabSize(), tokens, accepted, uncertain);
}

}  // namespace xgrammar
