#include <algorithm>

#include "speculation/drafter.h"

namespace talus {
namespace {

// Finds the longest earlier occurrence of the sequence's ending, and proposes what followed it.
class NgramDrafter final : public Drafter {
 public:
  NgramDrafter(int shortest, int longest) : shortest_(shortest), longest_(longest) {}

  void propose(std::span<const DraftRequest> requests, bool /*decode*/) override {
    for (const DraftRequest& request : requests) {
      if (request.wanted == 0) continue;
      const std::span<const Token> following = find_continuation(request.tokens);
      request.drafts->assign(following.begin(), following.begin() + std::min<size_t>(request.wanted, following.size()));
    }
  }

 private:
  // Of equally long matches the earliest wins, since more tokens follow it.
  std::span<const Token> find_continuation(std::span<const Token> tokens) const {
    const size_t last = tokens.size() - 1;
    size_t best_length = shortest_ - 1;
    size_t best_end = last;
    for (size_t end = 0; end < last && best_length < longest_; ++end) {
      size_t length = 0;
      while (length < longest_ && length <= end && tokens[end - length] == tokens[last - length]) ++length;
      if (length <= best_length) continue;
      best_length = length;
      best_end = end;
    }
    return tokens.subspan(best_end + 1);
  }

  size_t shortest_;
  size_t longest_;
};

}  // namespace

std::unique_ptr<Drafter> make_ngram_drafter(int shortest, int longest) {
  return std::make_unique<NgramDrafter>(shortest, longest);
}

}  // namespace talus
