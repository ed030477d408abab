#pragma once

#include <optional>

#include "nn/mlp.h"

namespace talus {

// Tensor names below the block's module.
struct ExpertNames {
  const char* gate = "gate_proj";
  const char* up = "up_proj";
  const char* down = "down_proj";
  const char* correction_bias = "gate.e_score_correction_bias";
};

// A router, its experts, and any shared experts.
class Experts final : public Block {
 public:
  Experts(const LoadContext& load, const std::string& module, const ExpertNames& names = {});

  void add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const override;

 private:
  // Of gate and up, or of down.
  const Weight& load_stack(const LoadContext& load, const std::string& module,
                           const std::vector<const char*>& projections) const;
  ExpertsOp route(Stream& stream, const Matrix& in, const Matrix& out) const;

  ExpertsConfig config_;
  RankGroup* replicas_;
  // This rank has this part of each of these experts.
  Range ids_;
  Range width_;
  Linear router_;
  const float* correction_bias_;
  const Weight& gate_up_;
  const Weight& down_;
  std::optional<Mlp> shared_;
};

}  // namespace talus
