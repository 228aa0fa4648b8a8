"""A miniature with the entry points of pytorch/benchmark, and a model for each of its habits."""

import importlib
from pathlib import Path

import yaml


def load_model_by_name(name):
    return importlib.import_module(f"{__name__}.models.{name}").Model


def get_metadata_from_yaml(folder):
    path = Path(folder, "metadata.yaml")
    return yaml.safe_load(path.read_text()) if path.exists() else None
