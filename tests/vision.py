"""Small vision-language models, and a right batch for each."""

import torch
import transformers as hf
from auditing import LLAMA, SIZE

IMAGE, PAD = 39, 0
TEXT = LLAMA | {"head_dim": 8, "pad_token_id": PAD}
VISION = SIZE | {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4}


def made(model_class, **settings):
    torch.manual_seed(0)
    return model_class(model_class.config_class(image_token_index=IMAGE, **settings))


def llava():
    vision, text = hf.CLIPVisionConfig(**VISION), hf.LlamaConfig(**TEXT)
    return made(hf.LlavaForConditionalGeneration, vision_config=vision, text_config=text, vision_feature_layer=-1)


def gemma3():
    text = TEXT | {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
    return made(hf.Gemma3ForConditionalGeneration, vision_config=VISION, text_config=text, mm_tokens_per_image=4)


def paligemma():
    return made(hf.PaliGemmaForConditionalGeneration, vision_config=VISION, text_config=TEXT, projection_dim=16)


def image_batch(name):
    """An image, a prompt and an answer. The second row is padded."""
    ids = torch.tensor([[5, *[IMAGE] * 4, 6, 7, 8, 9, 10], [5, *[IMAGE] * 4, 11, 12, 13, PAD, PAD]])
    answer = (torch.arange(10) >= 6) & (ids != PAD)
    batch = {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": ids.masked_fill(~answer, -100)}
    batch["pixel_values"] = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    types = {"gemma3": ids == IMAGE, "paligemma": answer}
    return batch | ({"token_type_ids": types[name].long()} if name in types else {})
