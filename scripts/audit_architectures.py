"""Audit a small copy of every causal, sequence-to-sequence and image-text architecture in the installed transformers.

    python scripts/audit_architectures.py results.json             # all that the file does not hold yet
    python scripts/audit_architectures.py results.json rwkv fsmt   # these again, with their whole reports

Each architecture runs in a forked process with a limit on its time and memory. The results are saved after each,
so a sweep can be stopped and taken up again.
"""

import argparse
import contextlib
import gc
import inspect
import json
import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # a few default configs would fetch a part of themselves

import torch
import torch._dynamo  # loaded once here, and not by each child
import transformers
from transformers.models.auto import modeling_auto

from maskdec import audit_model
from maskdec_audit.tiny import tiny_model

CPU_SECONDS = 60
MEMORY = 4 * 2**30  # beyond what the imports take
PICTURE = ("image_size", "patch_size")
Result = dict[str, Any]

# Encoders that double as causal language models must be told which they are.
AS_DECODER = {"is_decoder": True, "causal": True, "attn_type": "uni"}
# What a default config leaves open, though its model needs it or would lack a kind of layer without it.
COMPLETIONS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 16},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "xmod": {"default_language": "en_XX"},
}

# These models fall back on a constant that fits only their full width.
MROPE_SECTIONS = {
    **dict.fromkeys(["qwen2_vl", "qwen2_5_vl", "paddleocr_vl"], (16, 24, 24)),
    **dict.fromkeys(["glm4v", "glm4v_moe", "glm46v", "glm_ocr"], (8, 12, 12)),
    "ernie4_5_vl_moe": (22, 22, 20),
}


# For each suffix of a name: the architectures, and the class that builds them.
FAMILIES = {
    "": (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, transformers.AutoModelForCausalLM),
    ":seq2seq": (modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES, transformers.AutoModelForSeq2SeqLM),
    ":image-text": (modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES, transformers.AutoModelForImageTextToText),
}


@dataclass(frozen=True)
class Architecture:
    model_type: str
    family: str

    @property
    def name(self) -> str:
        return self.model_type + self.family


def architectures() -> list[Architecture]:
    return [Architecture(name, family) for family, (names, _) in FAMILIES.items() for name in names]


def build(architecture: Architecture) -> Any:
    config = transformers.AutoConfig.for_model(architecture.model_type, **COMPLETIONS.get(architecture.model_type, {}))
    if not architecture.family:
        config.update({name: value for name, value in AS_DECODER.items() if hasattr(config, name)})
    text = config.get_text_config()
    if sections := MROPE_SECTIONS.get(architecture.model_type):
        text.rope_parameters = {"mrope_section": list(sections)} | text.rope_parameters
    vision = getattr(config, "vision_config", None)
    if architecture.family == ":image-text" and all(type(getattr(vision, name, None)) is int for name in PICTURE):
        vision.image_size = 4 * vision.patch_size  # type: ignore[union-attr]
        config.update({name: 4 for name in ("mm_tokens_per_image",) if hasattr(config, name)})
    return tiny_model(config, FAMILIES[architecture.family][1].from_config)


def image_batch(model: Any) -> dict[str, Any] | None:
    """Two rows with an image each, for a model that takes plain pixels and has a placeholder for each feature."""
    with contextlib.suppress(Exception), torch.no_grad():  # most processors send more, each in a form of its own
        size = model.config.vision_config.image_size
        pixels = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
        features = model.get_image_features(pixel_values=pixels).pooler_output
        count = sum(each.numel() for each in features) // (2 * features[0].shape[-1])
        ids = torch.tensor([[first, *[model.config.image_token_id] * count, 21, 22, 23, 24, 25] for first in (30, 31)])
        real, answer = torch.ones_like(ids), torch.arange(count + 6) > count + 2
        real[1, -1] = 0
        batch = {"input_ids": ids, "attention_mask": real, "labels": ids.where(answer & real.bool(), -100)}
        if "token_type_ids" in inspect.signature(model.forward).parameters:
            types = answer if model.config.model_type == "paligemma" else ids == model.config.image_token_id
            batch["token_type_ids"] = types.long().expand_as(ids)
        model(**batch, pixel_values=pixels)
        return batch | {"pixel_values": pixels}
    return None


def audit(architecture: Architecture) -> Result:
    try:
        model = build(architecture)
    except Exception as error:  # a default config may be refused in any way
        return {"verdict": "not built", "text": " ".join(str(error).split())[:400]}
    report = audit_model(model)
    if architecture.family == ":image-text" and (batch := image_batch(model)):
        checks = {f"{name}, with an image": check for name, check in audit_model(model, batch=batch).checks.items()}
        report = replace(report, checks=report.checks | checks)
    return report.to_dict() | {"text": str(report)}


def _audit_within_limits(architecture: Architecture, pipe: Connection) -> None:
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY, mapped + MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    pipe.send(audit(architecture) | {"seconds": round(time.process_time(), 1)})


def audit_in_child(architecture: Architecture) -> Result:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_audit_within_limits, args=(architecture, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return {"verdict": "crashed", "text": f"it raised an error, or ran past {CPU_SECONDS} s or its memory"}
    finally:
        child.join()


def summary(results: dict[str, Result]) -> str:
    verdicts = Counter(result["verdict"] for result in results.values())
    lines = [f"transformers {transformers.__version__}, {len(results)} of {len(architectures())}: {dict(verdicts)}"]
    with_image = sum("future, with an image" in result.get("checks", ()) for result in results.values())
    lines.append(f"audited with an image too: {with_image}")
    flagged = defaultdict(list)
    for name, result in results.items():
        if "checks" not in result:
            lines.append(f"{result['verdict']}: {name}: {result['text']}")
        for check, outcome in result.get("checks", {}).items():
            if outcome["status"] != "passed" and (outcome["status"] != "not run" or outcome["required"]):
                flagged[outcome["status"], check].append(name)
    lines += [
        f"{status}, {check} ({len(names)}): {' '.join(names)}" for (status, check), names in sorted(flagged.items())
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the JSON file that keeps the results")
    parser.add_argument("names", nargs="*", help="model types, such as llama or t5:seq2seq")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no more audits after this long")
    args = parser.parse_args()
    known = {architecture.name: architecture for architecture in architectures()}
    if unknown := set(args.names) - set(known):
        parser.error(f"no such architecture: {', '.join(sorted(unknown))}")

    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    build(known["llama"])  # loads what all architectures share, so that no child has to
    gc.freeze()  # a child's collector would copy every page that it looks at
    results = json.loads(args.results.read_text(encoding="utf-8")) if args.results.exists() else {}
    deadline = time.monotonic() + args.seconds
    for name in args.names or [name for name in known if name not in results]:
        if time.monotonic() > deadline:
            break
        results[name] = audit_in_child(known[name])
        args.results.write_text(json.dumps(results, indent=1), encoding="utf-8")
        print(f"{name}: {results[name]['verdict']}", file=sys.stderr)
        if args.names:
            print(results[name]["text"])
    if not args.names:
        print(summary(results))


if __name__ == "__main__":
    main()
