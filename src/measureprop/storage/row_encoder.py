"""The stored form of a fitted `RowEncoder`, which is the part `learnt` of a saved model."""

from typing import Any

from measureprop.tables.row_encoder import RowEncoder


def encode_row_encoder(encoder: RowEncoder) -> dict[str, Any]:
    return encoder.learnt


def decode_row_encoder(parts: dict[str, Any]) -> RowEncoder:
    return RowEncoder(parts)
