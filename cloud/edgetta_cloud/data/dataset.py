"""A set of images, with labels from a table, from class folders, or with none."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import read_text
from edgetta_shared.frames.images import is_image, list_images
from edgetta_shared.paths import is_folder

_FILE_COLUMNS = ("file", "filename", "file name", "path", "image")
_LABEL_COLUMNS = ("class index", "label", "class", "class name")
_MOST_TITLE_ROWS = 10


@dataclass(frozen=True)
class Item:
    path: Path
    label: int | None


def read_dataset(source: Path, classes: Sequence[str]) -> list[Item]:
    """`source` is a folder, or a .csv table of the images beside and below it.

    A table, or a folder's `labels.csv`, gives one item for each row, in the order of its rows.
    """
    index = _ClassIndex(classes)
    if source.suffix.lower() == ".csv" and not is_folder(source):
        return _from_table(source, index)
    for table in source.glob("labels.csv", case_sensitive=False):
        return _from_table(table, index)
    return _from_folders(source, index)


def _from_folders(folder: Path, index: _ClassIndex) -> list[Item]:
    paths = list_images(folder)
    loose = [path for path in paths if path.parent == folder]
    if len(loose) == len(paths):
        return [Item(path, None) for path in paths]
    if loose:
        raise EdgettaError(f"{loose[0]} lies beside class folders; move it into one, or out")
    names = [path.relative_to(folder).parts[0] for path in paths]
    labels = _folder_labels(folder, sorted(set(names)), index)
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


def _from_table(table: Path, index: _ClassIndex) -> list[Item]:
    is_index, rows = _rows(table)
    by_name = {
        normalize("NFC", path.relative_to(table.parent).as_posix()): path
        for path in list_images(table.parent)
    }
    labels: dict[Path, int] = {}
    items = []
    for line, name, text in rows:
        where = f"{table}, line {line}"
        path = by_name.get(normalize("NFC", Path(name.replace("\\", "/")).as_posix()))
        if path is None:
            raise EdgettaError(f"{where}: there is no image {name!r}")
        label = index.find(text, where, is_index)
        if labels.setdefault(path, label) != label:
            raise EdgettaError(f"{where}: {name!r} has another label on an earlier line")
        items.append(Item(path, label))
    if not items:
        raise EdgettaError(f"{table} lists no images")
    return items


def _rows(table: Path) -> tuple[bool, list[tuple[int, str, str]]]:
    """Whether the labels are indices, and the line, file and label of each row under the header."""
    text = read_text(table)
    for delimiter in ",;\t":
        rows = _records(table, text, delimiter)
        for _, row in islice(rows, _MOST_TITLE_ROWS):
            header = [_plain(cell) for cell in row]
            file, label = (
                next((header.index(name) for name in names if name in header), None)
                for names in (_FILE_COLUMNS, _LABEL_COLUMNS)
            )
            if file is not None and label is not None:
                body = [(line, cells + [""] * len(row)) for line, cells in rows if any(cells)]
                found = [(line, cells[file], cells[label]) for line, cells in body]
                return header[label] == "class index", found
    raise EdgettaError(f"{table} needs a header with the columns 'file' and 'class_index'")


def _records(table: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row.

    A quoted cell may span lines, but one that takes in an image's name began at a stray quote.
    """
    lines = list(io.StringIO(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            spanned = [each.rstrip() for each in lines[line - 1 : reader.line_num]]
            if spanned[1:] and _names(delimiter.join(spanned).split(delimiter)) > _names(row):
                raise csv.Error(f"a quoted cell takes in other rows, up to line {reader.line_num}")
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise EdgettaError(f'{table}, line {line}: {error}; look for a stray "') from error


def _names(cells: list[str]) -> int:
    """How many of the cells name an image."""
    return sum(is_image(Path(cell.strip(' "'))) for cell in cells if "\n" not in cell)
