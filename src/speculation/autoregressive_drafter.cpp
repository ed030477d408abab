#include "speculation/autoregressive_drafter.h"

namespace talus {

void AutoregressiveDrafter::propose(std::span<const DraftRequest> requests, bool decode) {
  drafting_.clear();
  batch().clear();
  for (const DraftRequest& request : requests) {
    BatchEntry entry = catch_up(request);
    entry.blocks = request.blocks;
    entry.outputs = request.wanted > 0 ? 1 : 0;
    const int state_row = batch().add(entry);
    const int length = entry.cached + static_cast<int>(entry.tokens.size() + entry.more_tokens.size());
    if (request.wanted > 0) drafting_.push_back({&request, length, state_row});
  }
  run(true, decode);

  for (;;) {
    sampler().begin(true);
    for (const Drafting& sequence : drafting_) sampler().add(sequence.state_row);
    const std::span<const SampleResult> drawn = sampler().finish();
    for (size_t i = 0; i < drawn.size(); ++i) drafting_[i].request->drafts->push_back(drawn[i].token);
    std::erase_if(drafting_, [](const Drafting& sequence) {
      return std::ssize(*sequence.request->drafts) == sequence.request->wanted;
    });
    if (!any_replica(!drafting_.empty())) break;

    batch().clear();
    for (Drafting& sequence : drafting_) {
      sequence.state_row = batch().add({.cached = sequence.length++,
                                        .tokens = std::span(*sequence.request->drafts).last(1),
                                        .blocks = sequence.request->blocks,
                                        .outputs = 1,
                                        .first_source_row = sequence.state_row});
    }
    run(false, true);
  }
}

}  // namespace talus
