#pragma once

#include <optional>
#include <string>

#include "engine/sequence.h"
#include "step/step.h"

namespace talus {

// Advances a sequence by a step's result, up to the first token that ends it. Returns what the client is to see, which
// is nothing partway through the prompt. `tokenizer` may be null.
std::optional<ChoiceOutput> apply_result(Sequence& sequence, const SequenceStep& step, const SequenceResult& result,
                                         const Tokenizer* tokenizer, EngineClock::time_point now);

// Once the masks that apply_result asked for are made: the choice's last output, if it ends without another step.
std::optional<ChoiceOutput> apply_masks(Sequence& sequence, EngineClock::time_point now);

// The last output of a sequence that is aborted or has failed.
ChoiceOutput cut_short(Sequence& sequence, FinishReason reason, const std::string& error);

}  // namespace talus
