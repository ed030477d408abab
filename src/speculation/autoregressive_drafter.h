#pragma once

#include "runtime/sampler.h"
#include "speculation/drafter.h"

namespace talus {

// A drafter with a model and a paged cache, which shares the target's page tables. A first pass brings the cache up to
// date, overwriting what rejected drafts left, and gives the first draft. Each later pass gives one more.
class AutoregressiveDrafter : public Drafter {
 public:
  void propose(std::span<const DraftRequest> requests, bool decode) final;

 protected:
  virtual BatchBuilder& batch() = 0;
  virtual Sampler& sampler() = 0;
  // The request's part of the first pass, which has only its tokens and their sources.
  virtual BatchEntry catch_up(const DraftRequest& request) const = 0;
  virtual void run(bool first_pass, bool decode) = 0;
  // A replica with nothing left to draft still joins the passes of those that share its experts.
  virtual bool any_replica(bool drafting) { return drafting; }

 private:
  struct Drafting {
    const DraftRequest* request;
    int length;  // of the drafter's cache
    int hidden_row;
  };

  std::vector<Drafting> drafting_;
};

}  // namespace talus
