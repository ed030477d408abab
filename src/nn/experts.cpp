#include "nn/experts.h"

#include "base/error.h"

namespace talus {

Experts::Experts(const LoadContext& load, const std::string& module, const ExpertNames& names)
    : config_(*load.config.experts),
      replicas_(load.placement.data),
      ids_((load.placement.expert_parallel ? load.placement.expert_share() : Share{}).of(config_.count)),
      width_((load.placement.expert_parallel ? Share{} : load.placement.expert_share()).of_width(config_.width)),
      router_(load, "router", {{module + ".gate", config_.count}}, load.config.hidden_size, LinearKind::exact),
      correction_bias_(config_.correction_bias ? load.vector(module + "." + names.correction_bias, config_.count)
                                               : nullptr),
      gate_up_(load_stack(load, module, {names.gate, names.up})),
      down_(load_stack(load, module, {names.down})) {
  if (config_.shared_width > 0) shared_.emplace(load, module + ".shared_experts", config_.shared_width);
}

const Weight& Experts::load_stack(const LoadContext& load, const std::string& module,
                                  const std::vector<const char*>& projections) const {
  const bool gated = projections.size() == 2;
  const int hidden = load.config.hidden_size;
  const Range rows = gated ? width_ : Range{0, hidden};
  const Range cols = gated ? Range{0, hidden} : width_;
  std::optional<StoredMatrix> format;
  return load.device.load_weight({rows.count, cols.count, ids_.count, gated}, [&](int index) {
    std::vector<StoredMatrix> parts;
    for (const char* projection : projections) {
      const std::string name = fmt::format("{}.experts.{}.{}", module, ids_.first + index, projection);
      const StoredLinear whole =
          load.tensors.linear(name, gated ? config_.width : hidden, gated ? hidden : config_.width, false);
      parts.push_back(slice(whole.weight, rows, cols));
      if (!format) (format = parts.back())->owner.reset();
      require_same_format(*format, parts.back(), name);
    }
    return parts;
  });
}

void Experts::add_to(const ForwardPass& pass, const Matrix& in, const Matrix& residual) const {
  Stream& stream = pass.stream;
  if (replicas_->size() == 1) {
    const ExpertsOp routed = route(stream, in, residual);
    if (shared_) shared_->add_to(pass, in, residual);
    return stream.submit("experts", routed);
  }

  // The experts here serve every replica's rows, also when this one has none.
  if (shared_) shared_->add_to(pass, in, residual);
  int32_t* const starts = stream.indices({1, nullptr}, replicas_->size() + 1).data;
  const Rows all_rows{in.rows.capacity * replicas_->size(), starts + replicas_->size()};
  const Matrix all_in = stream.matrix(all_rows, in.cols);
  const Matrix all_out = stream.matrix(all_rows, in.cols);
  stream.submit("all_gather", AllGatherRowsOp{in, all_in, starts, replicas_});
  stream.submit("clear", ClearOp{all_out});
  stream.submit("experts", route(stream, all_in, all_out));
  stream.submit("reduce_scatter", ReduceScatterRowsOp{all_out, residual, starts, replicas_});
}

ExpertsOp Experts::route(Stream& stream, const Matrix& in, const Matrix& out) const {
  const Indices experts = stream.indices(in.rows, config_.active);
  const Matrix weights = stream.matrix(in.rows, config_.active);
  stream.submit("route",
                RouteOp{router_(stream, in), experts, weights, correction_bias_, config_.score == RouterScore::sigmoid,
                        config_.groups, config_.kept_groups, config_.normalize, config_.scale});
  if (ids_.count < config_.count) stream.submit("local_ids", LocalIdsOp{experts, experts, ids_.first, ids_.count});
  return {in, out, experts, weights, &gate_up_, &down_};
}

}  // namespace talus
