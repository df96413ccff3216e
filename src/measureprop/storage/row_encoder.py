"""The stored form of a fitted `RowEncoder`, which is the part `learnt` of a saved model."""

from measureprop.features.texts import SentenceEncoder, Tfidf
from measureprop.storage.codecs import Parts, attribute_codec
from measureprop.tables.columns import CategoryColumn, Column, DateColumn, NumberColumn, TextColumn
from measureprop.tables.row_encoder import RowEncoder

# Every stored column has these parts. It keeps the values below for those that its kind lacks.
COLUMN_PARTS = {
    "name": None,
    "kind": None,
    "unit": None,
    "date_order": "auto",
    "median": None,
    "filled_share": 1.0,
    "categories": None,
    "other_category": None,
    "n_features": 1,
}
COLUMN_CODECS = {
    "numbers": attribute_codec(NumberColumn, "name filled_share median"),
    "numbers with a unit": attribute_codec(NumberColumn, "name filled_share median unit"),
    "dates": attribute_codec(DateColumn, "name filled_share median", date_order="order"),
    "categories": attribute_codec(CategoryColumn, "name filled_share categories other_category"),
    "free text": attribute_codec(TextColumn, "name filled_share n_features"),
}
TFIDF = attribute_codec(Tfidf, "terms weights components")
SENTENCE_ENCODER = attribute_codec(SentenceEncoder, "model revision whole_text")


def _split_column(column: Column) -> Parts:
    kind = next(kind for kind, codec in COLUMN_CODECS.items() if type(column) is codec.cls)
    if isinstance(column, NumberColumn) and column.unit:
        kind = "numbers with a unit"
    return COLUMN_PARTS | COLUMN_CODECS[kind].split(column) | {"kind": kind}


def encode_row_encoder(encoder: RowEncoder) -> Parts:
    columns = encoder.columns
    names: Parts = {"columns": [column.name for column in columns]} if columns else {}
    if encoder.transformer is not None:
        names["transformer"] = encoder.transformer
    if all(isinstance(column, NumberColumn) and column.median is None for column in columns):
        return names  # An array's columns have learnt nothing, and may not even have names.
    texts = [column.encoder for column in columns if isinstance(column, TextColumn)]
    return names | {
        "encoded_columns": [_split_column(column) for column in columns],
        "texts": {
            str(number): (TFIDF if isinstance(text, Tfidf) else SENTENCE_ENCODER).split(text)
            for number, text in enumerate(texts)
        },
        "text_encoding": encoder.text_encoding,
    }


def decode_row_encoder(parts: Parts) -> RowEncoder:
    if "encoded_columns" not in parts:
        numbers: list[Column] = [NumberColumn(name=name) for name in parts.get("columns", [])]
        return RowEncoder(numbers, transformer=parts.get("transformer"))
    columns = [COLUMN_CODECS[column["kind"]].build(column) for column in parts["encoded_columns"]]
    for number, column in enumerate(c for c in columns if isinstance(c, TextColumn)):
        text = parts["texts"][str(number)]
        column.encoder = (SENTENCE_ENCODER if "model" in text else TFIDF).build(text)
    return RowEncoder(columns, parts["text_encoding"], parts.get("transformer"))
