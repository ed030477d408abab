#include <algorithm>
#include <cmath>

#include "grammar/schema/value_rules.h"

namespace talus {
namespace {

// Bounds the rules that `contains` takes: one for each index and each combination of counts, times the ways on.
constexpr double kMaxTallyRules = 20'000;

}  // namespace

// An array is followed item by item. Its state is the number of items so far, and then the count of each tally.
class ValueRules::ArrayWriter {
 public:
  ArrayWriter(ValueRules& values, ArrayShape shape)
      : values_(values), syntax_(values.syntax_), shape_(std::move(shape)) {
    if (values.reader_.reading() == SchemaReading::loose) shape_.tallies.clear();
    for (const ArrayShape::Span& span : shape_.spans) {
      uniform_from_ = std::max(uniform_from_, span.end < kEndlessCount ? span.end : span.first % kEndlessCount);
    }
    double size = 1;
    for (const ArrayShape::Tally& tally : shape_.tallies) {
      uniform_from_ = std::max(uniform_from_, tally.first);
      size *= 2.0 * (tally.count.limit().value_or(tally.count.least) + 1);
    }
    last_index_ = shape_.size.limit().value_or(std::max({uniform_from_, shape_.size.least, 1}));
    if (!shape_.tallies.empty() && size * last_index_ > kMaxTallyRules) {
      values.gaps_.push_back({"contains", "it has too many counts to follow"});
      shape_.tallies.clear();
    }
  }

  Production write() {
    const RuleId whole = values_.rules_.declare();
    const State start(1 + shape_.tallies.size());
    if (may_end(start)) values_.rules_.add(whole, syntax_.open("[") + Production::text("]"));
    add_items(whole, start, syntax_.open("["));
    while (!unwritten_.empty()) {
      const State state = std::move(unwritten_.back());
      unwritten_.pop_back();
      add_rest(rest_rules_[state], state);
    }
    return Production::rule(whole);
  }

 private:
  using State = std::vector<int>;

  bool may_end(const State& state) const {
    for (size_t i = 0; i < shape_.tallies.size(); ++i) {
      if (!shape_.tallies[i].count.contains(state[1 + i])) return false;
    }
    return shape_.size.contains(state[0]);
  }

  // What follows an item, up to the closing bracket.
  Production rest(const State& state) {
    const auto [entry, is_new] = rest_rules_.try_emplace(state);
    if (is_new) {
      entry->second = values_.rules_.declare();
      unwritten_.push_back(state);
    }
    return Production::rule(entry->second);
  }

  void add_rest(RuleId rule, const State& state) {
    if (may_end(state)) values_.rules_.add(rule, syntax_.close("]"));
    const int index = state[0];
    if (!shape_.tallies.empty() || index < uniform_from_ || index >= last_index_) {
      return add_items(rule, state, syntax_.comma());
    }
    // All further items are alike, and XGrammar counts them without a rule for each.
    const RuleId item = values_.rules_.define({syntax_.comma() + values_.value(shape_.claims_at(index))});
    const int fewest = std::max(shape_.size.least - index, 1);
    values_.rules_.add(rule, Production::repeat(item, fewest, last_index_ - index) + rest({last_index_}));
  }

  // Adds one more item in each way that it may count for the tallies: bit i of `counted` stands for tally i.
  void add_items(RuleId rule, const State& state, const Production& before) {
    const int index = state[0];
    if (index >= shape_.size.most) return;
    for (unsigned counted = 0; counted < 1u << shape_.tallies.size(); ++counted) {
      Claims claims = shape_.claims_at(index);
      State next = state;
      next[0] = std::min(index + 1, last_index_);
      bool is_possible = true;
      for (size_t i = 0; i < shape_.tallies.size(); ++i) {
        const auto& [claim, count, first] = shape_.tallies[i];
        if (counted >> i & 1) {
          add_claim(claims, claim);
          is_possible &= index >= first && ++next[1 + i] <= count.limit().value_or(count.least);
        } else if (count.limit() && index >= first) {
          add_claim(claims, {claim.schema, !claim.holds});
        }
      }
      if (is_possible) values_.rules_.add(rule, before + values_.value(claims) + rest(next));
    }
  }

  ValueRules& values_;
  JsonSyntax& syntax_;
  ArrayShape shape_;
  int uniform_from_ = 0;  // the index from which all items have the same claims
  int last_index_ = 0;    // states count no further
  std::map<State, RuleId> rest_rules_;
  std::vector<State> unwritten_;
};

Production ValueRules::array(const ArrayShape& shape) {
  if (shape.size.least > shape.size.most) return Production::rule(rules_.define({}));
  if (shape.is_unique && shape.size.most > 1) gaps_.push_back({"uniqueItems", "a grammar cannot compare items"});
  return ArrayWriter(*this, shape).write();
}

}  // namespace talus
