// Llama, Mistral and Qwen2: the plain pre-norm decoder, with rope and SwiGLU. They differ only in which projections
// have a bias, and in which layers have a sliding window.

#include "models/decoder.h"
#include "models/registry.h"

namespace talus::models::llama {
namespace {

enum class Variant { llama, mistral, qwen2 };

struct Config final : DecoderConfig {
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;

  Config(const ConfigKeys& keys, Variant variant) : DecoderConfig(keys) {
    keys["hidden_act"].allow_only({"silu", "swish"});
    read_grouped_attention(keys);
    switch (variant) {
      case Variant::llama:
        qkv_bias = output_bias = keys["attention_bias"].boolean_or(false);
        mlp_bias = keys["mlp_bias"].boolean_or(false);
        refuse_windows(keys);
        break;
      case Variant::mistral:
        read_windows(keys, [](int /*layer*/) { return true; });
        break;
      case Variant::qwen2:
        qkv_bias = true;
        read_qwen_windows(keys);
        break;
    }
  }

  std::unique_ptr<Model> load(const nn::Loader& root) const override;
};

struct Attention {
  nn::QkvLinear qkv_proj;
  nn::PagedAttention attend;
  nn::Linear o_proj;

  Attention(const nn::Loader& load, const Config& c, int layer)
      : qkv_proj(load, {"q_proj", "k_proj", "v_proj"}, c.hidden_size, c.heads, c.qkv_bias),
        attend(load, c.heads, c.attention_scale, c.masks[layer]),
        o_proj(nn::output_linear(load.at("o_proj"), c.hidden_size, c.heads, c.output_bias)) {}

  void add_to(const nn::Forward& pass, const Tensor& in, const Tensor& sum, const nn::Rotation& rope) const {
    const nn::Qkv qkv = qkv_proj(pass, in);
    rope.apply(pass, qkv.queries, qkv.keys, attend.head_dim());
    o_proj.add_to(pass, attend(pass, qkv), sum);
  }
};

struct Layer {
  nn::Norm input_norm;
  Attention attention;
  nn::Norm post_attention_norm;
  nn::GatedMlp mlp;

  Layer(const nn::Loader& load, const Config& c, int index)
      : input_norm(nn::Norm::rms(load.at("input_layernorm"), c.hidden_size, c.norm_eps)),
        attention(load.at("self_attn"), c, index),
        post_attention_norm(nn::Norm::rms(load.at("post_attention_layernorm"), c.hidden_size, c.norm_eps)),
        mlp(load.at("mlp"), {"gate_proj", "up_proj", "down_proj"}, c.hidden_size, c.mlp_width, Activation::silu,
            c.mlp_bias) {}
};

class Llama final : public Decoder {
 public:
  Llama(const nn::Loader& root, const Config& c)
      : Decoder(root, c, {"model.embed_tokens", "lm_head"}),
        rope_(root, c.rope),
        layers_(load_layers<Layer>(root.at("model.layers"), c)),
        norm_(nn::Norm::rms(root.at("model.norm"), c.hidden_size, c.norm_eps)) {}

  void forward(const nn::Forward& pass, const Tensor& out) const override {
    const nn::Rotation rope = rope_(pass);
    Tensor hidden = embed(pass);
    for (const Layer& layer : layers_) {
      nn::pre_norm(pass, hidden, layer.input_norm, layer.attention, rope);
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

std::unique_ptr<Model> Config::load(const nn::Loader& root) const { return std::make_unique<Llama>(root, *this); }

}  // namespace

std::vector<Architecture> architectures() {
  const std::string llama = R"(
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 10000)";
  const std::string mistral = R"(,
    "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096)";
  const std::string qwen2 = R"(,
    "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "max_position_embeddings": 32768,
    "sliding_window": 4096, "max_window_layers": 28)";
  return {{"LlamaForCausalLM", "llama", llama, read_as<Config, Variant::llama>},
          {"MistralForCausalLM", "mistral", llama + mistral, read_as<Config, Variant::mistral>},
          {"Qwen2ForCausalLM", "qwen2", llama + qwen2, read_as<Config, Variant::qwen2>}};
}

}  // namespace talus::models::llama
