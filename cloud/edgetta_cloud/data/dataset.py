"""A folder of clean images, with labels from `labels.csv`, from class folders, or with none."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import read_text
from edgetta_shared.frames.images import list_images

_FILE_COLUMNS = ("file", "filename", "file name", "path", "image")
_LABEL_COLUMNS = ("class index", "label", "class", "class name")


@dataclass(frozen=True)
class Item:
    path: Path
    label: int | None


def read_dataset(folder: Path, classes: Sequence[str]) -> list[Item]:
    paths = list_images(folder)
    tables = [path for path in folder.iterdir() if path.name.lower() == "labels.csv"]
    if tables:
        return _from_table(tables[0], paths, _ClassIndex(classes))
    loose = [path for path in paths if path.parent == folder]
    if len(loose) == len(paths):
        return [Item(path, None) for path in paths]
    if loose:
        raise EdgettaError(f"{loose[0]} lies beside class folders; move it into one, or out")
    names = [path.relative_to(folder).parts[0] for path in paths]
    labels = _folder_labels(folder, sorted(set(names)), _ClassIndex(classes))
    return [Item(path, labels[name]) for path, name in zip(paths, names, strict=True)]


def _plain(text: str) -> str:
    return " ".join(normalize("NFC", text).replace("_", " ").casefold().split())


class _ClassIndex:
    def __init__(self, classes: Sequence[str]) -> None:
        self.count = len(classes)
        self.unnamed = list(classes) == [str(index) for index in range(self.count)]
        self._by_name = defaultdict(list)
        for index, name in enumerate(classes):
            self._by_name[_plain(name)].append(index)

    def find(self, text: str, where: str, is_index: bool = False) -> int:
        """By name, by index or by WordNet id. `is_index` says that a number is not a name."""
        name = _plain(text)
        number = re.fullmatch(r"(\d{1,9})([.,]0+)?", name)
        matches = [] if number and is_index else self._by_name.get(name, [])
        if len(matches) > 1:
            raise EdgettaError(f"{where}: {text!r} names the classes {matches}; use an index")
        if matches:
            return matches[0]
        if number and int(number[1]) < self.count:
            return int(number[1])
        if self.count == 1000 and re.fullmatch(r"n\d{8}", name):
            from timm.data import ImageNetInfo

            if name in (synsets := ImageNetInfo().label_names()):
                return int(synsets.index(name))
        raise EdgettaError(
            f"{where}: {text!r} is not a class of the model, or an index under {self.count}"
        )


def _folder_labels(folder: Path, names: list[str], index: _ClassIndex) -> dict[str, int]:
    if index.unnamed and len(names) == index.count and not all(map(str.isdecimal, names)):
        return {name: place for place, name in enumerate(names)}  # as ImageFolder numbers them
    return {name: index.find(name, f"the class folder {folder / name}") for name in names}


def _from_table(table: Path, paths: list[Path], index: _ClassIndex) -> list[Item]:
    by_name = {normalize("NFC", path.relative_to(table.parent).as_posix()): path for path in paths}
    labels: dict[Path, int] = {}
    is_index, rows = _rows(table)
    for line, name, text in rows:
        where = f"{table}, line {line}"
        path = by_name.get(normalize("NFC", Path(name.replace("\\", "/")).as_posix()))
        if path is None:
            raise EdgettaError(f"{where}: there is no image {name!r}")
        label = index.find(text, where, is_index)
        if labels.setdefault(path, label) != label:
            raise EdgettaError(f"{where}: {name!r} has another label on an earlier line")
    if not labels:
        raise EdgettaError(f"{table} lists no images")
    return [Item(path, labels[path]) for path in paths if path in labels]


def _rows(table: Path) -> tuple[bool, list[tuple[int, str, str]]]:
    """Whether the labels are indices, and the line, file and label of each row under the header."""
    text = read_text(table)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise EdgettaError(f"{table}, line {reader.line_num}: {error}") from error
        for place, (_, row) in enumerate(rows[:10]):
            header = [_plain(cell) for cell in row]
            file, label = (
                next((header.index(name) for name in names if name in header), None)
                for names in (_FILE_COLUMNS, _LABEL_COLUMNS)
            )
            if file is not None and label is not None:
                body = [
                    (n, cells + [""] * len(row)) for n, cells in rows[place + 1 :] if any(cells)
                ]
                found = [(line, cells[file], cells[label]) for line, cells in body]
                return header[label] == "class index", found
    raise EdgettaError(f"{table} needs a header with the columns 'file' and 'class_index'")
