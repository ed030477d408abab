#pragma once

#include <span>
#include <vector>

#include "engine/step_costs.h"

namespace talus {

struct DraftLengths {
  int verify = 0;   // the most pending drafts of a sequence to verify in this step
  int propose = 0;  // the most to propose for the next
};

// Picks the draft lengths that yield the most tokens a second, from measured acceptance and cost.
class DraftPolicy {
 public:
  explicit DraftPolicy(int max_length);

  // `pending` has the number of drafts that each decoding sequence holds.
  DraftLengths choose(std::span<const int> pending);

  // Of one sequence's drafts, `compared` could be compared with sampled tokens, and the first `matched` were right.
  // The first draft left unverified counts too, since the step's last token tests it at no cost.
  void record_drafts(int compared, int matched);
  // For a step of decodes alone, run with the last choice.
  void record_cost(int sequences, int tokens, double target_seconds, double draft_seconds);

 private:
  struct Position {
    double compared = 0;  // decayed counts, among rounds whose earlier drafts were right
    double matched = 0;
    double survival = 0;  // the chance that this draft and all before it are right
    int offered = 0;      // sequences that hold a draft here
  };

  void update_survival();
  double drafting_seconds(int sequences, int length) const;
  double proposal_rate(int sequences, int length) const;
  double verification_rate(int sequences, int length) const;
  void probe(int sequences, int longest);

  int max_length_;
  std::vector<Position> positions_;
  bool has_new_drafts_ = false;
  StepCosts costs_;
  // The drafter's time, as shares of a plain step: when it proposes nothing, and for each draft otherwise.
  double idle_share_ = 0;
  double share_per_draft_ = 0;
  DraftLengths lengths_;

  enum class Probe { propose_more, verify_more, verify_fewer };
  Probe next_probe_ = Probe::propose_more;
  int steps_since_probe_ = 0;
};

}  // namespace talus
