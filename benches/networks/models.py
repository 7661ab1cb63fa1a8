"""Pretrained networks from the Hugging Face hub, and inputs for them."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

CACHE_DIRECTORY = Path(__file__).parents[2] / "target/bench-networks"

Feed = dict[str, np.ndarray]


def _download_minilm(file_name: str, output_file: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file_name}"), output_file)


def _export_module(module: Any, feed: Feed, dynamic_axis_count: int, output_file: Path) -> None:
    import torch

    dynamic_axes = dict.fromkeys(range(dynamic_axis_count), torch.export.Dim.DYNAMIC)
    torch.onnx.export(
        module.eval(),
        tuple(map(torch.from_numpy, feed.values())),
        output_file,
        input_names=list(feed),
        dynamic_shapes=[dynamic_axes] * len(feed),
        external_data=False,
        verbose=False,
    )


def _export_resnet(output_file: Path) -> None:
    import timm

    _export_module(
        timm.create_model("resnet18.a1_in1k", pretrained=True),
        _generate_image_feed(2),
        dynamic_axis_count=1,
        output_file=output_file,
    )


def _export_gpt(output_file: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    class LogitsModule(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.model(input_ids, attention_mask=attention_mask, use_cache=False).logits

    _export_module(
        LogitsModule(), _generate_token_feed(2, 8), dynamic_axis_count=2, output_file=output_file
    )


def _generate_image_feed(batch_size: int) -> Feed:
    return {
        "images": np.random.default_rng(0).standard_normal((batch_size, 3, 224, 224), np.float32)
    }


def _generate_token_feed(batch_size: int, sequence_length: int) -> Feed:
    token_ids = np.random.default_rng(0).integers(1000, 20_000, (batch_size, sequence_length))
    return {"input_ids": token_ids, "attention_mask": np.ones_like(token_ids)}


def _generate_sentence_feed(batch_size: int, sequence_length: int) -> Feed:
    return _generate_token_feed(batch_size, sequence_length) | {
        "token_type_ids": np.zeros((batch_size, sequence_length), np.int64)
    }


@dataclass(frozen=True)
class Network:
    """A pretrained model, and the inputs on which it is timed."""

    write_model: Callable[[Path], None]
    #: The inputs, keyed by a label of their shape.
    feeds: dict[str, Feed]
    #: For a quantized network, the name of the float network that it was derived from.
    float_network_name: str | None = None


_SENTENCE_FEEDS = {
    f"{batch_size}x{sequence_length}": _generate_sentence_feed(batch_size, sequence_length)
    for batch_size, sequence_length in [(1, 16), (1, 128), (8, 128)]
}

NETWORKS = {
    "minilm": Network(partial(_download_minilm, "model.onnx"), _SENTENCE_FEEDS),
    "minilm_quantized": Network(
        partial(_download_minilm, "model_quantized.onnx"), _SENTENCE_FEEDS, "minilm"
    ),
    "resnet18": Network(
        _export_resnet, {"1": _generate_image_feed(1), "8": _generate_image_feed(8)}
    ),
    "distilgpt2": Network(
        _export_gpt, {"1x8": _generate_token_feed(1, 8), "1x128": _generate_token_feed(1, 128)}
    ),
}


def fetch_network(name: str) -> Path:
    """Return the model file of a network. The first call downloads or exports it."""
    model_file = CACHE_DIRECTORY / f"{name}.onnx"
    if not model_file.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        temporary_file = model_file.with_suffix(".partial.onnx")
        NETWORKS[name].write_model(temporary_file)
        temporary_file.rename(model_file)
    return model_file
