#pragma once

#include "weights/tensor_source.h"

namespace talus {

// The modules of a model's token embedding and of its output head.
struct VocabularyModules {
  std::string embedding;
  std::string head;

  // Of two tied matrices an exporter may keep either, so the embedding can be stored under the head's name.
  const std::string& stored_embedding(const TensorSource& tensors, bool tied) const;
  // The tensors decide: the head is the embedding if it equals it, or if one is absent and the config ties them.
  bool head_is_embedding(const TensorSource& tensors, bool tied) const;
};

}  // namespace talus
