"""Adapters that classify or embed, saved by PEFT."""

import json
from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model
from peft.tuners.lora.layer import LoraLayer
from transformers import AutoModel, AutoModelForSequenceClassification

from tests.harness.adapters import randomize_lora
from tests.harness.checkpoints import seeded

PAD = 7
LABELS = {"0": "sour", "1": "sweet", "2": "bitter"}
CLASSES = {"tastes": 3, "judge": 1}
POOLINGS = {"last": "lasttoken", "mean": "mean_tokens", "weighted": "weightedmean_tokens"}


def load_for(name: str, checkpoint: Path, dtype: str = "float32") -> Any:
    if name not in CLASSES:
        return AutoModel.from_pretrained(checkpoint, dtype=dtype)
    return AutoModelForSequenceClassification.from_pretrained(
        checkpoint, dtype=dtype, num_labels=CLASSES[name], pad_token_id=PAD if name == "tastes" else None
    )


def write_pooling(folder: Path, mode: str, normalized: bool) -> None:
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    kinds = ["Transformer", "Pooling", *(["Normalize"] if normalized else [])]
    (folder / "modules.json").write_text(
        json.dumps([{"type": f"sentence_transformers.models.{kind}"} for kind in kinds])
    )


def save_task_adapter(name: str, checkpoint: Path, parent: Path) -> Path:
    """`name` is one of CLASSES or POOLINGS."""
    task = "SEQ_CLS" if name in CLASSES else "FEATURE_EXTRACTION"
    model: Any = get_peft_model(
        load_for(name, checkpoint), LoraConfig(task_type=task, r=4, target_modules="all-linear")
    )
    generator = seeded(name)
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            randomize_lora(layer, 0.6, generator)
    if name in CLASSES:
        model.base_model.score.modules_to_save["default"].weight.data.normal_(0, 0.1, generator=generator)
    folder = parent / name
    model.save_pretrained(str(folder))
    if name in POOLINGS:
        write_pooling(folder, POOLINGS[name], normalized=name == "last")
    if name == "tastes":
        (folder / "config.json").write_text(json.dumps({"id2label": LABELS, "pad_token_id": PAD}))
    return folder
