#include "speculation/mtp_drafter.h"

#include <algorithm>

namespace talus {
namespace {

constexpr Token kZeroEmbedding[] = {-1};

MtpState allocate_mtp_state(Runtime& runtime, const ModelConfig& config, int rows) {
  const bool shares_selection = config.indexer && config.indexer->share_for_mtp_iteration;
  return {runtime.lasting_rows<float>(rows, config.hidden_size),
          shares_selection ? runtime.lasting_rows<int32_t>(rows, config.indexer->top_k) : Indices{}};
}

}  // namespace

MtpDrafter::MtpDrafter(Runtime& runtime, const DraftTarget& target)
    : replicas_(*runtime.placement().data),
      module_(runtime.load_context(target.checkpoint, runtime.placement()), target.runner.model()),
      batch_(runtime.device(), target.limits),
      own_(allocate_mtp_state(runtime, target.checkpoint.config, target.limits.tokens)),
      first_pass_(add_pass(runtime, {target.limits.tokens, target.decode_tokens}, {target.runner.states(), {}})),
      later_pass_(add_pass(runtime, {target.limits.requests, target.limits.requests}, own_)),
      sampler_(runtime, target.runner.model().head(), own_.states) {}

Pass& MtpDrafter::add_pass(Runtime& runtime, PassCapacity capacity, const MtpState& in) {
  return runtime.add_pass(batch_, capacity, [this, in](Stream& stream, int rows) {
    module_.forward(stream, batch_.metadata(), rows, in, own_);
  });
}

// As in vLLM, position 0 gets no embedding.
BatchEntry MtpDrafter::catch_up(const DraftRequest& request) const {
  const std::span next_tokens = request.tokens.subspan(request.cached + 1, request.computed - request.cached);
  const size_t zeroed = request.cached == 0 ? 1 : 0;
  return {.cached = request.cached,
          .tokens = std::span(kZeroEmbedding, zeroed),
          .more_tokens = next_tokens.subspan(zeroed),
          .first_source_row = request.first_state_row};
}

void MtpDrafter::run(bool first_pass, bool decode) {
  (first_pass ? first_pass_ : later_pass_).run(agree_on({batch_.counts().tokens, decode}, replicas_));
}

bool MtpDrafter::any_replica(bool drafting) {
  return replicas_.size() == 1 ? drafting : std::ranges::count(replicas_.all_gather(int{drafting}), 1) > 0;
}

std::unique_ptr<Drafter> make_mtp_drafter(Runtime& runtime, const DraftTarget& target) {
  return std::make_unique<MtpDrafter>(runtime, target);
}

}  // namespace talus
