"""The shape of result.json, as far as tables rely on it."""

from typing import Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt


class _Named(BaseModel):
    name: str


class _Config(BaseModel):
    dataset: _Named
    backbone: _Named
    augmenter: _Named
    head: _Named
    train: dict[str, Any]
    task: Literal["regression", "classification"]
    protocol: str
    tune: str
    preset: str
    seeds: PositiveInt


class _Subgroup(BaseModel):
    n: PositiveInt
    bias: FiniteFloat
    mae: FiniteFloat = 0
    accuracy: FiniteFloat = 0


class _Augmentation(BaseModel):
    er: FiniteFloat = 0
    training: dict[str, Any] | None


class _Split(BaseModel):
    seed: int
    fold: int
    n_train: PositiveInt
    n_test: PositiveInt
    n_synthetic: int
    metrics: dict[str, FiniteFloat | None]
    validation: dict[str, FiniteFloat | None] | None
    subgroups: dict[str, dict[str, _Subgroup]]
    augmenter: _Augmentation


class _Data(BaseModel):
    n_samples: int
    images: str
    labels_read: list[Literal["classes", "histograms"]]
    class_names: list[str]
    score_range: list[FiniteFloat] | None
    split_source: str
    credit: str
    synthetic: bool
    near_identical_pairs_across_splits: int


class _Backbone(BaseModel):
    trained_on: str
    parameters: int


class Record(BaseModel):
    version: Literal[1] = Field(alias="schema")
    id: str
    name: str | None
    config: _Config
    departures: list[str]
    fingerprint: str = Field(pattern="^[0-9a-f]+$")
    metrics: dict[str, dict[str, FiniteFloat | None]]
    data: _Data
    backbone: _Backbone
    validation: dict[str, dict[str, FiniteFloat | None]] | None
    stamp: dict[str, str | list[FiniteFloat]]
    splits: list[_Split] = Field(min_length=1)
