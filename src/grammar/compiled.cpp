#include "grammar/compiled.h"

#include <cpp/compiled_grammar_impl.h>

#include "base/token.h"
#include "grammar/packed_grammar.h"
#include "grammar/parser_budget.h"

namespace talus {

xgrammar::CompiledGrammar compile_lazily(const xgrammar::Grammar& grammar, const xgrammar::TokenizerInfo& index) {
  return xgrammar::GrammarCompiler(index, /*max_threads=*/1, /*cache_enabled=*/false, /*max_memory_bytes=*/-1,
                                   /*enable_dynamic_compilation=*/true)
      .CompileGrammar(grammar);
}

void fill_from_parser(xgrammar::GrammarMatcher& parser, std::span<uint32_t> mask) {
  int64_t words = std::ssize(mask);
  DLTensor tensor{
      .data = mask.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words};
  parser.FillNextTokenBitmask(&tensor);
}

Grammar::Grammar(std::shared_ptr<const GrammarVocabulary> words, GrammarSpec::Kind kind, std::string_view packed,
                 const std::stop_token& stop)
    : vocabulary(std::move(words)),
      compiled(compile_lazily(unpack_grammar(packed),
                              kind == GrammarSpec::Kind::own_calls ? vocabulary->call_index() : vocabulary->index)),
      rule_bytes(2 * packed.size()),  // each rule also has a name, vectors and the allocator's headers
      first_mask(mask_words(vocabulary->index.GetVocabSize())) {
  const ParserBudget budget(kMaxMaskSeconds, stop);
  xgrammar::GrammarMatcher parser(compiled);
  fill_from_parser(parser, first_mask);
  matches_empty_text = parser.IsCompleted();
  if (kind != GrammarSpec::Kind::own_calls) return;
  for (const Token token : vocabulary->false_call_starts) forbid_token(first_mask, token);
}

size_t Grammar::bytes() const {
  const std::lock_guard lock(compiled->adaptive_token_mask_cache_mutex);
  return rule_bytes + first_mask.size() * sizeof(uint32_t) + compiled->mask_bytes;
}

}  // namespace talus
