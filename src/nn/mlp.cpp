#include "nn/mlp.h"

namespace talus::nn {

GatedMlp::GatedMlp(const Loader& load, const MlpNames& names, int hidden_size, int width, Activation activation,
                   bool bias, const SwigluClamp& clamp)
    : own_(load.share().of_width(width)),
      gate_up_(load, "gate_up", {{names.gate, width, bias, {own_}}, {names.up, width, bias, {own_}}}, hidden_size,
               {.activation = activation, .gated = true, .clamp = clamp}),
      down_(load, "down", {{names.down, hidden_size, bias}}, width, {.own_cols = own_}) {}

void GatedMlp::add_to(const Forward& pass, const Tensor& in, const Tensor& sum) const {
  down_.add_to(pass, gate_up_(pass, in), sum);
}

}  // namespace talus::nn
