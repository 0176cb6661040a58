"""A local index of images and documents, searched by words or by picture, with no key and no network."""

from mmagent.tools.index.build import BuildReport, build_index
from mmagent.tools.index.reader import Entry, Index, open_index

__all__ = ["BuildReport", "Entry", "Index", "build_index", "open_index"]
