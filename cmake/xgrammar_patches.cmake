# The changes that talus makes to XGrammar's source. cmake/xgrammar.cmake includes this once it has unpacked a release.

# xgrammar_patch(FILE OLD NEW): the build stops unless OLD occurs in cpp/FILE exactly once.
function(xgrammar_patch file old new)
  file(READ "${xgrammar_dir}/cpp/${file}" source)
  string(FIND "${source}" "${old}" first)
  string(FIND "${source}" "${old}" last REVERSE)
  if(first EQUAL -1 OR NOT first EQUAL last)
    message(FATAL_ERROR "A patch does not apply: XGrammar's cpp/${file} must have this text exactly once:\n${old}")
  endif()
  string(REPLACE "${old}" "${new}" source "${source}")
  file(WRITE "${xgrammar_dir}/cpp/${file}" "${source}")
endfunction()

# Faults that let wrong text through.

# `x?` skipped from the start state of x, to which x may loop back. So (a+c)?d matched "ad".
xgrammar_patch(fsm.cc [[
  if (!ends_.empty()) {
    fsm.AddEpsilonEdge(start_, ends_.front());
  }
  return FSMWithStartEnd(fsm, start_, ends_);
]] [[
  const int entry = fsm.AddState();
  fsm.AddEpsilonEdge(entry, start_);
  std::vector<int32_t> ends = ends_;
  ends.push_back(entry);
  return FSMWithStartEnd(fsm, entry, ends);
]])

# In Lark's %json, a string with minLength or maxLength could hold raw control characters, which JSON forbids.
xgrammar_patch(json_schema_converter.cc [[AddCharacterClass({{'"', '"'}, ]]
               [[AddCharacterClass({{0, 0x1f}, {'"', '"'}, ]])

# Costs that grow with the square of a grammar's size.

# A parser kept flags for all of the grammar's states once for each rule. No two rules share a state, so one row does.
xgrammar_patch(earley_parser.h "fsm_state_flags_cache_[rule_id]" "fsm_state_flags_cache_[0]")
xgrammar_patch(earley_parser.cc "fsm_state_flags_cache_[rule_id]" "fsm_state_flags_cache_[0]")
xgrammar_patch(earley_parser.cc "fsm_state_flags_cache_(grammar->NumRules())" "fsm_state_flags_cache_(1)")

# Each new mask searched the whole grammar for counted repetitions, though only the mask of a repeated rule needs them.
xgrammar_patch(compiled_grammar.cc [[
  const auto counted_repetition_bodies =]] [[
  if (ByteSet first; cache->size() == 1 && !IsPlainCharacterClassRule(grammar, cache->begin()->first.rule_id, &first)) {
    return;
  }
  const auto counted_repetition_bodies =]])

# XGrammar counts the repetitions of a character class without a mask for each count. These two let it do so for the
# rule `json_character`, which also has escapes. It still checks that the rule is deterministic.
xgrammar_patch(compiled_grammar.cc
               "body.type != Grammar::Impl::GrammarExprType::kCharacterClass ||"
               [[(body.type != Grammar::Impl::GrammarExprType::kCharacterClass && rule.name != "json_character") ||]])
xgrammar_patch(grammar_functor.cc "  counted_repetition_ = counted;" [[
  if (ref_rule.name == "json_character" && follow_byte_ == '"') {
    counted_repetition_ = true;
    return builder_->AddRepeat(rule_id, lower, upper == -1 ? INT32_MAX : upper);
  }
  counted_repetition_ = counted;]])

# Hooks for src/grammar.

# The server takes a grammar that a compiler process has already optimised (packed_grammar.cpp).
xgrammar_patch(grammar_compiler.cc "= GrammarOptimizer::Apply(grammar_unoptimized);"
               "= grammar_unoptimized->optimized ? grammar_unoptimized : GrammarOptimizer::Apply(grammar_unoptimized);")

# The parser can be interrupted (parser_budget.cpp).
xgrammar_patch(earley_parser.cc "void EarleyParser::Complete(const ParserState& state, bool debug_print, bool marker_present) {" [[
void OnParserStep();
void EarleyParser::Complete(const ParserState& state, bool debug_print, bool marker_present) {
  OnParserStep();]])
xgrammar_patch(earley_parser.cc "bool EarleyParser::Advance(const uint8_t ch, bool debug_print) {" [[
bool EarleyParser::Advance(const uint8_t ch, bool debug_print) {
  OnParserStep();]])

# Most masks are made without the parser (regular_mask.cpp), and the memory of all is counted.
xgrammar_patch(compiled_grammar_impl.h "class CompiledGrammar::Impl {\n public:" [[
std::optional<AdaptiveTokenMask> RegularTokenMask(const Grammar&, const ParserState&, const TokenizerInfo&);
class CompiledGrammar::Impl {
 public:
  std::size_t mask_bytes = 0;  // guarded by adaptive_token_mask_cache_mutex]])
xgrammar_patch(grammar_compiler.cc "  auto generated_mask = GrammarMatcherForTokenMaskCache(" [[
  auto regular_mask = RegularTokenMask(grammar, cache_state, tokenizer_info);
  auto generated_mask = regular_mask ? std::move(*regular_mask) : GrammarMatcherForTokenMaskCache(]])
xgrammar_patch(grammar_compiler.cc "  return adaptive_token_mask_cache\n" [[
  mask_bytes += sizeof(AdaptiveTokenMask) + MemorySize(generated_cache.begin()->second);
  return adaptive_token_mask_cache
]])
