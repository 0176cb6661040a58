"""The one streaming reader for tables: CSV, TSV, JSONL, JSON, parquet and Arrow, as people save them."""

from mmagent.tables.columns import BrokenRow, Row
from mmagent.tables.reader import SUFFIXES, read_rows, scan_rows

__all__ = ["SUFFIXES", "BrokenRow", "Row", "read_rows", "scan_rows"]
