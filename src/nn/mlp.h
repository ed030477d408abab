#pragma once

#include "nn/block.h"
#include "nn/linear.h"

namespace talus {

// down(silu(gate(x)) * up(x))
class Mlp final : public Block {
 public:
  Mlp(const LoadContext& load, const std::string& module, int width)
      : Mlp(load, module, width, load.placement.tensor_share().of_width(width)) {}

  void add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const override {
    down_.add_to(pass.stream, gate_up_(pass.stream, in), residual);
  }

 private:
  Mlp(const LoadContext& load, const std::string& module, int width, Range own)
      : gate_up_(load, "gate_up",
                 {{module + ".gate_proj", width, load.config.mlp_bias, own},
                  {module + ".up_proj", width, load.config.mlp_bias, own}},
                 load.config.hidden_size, LinearKind::gated),
        down_(load, "down", {{module + ".down_proj", load.config.hidden_size, load.config.mlp_bias}}, width,
              LinearKind::plain, own) {}

  Linear gate_up_;
  Linear down_;
};

}  // namespace talus
