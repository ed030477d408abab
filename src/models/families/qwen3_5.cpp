// Qwen3-Next and the language models of Qwen3.5, 3.6 and 3.8. Three layers in four are Gated DeltaNet, which keeps a
// recurrent state in place of keys. The fourth is attention with a sigmoid gate on its output. Norms multiply by
// 1 + weight, except DeltaNet's own. Models with experts add a shared one, which a sigmoid gate scales.

#include <variant>

#include "models/config/experts.h"
#include "models/decoder.h"
#include "models/mtp.h"
#include "models/registry.h"
#include "nn/delta_net.h"

namespace talus::models::qwen3_5 {
namespace {

enum class Variant { dense, moe, next };

struct Config final : DecoderConfig {
  Variant variant;
  bool attention_bias;
  DeltaShape delta;
  int conv_taps;
  std::vector<bool> recurrent;  // for each layer
  JsonField mtp_has_own_embedding;

  Config(const ConfigKeys& keys, Variant which)
      : DecoderConfig(keys),
        variant(which),
        attention_bias(keys["attention_bias"].boolean_or(false)),
        delta{keys["linear_num_key_heads"].integer(1, kMaxHeads), keys["linear_num_value_heads"].integer(1, kMaxHeads),
              keys["linear_key_head_dim"].integer(1, kMaxHeadDim),
              keys["linear_value_head_dim"].integer(1, kMaxHeadDim)},
        conv_taps(keys["linear_conv_kernel_dim"].integer(1, kMaxConvTaps)),
        mtp_has_own_embedding(keys["mtp_use_dedicated_embeddings"]) {
    keys["hidden_act"].allow_only({"silu", "swish"});
    keys["attn_output_gate"].allow_only({"true"});
    keys["output_gate_type"].allow_only({"silu", "swish"});
    read_grouped_attention(keys, {.multimodal = variant != Variant::next});
    if (delta.value_heads % delta.key_heads != 0) {
      keys["linear_num_key_heads"].refuse("it must divide linear_num_value_heads, {}", delta.value_heads);
    }
    const int interval = keys["full_attention_interval"].integer(1, kMaxLayers);
    recurrent = read_layer_types(keys, "linear_attention", {"full_attention", "linear_attention"},
                                 [=](int layer) { return (layer + 1) % interval != 0; });
    mtp_layers =
        keys[variant == Variant::next ? "num_nextn_predict_layers" : "mtp_num_hidden_layers"].integer(0, kMaxLayers);
    if (variant != Variant::dense) read_experts(keys);
  }

  // transformers gives Qwen3.5 no choice of layers and always normalises the chosen scores.
  void read_experts(const ConfigKeys& keys) {
    experts = read_expert_sizes(keys, "num_experts", "moe_intermediate_size");
    experts.shared_width = keys["shared_expert_intermediate_size"].integer(0, kMaxDimension);
    experts.routing.normalize = variant == Variant::moe || keys["norm_topk_prob"].boolean_or(true);
    routed = variant == Variant::moe ? std::vector(layers, true) : read_qwen_routed_layers(keys, layers);
  }

  int key_cols() const { return delta.key_heads * delta.key_dim; }
  int value_cols() const { return delta.value_heads * delta.value_dim; }

  SplitSizes split_sizes() const override {
    SplitSizes sizes = DecoderConfig::split_sizes();
    sizes.other_heads = {delta.key_heads};
    return sizes;
  }

  std::unique_ptr<Model> load(const nn::Loader& root) const override;
};

// This rank's channels among all queries, then all keys, then all values.
std::vector<Range> own_qkv(const Config& c, Share share) {
  const Range keys = share.of(c.key_cols());
  const Range values = share.of(c.value_cols());
  return {keys, {c.key_cols() + keys.first, keys.count}, {2 * c.key_cols() + values.first, values.count}};
}

// Qwen3-Next stores one record of `rows` rows for each key head. This takes each of `fields` in turn from all of this
// rank's records.
nn::Projection by_key_head(const char* module, int rows, std::initializer_list<Range> fields, const Config& c,
                           Share share) {
  nn::Projection projection{module, rows * c.delta.key_heads};
  const Range own = share.of(c.delta.key_heads);
  for (const Range field : fields) {
    for (int head = own.first; head < own.end(); ++head) {
      projection.own_rows.push_back({head * rows + field.first, field.count});
    }
  }
  return projection;
}

// To this rank's queries, keys, values, and the gate z on the output.
std::vector<nn::Projection> qkvz_projections(const Config& c, Share share) {
  if (c.variant != Variant::next) {
    return {{"in_proj_qkv", 2 * c.key_cols() + c.value_cols(), false, own_qkv(c, share)},
            {"in_proj_z", c.value_cols(), false, {share.of(c.value_cols())}}};
  }
  const int key = c.delta.key_dim;
  const int values = c.value_cols() / c.delta.key_heads;
  return {by_key_head("in_proj_qkvz", 2 * key + 2 * values,
                      {{0, key}, {key, key}, {2 * key, values}, {2 * key + values, values}}, c, share)};
}

// To `a`, which sets each value head's decay, and then `b`, which sets the strength of its update.
std::vector<nn::Projection> ab_projections(const Config& c, Share share) {
  const int heads = c.delta.value_heads;
  if (c.variant != Variant::next) {
    return {{"in_proj_a", heads, false, {share.of(heads)}}, {"in_proj_b", heads, false, {share.of(heads)}}};
  }
  const int group = heads / c.delta.key_heads;
  return {by_key_head("in_proj_ba", 2 * group, {{group, group}, {0, group}}, c, share)};
}

class GatedDeltaNet {
 public:
  GatedDeltaNet(const nn::Loader& load, const Config& c)
      : in_proj_qkvz_(load, "delta_in", qkvz_projections(c, load.share()), c.hidden_size),
        in_proj_ab_(load, "delta_gates_in", ab_projections(c, load.share()), c.hidden_size, {.exact = true}),
        conv_(load.at("conv1d"), 2 * c.key_cols() + c.value_cols(), c.conv_taps, own_qkv(c, load.share())),
        delta_rule_(load, c.delta),
        norm_(nn::Norm::rms(load.at("norm"), c.delta.value_dim, c.norm_eps)),
        out_proj_(load, "delta_out", {{"out_proj", c.hidden_size}}, c.value_cols(),
                  {.own_cols = load.share().of(c.value_cols())}) {}

  void add_to(const nn::Forward& pass, const Tensor& in, const Tensor& sum, const nn::Rotation& /*rope*/) const {
    const nn::DeltaRule::Inputs inputs = delta_rule_.take_inputs(pass);
    const Tensor qkvz = in_proj_qkvz_(pass, in);
    in_proj_ab_.write_to(pass, in, inputs.gates);
    conv_.write_to(pass, qkvz.columns(0, inputs.qkv.cols), inputs.qkv);
    const Tensor out = delta_rule_(pass, inputs);
    norm_.apply_in_place(pass, out);
    pass.recorder.submit("gate", GateOp{{out, qkvz.columns(inputs.qkv.cols, out.cols), out}, Activation::silu});
    out_proj_.add_to(pass, out, sum);
  }

 private:
  nn::Linear in_proj_qkvz_;
  nn::Linear in_proj_ab_;  // small, and a decay's error lasts for the rest of the sequence, so it is never quantised
  nn::CausalConv conv_;
  nn::DeltaRule delta_rule_;
  nn::Norm norm_;
  nn::Linear out_proj_;
};

class GatedAttention {
 public:
  GatedAttention(const nn::Loader& load, const Config& c)
      : queries_(c.heads.own_queries(load.share())),
        keys_(c.heads.own_keys(load.share())),
        qkv_gate_proj_(load, "qkv",
                       {half_of_q_proj(c, 0),
                        {"k_proj", c.heads.kv_count * c.heads.dim, c.attention_bias, {keys_}},
                        {"v_proj", c.heads.kv_count * c.heads.dim, c.attention_bias, {keys_}},
                        half_of_q_proj(c, 1)},
                       c.hidden_size),
        q_norm_(nn::Norm::rms_plus_one(load.at("q_norm"), c.heads.dim, c.norm_eps)),
        k_norm_(nn::Norm::rms_plus_one(load.at("k_norm"), c.heads.dim, c.norm_eps)),
        attend_(load, c.heads, c.attention_scale),
        o_proj_(nn::output_linear(load.at("o_proj"), c.hidden_size, c.heads, c.attention_bias)) {}

  void add_to(const nn::Forward& pass, const Tensor& in, const Tensor& sum, const nn::Rotation& rope) const {
    const Tensor product = qkv_gate_proj_(pass, in);
    const nn::Qkv qkv = nn::Qkv::split(product, queries_.count, keys_.count);
    const Tensor gate = product.columns(product.cols - queries_.count, queries_.count);
    q_norm_.apply_in_place(pass, qkv.queries);
    k_norm_.apply_in_place(pass, qkv.keys);
    rope.apply(pass, qkv.queries, qkv.keys, attend_.head_dim());
    const Tensor out = attend_(pass, qkv);
    pass.recorder.submit("gate", GateOp{{out, gate, out}, Activation::sigmoid});
    o_proj_.add_to(pass, out, sum);
  }

 private:
  // q_proj has, for each head in turn, the rows of its query (half 0) and then of its gate (half 1).
  nn::Projection half_of_q_proj(const Config& c, int half) const {
    nn::Projection projection{"q_proj", 2 * c.heads.count * c.heads.dim, c.attention_bias};
    for (int first = queries_.first; first < queries_.end(); first += c.heads.dim) {
      projection.own_rows.push_back({2 * first + half * c.heads.dim, c.heads.dim});
    }
    return projection;
  }

  Range queries_;  // this rank's columns
  Range keys_;
  nn::Linear qkv_gate_proj_;
  nn::Norm q_norm_;
  nn::Norm k_norm_;
  nn::PagedAttention attend_;
  nn::Linear o_proj_;
};

std::unique_ptr<nn::FeedForward> load_mlp(const nn::Loader& load, const Config& c, int layer) {
  constexpr nn::MlpNames kMlp{"gate_proj", "up_proj", "down_proj"};
  constexpr nn::ExpertNames kExperts{
      .router = "gate", .expert = kMlp, .shared = "shared_expert", .shared_gate = "shared_expert_gate"};
  if (c.routed[layer]) return std::make_unique<nn::Experts>(load, kExperts, c.hidden_size, c.experts);
  return std::make_unique<nn::GatedMlp>(load, kMlp, c.hidden_size, c.mlp_width, Activation::silu);
}

nn::Norm hidden_norm(const nn::Loader& load, const Config& c) {
  return nn::Norm::rms_plus_one(load, c.hidden_size, c.norm_eps);
}

struct Layer {
  using Mixer = std::variant<GatedDeltaNet, GatedAttention>;

  nn::Norm input_norm;
  Mixer mixer;
  nn::Norm post_attention_norm;
  std::unique_ptr<nn::FeedForward> mlp;

  Layer(const nn::Loader& load, const Config& c, int index) : Layer(load, c, index, c.recurrent[index]) {}
  Layer(const nn::Loader& load, const Config& c, int index, bool recurrent)
      : input_norm(hidden_norm(load.at("input_layernorm"), c)),
        mixer(recurrent ? Mixer(GatedDeltaNet(load.at("linear_attn"), c))
                        : Mixer(GatedAttention(load.at("self_attn"), c))),
        post_attention_norm(hidden_norm(load.at("post_attention_layernorm"), c)),
        mlp(load_mlp(load.at("mlp"), c, index)) {}

  void mix(const nn::Forward& pass, const Tensor& hidden, const nn::Rotation& rope) const {
    std::visit([&](const auto& sublayer) { nn::pre_norm(pass, hidden, input_norm, sublayer, rope); }, mixer);
  }
};

// One attention layer between a merge and a norm. It has no recurrent state of its own.
class Mtp final : public MtpModule {
 public:
  Mtp(const nn::Loader& load, const Config& c, const nn::Embedding& embedding)
      : rope_(load, c.rope),
        input_{embedding, hidden_norm(load.at("pre_fc_norm_embedding"), c),
               hidden_norm(load.at("pre_fc_norm_hidden"), c),
               nn::Linear(load, "mtp_merge", {{"fc", c.hidden_size}}, 2 * c.hidden_size)},
        layer_(load.at("layers.0"), c, 0, false),
        norm_(hidden_norm(load.at("norm"), c)) {}

  void forward(const nn::Forward& pass, const MtpState& in, const MtpState& out) const override {
    const nn::Rotation rope = rope_(pass);
    Tensor hidden = input_(pass, in.hidden);
    layer_.mix(pass, hidden, rope);
    hidden = pass.gather_outputs(hidden);
    nn::pre_norm(pass, hidden, layer_.post_attention_norm, *layer_.mlp);
    norm_.apply(pass, hidden, out.hidden);
  }

 private:
  nn::Rope rope_;
  MtpInput input_;
  Layer layer_;
  nn::Norm norm_;
};

class Qwen35 final : public Decoder {
 public:
  Qwen35(const nn::Loader& root, const nn::Loader& model, const Config& c)
      : Decoder(root, c, {model.name("embed_tokens"), "lm_head"}),
        config_(c),
        rope_(root, c.rope),
        layers_(load_layers<Layer>(model.at("layers"), c)),
        norm_(hidden_norm(model.at("norm"), c)) {}

  void forward(const nn::Forward& pass, const Tensor& out) const override {
    const nn::Rotation rope = rope_(pass);
    Tensor hidden = embed(pass);
    for (const Layer& layer : layers_) {
      layer.mix(pass, hidden, rope);
      if (&layer == &layers_.back()) hidden = keep_outputs(pass, hidden);
      nn::pre_norm(pass, hidden, layer.post_attention_norm, *layer.mlp);
    }
    finish(pass, hidden, norm_, out);
  }

  std::unique_ptr<MtpModule> load_mtp(const nn::Loader& root) const override {
    config_.mtp_has_own_embedding.allow_only({"false"});
    require_mtp_module(root, "mtp.fc");
    return std::make_unique<Mtp>(root.at("mtp"), config_, embedding(root));
  }

 private:
  Config config_;
  nn::Rope rope_;
  std::vector<Layer> layers_;
  nn::Norm norm_;
};

// The first prefix stands beside a vision tower, which is skipped.
std::unique_ptr<Model> Config::load(const nn::Loader& root) const {
  const nn::Loader model = root.at_first_with({"model.language_model", "model"}, "layers.0.input_layernorm");
  return std::make_unique<Qwen35>(root, model, *this);
}

}  // namespace

std::vector<Architecture> architectures() {
  // transformers has no MTP layer, so its count is vLLM's default.
  const std::string dense = R"(
    "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
    "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-6, "rope_theta": 10000, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
    "linear_num_value_heads": 32, "mtp_num_hidden_layers": 1)";
  const std::string moe = dense + R"(,
    "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2, "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512, "num_experts_per_tok": 8, "num_local_experts": 256)";
  const std::string next = moe + R"(,
    "vocab_size": 151936, "intermediate_size": 5632, "num_hidden_layers": 48, "decoder_sparse_step": 1,
    "num_experts_per_tok": 10, "num_local_experts": 512, "num_nextn_predict_layers": 1)";
  return {{"Qwen3_5ForConditionalGeneration", "qwen3_5", dense, read_as<Config, Variant::dense>},
          {"Qwen3_5ForCausalLM", "qwen3_5_text", dense, read_as<Config, Variant::dense>},
          {"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", moe, read_as<Config, Variant::moe>},
          {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", moe, read_as<Config, Variant::moe>},
          {"Qwen3NextForCausalLM", "qwen3_next", next, read_as<Config, Variant::next>}};
}

}  // namespace talus::models::qwen3_5
