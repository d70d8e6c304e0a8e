"""A character-level encoder-decoder Transformer with explicit, visible and checked attention masks.

Importing this package registers the model, the tokenizer and the `maskdec` pipeline with transformers.
"""

from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.pipelines import PIPELINE_REGISTRY

from maskdec.inspection import (
    attention_report,
    audit_model,
    measure_masks,
    plot_attention,
    plot_mask,
    trace_attention,
    trace_model,
    view_mask,
)
from maskdec.ready import ready_model
from maskdec.tasks.teaching import write_working
from maskdec.threads import sharing_cores
from maskdec_io import migrations
from maskdec_io.lookup import read_entries
from modeling_maskdec.bands import Pattern
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.counters import Count, Layout
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.masks import create_causal_mask, create_cross_mask, create_pad_mask
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration, MaskDecModel
from modeling_maskdec.patterns import At, Causal, Chunked, Global, Place, Prefix, Segments, Strided, When, Window
from modeling_maskdec.pipeline_maskdec import MaskDecPipeline
from modeling_maskdec.saving import SelfContainedModel
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer
from modeling_maskdec.words import Lexicon

__all__ = [
    "At",
    "Causal",
    "Chunked",
    "Count",
    "Global",
    "Layout",
    "MaskDecConfig",
    "MaskDecError",
    "MaskDecForConditionalGeneration",
    "MaskDecModel",
    "MaskDecPipeline",
    "MaskDecTokenizer",
    "MaskDecWarning",
    "Pattern",
    "Place",
    "Prefix",
    "Segments",
    "Strided",
    "When",
    "Window",
    "attention_report",
    "audit_model",
    "create_causal_mask",
    "create_cross_mask",
    "create_pad_mask",
    "measure_masks",
    "plot_attention",
    "plot_mask",
    "ready_model",
    "sharing_cores",
    "trace_attention",
    "trace_model",
    "view_mask",
]

SelfContainedModel.migrate = migrations.saved_model
SelfContainedModel.write_working = write_working
Lexicon.read_file = read_entries
AutoConfig.register(MaskDecConfig.model_type, MaskDecConfig)
AutoModel.register(MaskDecConfig, MaskDecForConditionalGeneration)
AutoModelForSeq2SeqLM.register(MaskDecConfig, MaskDecForConditionalGeneration)
AutoTokenizer.register(MaskDecConfig, MaskDecTokenizer)
PIPELINE_REGISTRY.register_pipeline("maskdec", MaskDecPipeline, pt_model=AutoModelForSeq2SeqLM, type="text")
