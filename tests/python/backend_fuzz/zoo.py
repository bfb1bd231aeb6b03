"""Architectures of transformers and timm, tiny and with random weights. Nothing is downloaded."""

from functools import partial

import torch

BATCH, WORDS = 2, 99
TEXT = {
    "vocab_size": WORDS,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = GROUPED | {"num_experts_per_tok": 2}
BOTH_WAYS = {"vocab_size": WORDS, "d_model": 32, "pad_token_id": 0, "decoder_start_token_id": 1} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
}
PATCHES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": 32,
    "patch_size": 8,
}


# Inputs. `more` makes them larger, along the axes that the model leaves free.


def words(more, length=11):
    return torch.randint(3, WORDS, (BATCH + more, length + 2 * more))


def text(more):
    tokens = words(more)
    return {"input_ids": tokens, "labels": tokens}


def padded_text(more):
    inputs = text(more)
    mask = torch.ones_like(inputs["input_ids"])
    mask[0, -3:] = 0
    return inputs | {"attention_mask": mask}


def translation(more):
    return padded_text(more) | {"labels": words(more, 6)}


def pixels(more, size=32):
    return {"pixel_values": torch.randn(BATCH + more, 3, size, size)}


def captions(more):
    return pixels(more) | {"input_ids": words(more), "return_loss": True}


def spectra(more):
    return {"input_features": torch.randn(BATCH + more, 8, 24), "labels": words(more, 6)}


def sound(more):
    return {"input_values": torch.randn(BATCH + more, 200 + 50 * more)}


# Models.


def _without_dropout(config):
    for name, value in config.to_dict().items():
        if "drop" in name and isinstance(value, float):
            setattr(config, name, 0.0)
    for name in config.sub_configs:
        _without_dropout(getattr(config, name))
    return config


def _from_transformers(name, sizes):
    import transformers

    model = getattr(transformers, name)
    return model(_without_dropout(model.config_class(**sizes)))


def hf(name, inputs, sizes, **others):
    return partial(_from_transformers, name, sizes | others), inputs


def _from_timm(name, sizes):
    import timm

    make = getattr(timm.models, name, None) or timm.models.model_entrypoint(name)
    return make(num_classes=10, **sizes)


def timm(name, size=32, **sizes):
    def images(more):
        return {"x": torch.randn(2 * BATCH + more, 3, size, size)}

    return partial(_from_timm, name, sizes), images


class Decoding(torch.nn.Module):
    """A prompt, and then two tokens one by one, through a cache of keys and values."""

    def __init__(self, make, static):
        super().__init__()
        self.model, self.static = make(), static

    def forward(self, input_ids, past_key_values):
        parts = input_ids[:, :-2], input_ids[:, -2:-1], input_ids[:, -1:]
        return [self.model(part, past_key_values=past_key_values).logits for part in parts]

    def new_cache(self):
        import transformers

        if self.static:
            return transformers.StaticCache(self.model.config, max_cache_len=24)
        return transformers.DynamicCache(config=self.model.config)


def decoding(name, sizes, static):
    make = partial(Decoding, partial(_from_transformers, name, sizes), static)
    return make, lambda more: {"input_ids": words(more)}


NO_CACHE = {"use_cache": False}
WINDOW = {"sliding_window": 4}
SMALL_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2}
ZOO = {
    # Decoders.
    "gpt2": hf("GPT2LMHeadModel", text, TEXT | NO_CACHE),
    "llama": hf("LlamaForCausalLM", text, GROUPED | NO_CACHE),
    "llama_cache": decoding("LlamaForCausalLM", GROUPED, static=False),
    "llama_static_cache": decoding("LlamaForCausalLM", GROUPED, static=True),
    "mistral": hf("MistralForCausalLM", padded_text, GROUPED | WINDOW),
    "qwen3": hf("Qwen3ForCausalLM", padded_text, GROUPED),
    "gemma2": hf("Gemma2ForCausalLM", text, GROUPED | WINDOW, attn_implementation="eager"),
    "phi": hf("PhiForCausalLM", text, TEXT),
    "gpt_neox": hf("GPTNeoXForCausalLM", text, TEXT, rotary_pct=0.5),
    "opt": hf("OPTForCausalLM", padded_text, TEXT, ffn_dim=48, word_embed_proj_dim=16),
    "bloom": hf("BloomForCausalLM", padded_text, TEXT),
    "falcon": hf("FalconForCausalLM", text, TEXT),
    "mamba": hf("MambaForCausalLM", text, TEXT | NO_CACHE, num_hidden_layers=1, state_size=4),
    "mixtral": hf("MixtralForCausalLM", text, EXPERTS, num_local_experts=4),
    "deepseek_v3": hf(
        "DeepseekV3ForCausalLM",
        text,
        TEXT | {"num_key_value_heads": 4, "first_k_dense_replace": 1, "moe_intermediate_size": 16},
        n_routed_experts=4,
        num_experts_per_tok=2,
        n_group=1,
        topk_group=1,
        q_lora_rank=16,
        kv_lora_rank=8,
        v_head_dim=8,
        qk_rope_head_dim=4,
        qk_nope_head_dim=8,
    ),
    # Encoders.
    "bert": hf("BertForMaskedLM", padded_text, TEXT),
    "roberta": hf("RobertaForMaskedLM", padded_text, TEXT),
    "albert": hf("AlbertForMaskedLM", padded_text, TEXT, embedding_size=16),
    "deberta": hf(
        "DebertaV2ForMaskedLM",
        padded_text,
        TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 8},
    ),
    "modernbert": hf(
        "ModernBertForMaskedLM",
        padded_text,
        TEXT | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
    ),
    # Both.
    "t5": hf(
        "T5ForConditionalGeneration",
        translation,
        {"vocab_size": WORDS, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1},
        num_heads=4,
        feed_forward_proj="gated-gelu",
        decoder_start_token_id=0,
    ),
    "bart": hf("BartForConditionalGeneration", translation, BOTH_WAYS, max_position_embeddings=32),
    # Sound.
    "whisper": hf(
        "WhisperForConditionalGeneration",
        spectra,
        BOTH_WAYS | {"num_mel_bins": 8, "max_source_positions": 12, "max_target_positions": 16},
        bos_token_id=1,
        eos_token_id=2,
    ),
    "wav2vec2": hf(
        "Wav2Vec2Model",
        sound,
        TEXT | {"conv_dim": (8, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)},
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        mask_time_prob=0.0,
    ),
    # Pictures.
    "clip": hf("CLIPModel", captions, {"text_config": TEXT, "vision_config": PATCHES}),
    "dinov2": hf("Dinov2Model", partial(pixels, size=48), PATCHES),
    "segformer": hf(
        "SegformerForSemanticSegmentation",
        pixels,
        {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16], "sr_ratios": [2, 1]},
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=16,
    ),
    "vit": timm("vit_tiny_patch16_224", **SMALL_VIT, num_heads=4),
    "swin": timm(
        "swin_tiny_patch4_window7_224",
        img_size=32,
        window_size=4,
        embed_dim=16,
        drop_path_rate=0.0,
        depths=(2, 1),
        num_heads=(2, 4),
    ),
    "mixer": timm("MlpMixer", img_size=32, patch_size=8, embed_dim=32, num_blocks=2),
    "poolformer": timm("MetaFormer", depths=(1, 1), dims=(8, 16)),
    "convnext": timm("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
    "resnet": timm("resnet26", 64, layers=(1, 1, 1, 1), channels=(4, 4, 8, 8)),
    "densenet": timm("densenet121", growth_rate=4, block_config=(2, 2)),
    "mobilenet": timm("mobilenetv3_small_050", size=64),
    "efficientnet": timm("test_efficientnet", size=64),
    "nfnet": timm("test_nfnet"),
}


def build(name):
    """Usual first weights hide faults: biases and some scales are zero, and attention is flat."""
    torch.manual_seed(0)
    model = ZOO[name][0]()
    with torch.no_grad():
        for weight in model.parameters():
            spread = 0.2 if weight.ndim < 2 else 0.5 * weight[0].numel() ** -0.5
            weight += spread * torch.randn_like(weight)
    return model


def inputs_for(name, more):
    torch.manual_seed(more)
    return ZOO[name][1](more)
