// Qwen3.5's dense language model. Three layers in four are Gated DeltaNet, which keeps a recurrent state in place of
// keys. The fourth is attention with a sigmoid gate on its output. Norms multiply by 1 + weight, except DeltaNet's own.

#include <variant>

#include "models/decoder.h"
#include "models/registry.h"
#include "nn/delta_net.h"

namespace talus::models::qwen3_5 {
namespace {

constexpr int kMaxConvTaps = 16;

struct Config final : DecoderConfig {
  bool attention_bias;
  DeltaShape delta;
  int conv_taps;
  std::vector<bool> recurrent;  // for each layer

  explicit Config(const ConfigKeys& keys)
      : DecoderConfig(keys),
        attention_bias(keys["attention_bias"].boolean_or(false)),
        delta{keys["linear_num_key_heads"].integer(1, kMaxHeads), keys["linear_num_value_heads"].integer(1, kMaxHeads),
              keys["linear_key_head_dim"].integer(1, kMaxHeadDim),
              keys["linear_value_head_dim"].integer(1, kMaxHeadDim)},
        conv_taps(keys["linear_conv_kernel_dim"].integer(1, kMaxConvTaps)) {
    keys["hidden_act"].allow_only({"silu", "swish"});
    keys["attn_output_gate"].allow_only({"true"});
    read_grouped_attention(keys, {.multimodal = true});
    if (delta.value_heads % delta.key_heads != 0) {
      keys["linear_num_key_heads"].refuse("it must divide linear_num_value_heads, {}", delta.value_heads);
    }
    const int interval = keys["full_attention_interval"].integer(1, kMaxLayers);
    recurrent = read_layer_types(keys, "linear_attention", {"full_attention", "linear_attention"},
                                 [=](int layer) { return (layer + 1) % interval != 0; });
  }

  SplitSizes split_sizes() const override {
    SplitSizes sizes = DecoderConfig::split_sizes();
    sizes.other_heads = {delta.key_heads};
    return sizes;
  }

  std::unique_ptr<Model> load(const nn::Loader& root) const override;
};

class GatedDeltaNet {
 public:
  GatedDeltaNet(const nn::Loader& load, const Config& c)
      : GatedDeltaNet(load, c, c.delta.key_heads * c.delta.key_dim, c.delta.value_heads * c.delta.value_dim) {}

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
  GatedDeltaNet(const nn::Loader& load, const Config& c, int key_cols, int value_cols)
      : in_proj_qkvz_(load, "delta_in",
                      {{"in_proj_qkv", 2 * key_cols + value_cols, false, own_qkv(load.share(), key_cols, value_cols)},
                       {"in_proj_z", value_cols, false, {load.share().of(value_cols)}}},
                      c.hidden_size),
        in_proj_ab_(load, "delta_gates_in",
                    {{"in_proj_a", c.delta.value_heads, false, {load.share().of(c.delta.value_heads)}},
                     {"in_proj_b", c.delta.value_heads, false, {load.share().of(c.delta.value_heads)}}},
                    c.hidden_size, {.exact = true}),
        conv_(load.at("conv1d"), 2 * key_cols + value_cols, c.conv_taps, own_qkv(load.share(), key_cols, value_cols)),
        delta_rule_(load, c.delta),
        norm_(nn::Norm::rms(load.at("norm"), c.delta.value_dim, c.norm_eps)),
        out_proj_(load, "delta_out", {{"out_proj", c.hidden_size}}, value_cols,
                  {.own_cols = load.share().of(value_cols)}) {}

  // The checkpoint has all queries, then all keys, then all values.
  static std::vector<Range> own_qkv(Share share, int key_cols, int value_cols) {
    const Range keys = share.of(key_cols);
    const Range values = share.of(value_cols);
    return {keys, {key_cols + keys.first, keys.count}, {2 * key_cols + values.first, values.count}};
  }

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

struct Layer {
  using Mixer = std::variant<GatedDeltaNet, GatedAttention>;

  nn::Norm input_norm;
  Mixer mixer;
  nn::Norm post_attention_norm;
  nn::GatedMlp mlp;

  Layer(const nn::Loader& load, const Config& c, int index)
      : input_norm(nn::Norm::rms_plus_one(load.at("input_layernorm"), c.hidden_size, c.norm_eps)),
        mixer(c.recurrent[index] ? Mixer(GatedDeltaNet(load.at("linear_attn"), c))
                                 : Mixer(GatedAttention(load.at("self_attn"), c))),
        post_attention_norm(nn::Norm::rms_plus_one(load.at("post_attention_layernorm"), c.hidden_size, c.norm_eps)),
        mlp(load.at("mlp"), {"gate_proj", "up_proj", "down_proj"}, c.hidden_size, c.mlp_width, Activation::silu) {}
};

class Qwen35 final : public Decoder {
 public:
  Qwen35(const nn::Loader& root, const nn::Loader& model, const Config& c)
      : Decoder(root, c, {model.name("embed_tokens"), "lm_head"}),
        rope_(root, c.rope),
        layers_(load_layers<Layer>(model.at("layers"), c)),
        norm_(nn::Norm::rms_plus_one(model.at("norm"), c.hidden_size, c.norm_eps)) {}

  void forward(const nn::Forward& pass, const Tensor& out) const override {
    const nn::Rotation rope = rope_(pass);
    Tensor hidden = embed(pass);
    for (const Layer& layer : layers_) {
      std::visit([&](const auto& mixer) { nn::pre_norm(pass, hidden, layer.input_norm, mixer, rope); }, layer.mixer);
      if (&layer == &layers_.back()) hidden = keep_outputs(pass, hidden);
      nn::pre_norm(pass, hidden, layer.post_attention_norm, layer.mlp);
    }
    finish(pass, hidden, norm_, out);
  }

 private:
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
  const std::string defaults = R"(
    "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
    "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-6, "rope_theta": 10000, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
    "linear_num_value_heads": 32)";
  return {{"Qwen3_5ForConditionalGeneration", "qwen3_5", defaults, read_as<Config>},
          {"Qwen3_5ForCausalLM", "qwen3_5_text", defaults, read_as<Config>}};
}

}  // namespace talus::models::qwen3_5
