#include "worker/resident_sequence.h"

namespace talus {

ResidentSequence::ResidentSequence(const SequenceStart& start, size_t cache_groups)
    : tokens(start.tokens),
      prompt_length(start.prompt_length),
      sampling(start.sampling, start.tokens, start.prompt_length),
      tables(cache_groups) {}

void ResidentSequence::begin_step(const SequenceStep& step, std::span<const CacheSpec> cache_groups) {
  for (size_t group = 0; group < step.tables.size(); ++group) {
    const TableUpdate& update = step.tables[group];
    auto& [pages, first_block] = tables[group];
    if (update.first_block > first_block) {
      const ptrdiff_t passed = ptrdiff_t{update.first_block - first_block} * cache_groups[group].pages_per_block;
      pages.erase(pages.begin(), pages.begin() + std::min(passed, std::ssize(pages)));
      first_block = update.first_block;
    }
    pages.insert(pages.end(), update.new_pages.begin(), update.new_pages.end());
  }
  // After the first step, `cached` also counts the accepted drafts, which the state has yet to take in.
  const bool is_first = settled_length == 0;
  state_length = is_first ? step.cached : settled_length;
  settled_length = step.cached + step.count;
}

}  // namespace talus
