#include "weights/tied_head.h"

#include "base/log.h"

namespace talus {

const std::string& VocabularyModules::stored_embedding(const TensorSource& tensors, bool tied) const {
  return tied && !tensors.has_module(embedding) ? head : embedding;
}

// An untied head that is absent is reported when it is read. transformers would leave it random.
bool VocabularyModules::head_is_embedding(const TensorSource& tensors, bool tied) const {
  if (!tensors.has_module(head) || !tensors.has_module(embedding)) return tied;
  if (tensors.same_matrix(head, embedding)) return true;
  if (tied) log_warning("config.json ties {0} to the embedding, but the two differ; using the stored {0}", head);
  return false;
}

}  // namespace talus
