#include "speculation/autoregressive_drafter.h"

namespace talus {

void AutoregressiveDrafter::propose(std::span<const DraftRequest> requests, bool decode) {
  drafting_.clear();
  batch().clear();
  for (const DraftRequest& request : requests) {
    BatchEntry entry = catch_up(request);
    entry.tables = request.tables;
    entry.state_length = request.state_length;
    entry.settled_length = request.settled_length;
    entry.outputs = request.wanted > 0 ? 1 : 0;
    const int hidden_row = batch().add(entry);
    const int length = entry.cached + static_cast<int>(entry.tokens.size() + entry.more_tokens.size());
    if (request.wanted > 0) drafting_.push_back({&request, length, hidden_row});
  }
  run(true, decode);

  for (;;) {
    sampler().begin(true);
    for (const Drafting& sequence : drafting_) sampler().add(sequence.hidden_row);
    const std::span<const SampleResult> drawn = sampler().finish();
    for (size_t i = 0; i < drawn.size(); ++i) drafting_[i].request->drafts->push_back(drawn[i].token);
    std::erase_if(drafting_, [](const Drafting& sequence) {
      return std::ssize(*sequence.request->drafts) == sequence.request->wanted;
    });
    if (!any_replica(!drafting_.empty())) break;

    batch().clear();
    for (Drafting& sequence : drafting_) {
      sequence.hidden_row = batch().add({.cached = sequence.length++,
                                         .tokens = std::span(*sequence.request->drafts).last(1),
                                         .tables = sequence.request->tables,
                                         .outputs = 1,
                                         .first_source_row = sequence.hidden_row,
                                         .state_length = sequence.request->settled_length,
                                         .settled_length = sequence.request->settled_length});
    }
    run(false, true);
  }
}

}  // namespace talus
