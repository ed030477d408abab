#include "layers/experts.h"

#include "base/error.h"

namespace talus {
namespace {

const Weight& load_expert_stack(const LoadContext& load, const std::string& module, const WeightShape& shape,
                                const std::vector<const char*>& projections) {
  std::optional<StoredMatrix> format;
  return load.device.load_weight(shape, [&](int expert) {
    std::vector<StoredMatrix> parts;
    for (const char* projection : projections) {
      const std::string name = fmt::format("{}.experts.{}.{}", module, expert, projection);
      parts.push_back(load.tensors.linear(name, shape.rows, shape.cols, false).weight);
      if (!format) (format = parts.back())->owner.reset();
      require_same_format(*format, parts.back(), name);
    }
    return parts;
  });
}

}  // namespace

Experts::Experts(const LoadContext& load, const std::string& module, const ExpertNames& names)
    : config_(*load.config.experts),
      router_(load, "router", {{module + ".gate", config_.count}}, load.config.hidden_size, LinearKind::exact),
      correction_bias_(config_.correction_bias ? load.vector(module + "." + names.correction_bias, config_.count)
                                               : nullptr),
      gate_up_(load_expert_stack(load, module, {config_.width, load.config.hidden_size, config_.count, true},
                                 {names.gate, names.up})),
      down_(load_expert_stack(load, module, {load.config.hidden_size, config_.width, config_.count}, {names.down})) {
  if (config_.shared_width > 0) shared_.emplace(load, module + ".shared_experts", config_.shared_width);
}

void Experts::add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const {
  Stream& stream = pass.stream;
  const Indices experts = stream.indices(in.rows, config_.active);
  const Matrix weights = stream.matrix(in.rows, config_.active);
  stream.submit("route",
                RouteOp{router_(stream, in), experts, weights, correction_bias_, config_.score == RouterScore::sigmoid,
                        config_.groups, config_.kept_groups, config_.normalize, config_.scale});
  if (shared_) shared_->add_to(pass, in, residual);
  stream.submit("experts", ExpertsOp{in, residual, experts, weights, &gate_up_, &down_});
}

}  // namespace talus
