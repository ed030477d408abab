#include "engine/draft_policy.h"

#include <algorithm>
#include <cmath>

namespace talus {
namespace {

constexpr double kAcceptanceDecay = 0.95;  // per step that compared a draft
constexpr double kFreeDraftShare = 0.01;   // a drafter this cheap always proposes, which keeps acceptance measured
constexpr double kProbeBudget = 0.01;      // the share of time that probes may waste
constexpr int kMinProbeInterval = 8;       // steps

// The shortest of the best.
template <class Rate>
int best_length(int longest, Rate rate) {
  int best = 0;
  double best_rate = rate(0);
  for (int length = 1; length <= longest; ++length) {
    if (const double candidate = rate(length); candidate > best_rate) {
      best = length;
      best_rate = candidate;
    }
  }
  return best;
}

}  // namespace

DraftPolicy::DraftPolicy(int max_length) : max_length_(max_length), positions_(max_length) {}

DraftLengths DraftPolicy::choose(std::span<const int> pending) {
  if (!costs_.ready()) return lengths_ = {.verify = 0, .propose = max_length_};
  update_survival();
  int longest = 0;
  for (Position& position : positions_) position.offered = 0;
  for (const int count : pending) {
    longest = std::max(longest, count);
    for (int i = 0; i < count; ++i) ++positions_[i].offered;
  }

  const int sequences = std::max(static_cast<int>(pending.size()), 1);
  lengths_.propose = share_per_draft_ * max_length_ < kFreeDraftShare
                         ? max_length_
                         : best_length(max_length_, [&](int length) { return proposal_rate(sequences, length); });
  lengths_.verify = best_length(longest, [&](int length) { return verification_rate(sequences, length); });
  if (!pending.empty()) probe(sequences, longest);
  return lengths_;
}

void DraftPolicy::record_drafts(int compared, int matched) {
  for (int i = 0; i < compared; ++i) {
    positions_[i].compared += 1;
    positions_[i].matched += i < matched ? 1 : 0;
    has_new_drafts_ = true;
  }
}

void DraftPolicy::record_cost(int sequences, int tokens, double target_seconds, double draft_seconds) {
  if (target_seconds <= 0) return;
  costs_.record(tokens, target_seconds);
  if (!costs_.ready()) return;
  double& share = lengths_.propose == 0 ? idle_share_ : share_per_draft_;
  const double measured = draft_seconds / costs_.seconds(sequences) / std::max(lengths_.propose, 1);
  // Interruptions only add time, so a fall is believed sooner than a rise.
  share = share == 0 ? measured : std::lerp(share, std::min(measured, 2 * share), measured < share ? 0.5 : 0.25);
}

// Each position's prior is the rate of the one before it, so positions long unverified follow the recent ones.
void DraftPolicy::update_survival() {
  double rate = 0.5;
  double survival = 1;
  for (Position& position : positions_) {
    if (has_new_drafts_) {
      position.compared *= kAcceptanceDecay;
      position.matched *= kAcceptanceDecay;
    }
    rate = (position.matched + 2 * rate) / (position.compared + 2);
    survival *= rate;
    position.survival = survival;
  }
  has_new_drafts_ = false;
}

double DraftPolicy::drafting_seconds(int sequences, int length) const {
  return costs_.seconds(sequences) * (length == 0 ? idle_share_ : length * share_per_draft_);
}

// Tokens a second, if every step proposed and verified `length` drafts for every sequence.
double DraftPolicy::proposal_rate(int sequences, int length) const {
  double tokens = 1;
  for (int i = 0; i < length; ++i) tokens += positions_[i].survival;
  return sequences * tokens / (costs_.seconds(sequences * (1 + length)) + drafting_seconds(sequences, length));
}

// Tokens a second in this step, with the drafts at hand.
double DraftPolicy::verification_rate(int sequences, int length) const {
  int batch = sequences;
  double tokens = sequences;
  for (int i = 0; i < length; ++i) {
    batch += positions_[i].offered;
    tokens += positions_[i].offered * positions_[i].survival;
  }
  return tokens / (costs_.seconds(batch) + drafting_seconds(sequences, lengths_.propose));
}

// Tries a neighbouring length, whose measurements would otherwise go stale, once enough steps have passed to pay for
// it.
void DraftPolicy::probe(int sequences, int longest) {
  ++steps_since_probe_;
  const int longer = std::min(lengths_.verify + 1, max_length_);
  const int shorter = std::max(lengths_.verify - 1, 0);
  const auto paid_for = [&](double slowdown) {
    return steps_since_probe_ >= std::max<double>(kMinProbeInterval, (slowdown - 1) / kProbeBudget);
  };
  switch (next_probe_) {
    case Probe::propose_more:
      if (!paid_for(proposal_rate(sequences, lengths_.verify) / proposal_rate(sequences, longer))) return;
      lengths_.propose = std::max(lengths_.propose, longer);
      next_probe_ = Probe::verify_more;
      break;
    case Probe::verify_more:
      if (longest == 0) {
        lengths_.propose = std::max(lengths_.propose, 1);
        return;
      }
      lengths_.verify = std::min(longer, longest);
      next_probe_ = Probe::verify_fewer;
      break;
    case Probe::verify_fewer:
      if (!paid_for(verification_rate(sequences, lengths_.verify) / verification_rate(sequences, shorter))) return;
      lengths_.verify = shorter;
      next_probe_ = Probe::propose_more;
      break;
  }
  steps_since_probe_ = 0;
}

}  // namespace talus
