#pragma once

#include "models/config/decoder_config.h"
#include "nn/norm.h"

// What the families' MTP modules share.
namespace talus::models {

// The input of an MTP layer: merge([norm(the next token's embedding), norm(the hidden state)]).
struct MtpInput {
  nn::Embedding embedding;
  nn::Norm embedding_norm;
  nn::Norm hidden_norm;
  nn::Linear merge;

  Tensor operator()(const nn::Forward& pass, const Tensor& earlier_hidden) const;
};

// Stops the start unless the checkpoint has this module of an MTP layer.
void require_mtp_module(const nn::Loader& load, std::string_view module);

}  // namespace talus::models
