"""The report of `fastmlp evaluate`: a saved model on new rows, with their drift."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
import polars as pl

from fastmlp.evaluation.distributions import MAX_SAMPLE_ROW_COUNT, measure_drift
from fastmlp.explain.report import write_report
from fastmlp.explain.report_explanations import ScoredRows, sample_row_indices
from fastmlp.explain.report_predictions import Predictions
from fastmlp.model.primitives import Array
from fastmlp.serving.loaded_model import LoadedModel
from fastmlp.tables.reading.combining import concatenate_frames


class ReportBuilder:
    """Spools the inputs to `file`, as the worst rows are known only after the last batch."""

    def __init__(self, model: LoadedModel, file: IO[bytes]) -> None:
        self._model, self._file = model, file
        self._batch_sizes: list[tuple[int, int]] = []  # In rows and in bytes.

    def append_batch(self, frame: pl.DataFrame, inputs: Any) -> None:
        """Store a batch of the file, from which `inputs` were selected."""
        if (schema := self._model.schema) is None:
            return
        names = [column.name for column in schema.columns]
        if schema.named:
            frame = frame.select([name for name in names if name in frame])
        else:
            frame = inputs.rename(dict(zip(inputs.columns, names, strict=True)))
        frame.write_ipc(buffer := io.BytesIO(), compression="lz4")
        self._batch_sizes.append((len(frame), self._file.write(buffer.getbuffer())))

    def write_page(
        self,
        path: str | os.PathLike[str],
        result: Mapping[str, Any],
        predictions: Sequence[Predictions],
        has_target: Array,
    ) -> None:
        """Write the page. `has_target` marks the scored rows among those of all batches."""
        model, row_indices = self._model, np.flatnonzero(has_target)
        stored, schema = model.stored, model.schema
        rows = ScoredRows(
            model.predictor,
            row_indices,
            lambda indices: self._load_rows(row_indices[indices]),
            model.n_threads,
        )
        page = {
            "task": "classification" if model.classes else "regression",
            "targets": [score["target"] for score in result["scores"]],
            "held_out": None,
            "training_rows": schema and schema.rows,
            "rows_without_target": len(has_target) - len(row_indices),
            "columns": [],
            "drift": [],
        }
        if schema and stored.importances is not None:
            page["columns"] = [
                {"name": column.name, "use": column.use, "importance": float(importance)}
                for column, importance in zip(schema.columns, stored.importances, strict=True)
            ]
        if schema:
            sample = rows.load_frame(sample_row_indices(len(row_indices), MAX_SAMPLE_ROW_COUNT))
            page["drift"] = measure_drift(schema, sample, stored.table.get("distributions", {}))
        histories = [history for history in stored.histories if history["loss"]]
        write_report(path, {**result, **page}, predictions, rows, histories)

    def _load_rows(self, indices: Array) -> pl.DataFrame:
        """Return the rows at the sorted `indices`."""
        parts, start = [], 0
        self._file.seek(0)
        for row_count, byte_count in self._batch_sizes:
            selected = indices[(start <= indices) & (indices < start + row_count)] - start
            parts.append(pl.read_ipc(self._file.read(byte_count))[selected])
            start += row_count
        return concatenate_frames(parts)
