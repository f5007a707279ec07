"""XDMF's XML: its includes and references, and the arrays that its DataItems stand for."""

import ast
import math
import operator
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from lxml import etree

from pdeloom.base.errors import UsageError
from pdeloom.importers.containers.references import heavy_data_in

Element = Any

_INCLUDE = re.compile(r"\{http://www\.w3\.org/200[13]/XInclude\}include")
_MAX_NESTING = 16
_KINDS = {"float": "f", "int": "i", "uint": "u", "char": "i", "uchar": "u"}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


class Document:
    """`check_references` has seen that every file which it names lies beside or below it."""

    def __init__(self, file: Path) -> None:
        self._files: dict[Element, Path] = {}
        self._root, self._found = cache(self._parse), cache(self._find)
        self.root = self._root(file)

    def children(self, parent: Element, tag: str, depth: int = 0) -> list[Element]:
        """With includes and references replaced by what they point at."""
        return [child for child in self._resolved(parent, depth) if child.tag == tag]

    def values(self, item: Element, depth: int = 0) -> np.ndarray:
        kind, parts = setting(item, "ItemType", "Type"), self.children(item, "DataItem", depth)
        if kind == "hyperslab":
            start, stride, count = self.values(parts[0], depth + 1).astype(int).reshape(3, -1)
            return self._stored(parts[1], _box(start, stride, count), depth + 1)
        if kind == "function":
            formula = re.sub(r"\$(\d+)", r"_\1", item.get("Function", "")).strip()
            given = {f"_{n}": self.values(part, depth + 1) for n, part in enumerate(parts)}
            return _evaluated(ast.parse(formula, mode="eval").body, given)
        if parts:
            raise UsageError(f"it has a DataItem of the type '{kind}'. Save plain arrays instead.")
        return self._stored(item, (), depth)

    def _stored(self, item: Element, box: tuple[slice, ...], depth: int) -> np.ndarray:
        shape, form = dimensions(item), setting(item, "Format")
        if len(item.findall("*")):
            return self.values(item, depth).reshape(shape)[box]
        number = setting(item, "NumberType", "DataType") or "float"
        if form in ("", "xml"):
            values = np.array((item.text or "").split(), float)
            values = values if number == "float" else values.astype(int)
            return values.reshape(shape)[box] if box else values
        name, path, selection = heavy_data_in(item.text or "", form)
        file = self._file_of(item).parent / name
        if form == "binary":
            size = item.get("Precision", "1" if number.endswith("char") else "4")
            order = {"big": ">", "little": "<"}.get(setting(item, "Endian"), "=")
            start = int(item.get("Seek", 0))
            mapped = np.memmap(file, f"{order}{_KINDS[number]}{size}", "r", start, shape)
            return np.array(mapped[box])
        with h5py.File(file, "r") as opened:
            if path not in opened:
                raise UsageError(f"it refers to {path}, which {name} lacks. Get a whole copy.")
            array = opened[path]
            if selection:
                parts = (np.array(part.split(), int) for part in selection.split(":")[:3])
                return np.asarray(array[_box(*parts)])[box]
            if box and len(box) != array.ndim:
                return np.reshape(array, shape)[box]
            return np.asarray(array[box])

    def _resolved(self, elements: Any, depth: int) -> Iterator[Element]:
        if depth > _MAX_NESTING:
            raise UsageError(f"its XML is nested over {_MAX_NESTING} deep. Check for a loop.")
        for element in (one for one in elements if isinstance(one.tag, str)):
            if _INCLUDE.fullmatch(element.tag):
                file = self._file_of(element)
                file = file.parent / name if (name := element.get("href")) else file
                found = self._found(file, _as_xpath(element.get("xpointer", "element(/1)")))
            elif path := element.get("Reference"):
                path = (element.text or "").strip() if path.upper() == "XML" else path
                found = self._found(self._file_of(element), path)[:1]
            else:
                yield element
                continue
            yield from self._resolved(found, depth + 1)

    def _parse(self, file: Path) -> Element:
        # Without comments and instructions, an element's text is whole, as it was checked.
        whole_text = {"remove_comments": True, "remove_pis": True, "huge_tree": True}
        parser = etree.XMLParser(resolve_entities="internal", load_dtd=False, **whole_text)
        root = etree.fromstring(file.read_bytes(), parser)
        self._files[root] = file
        return root

    def _find(self, file: Path, path: str) -> list[Element]:
        if not (found := self._root(file).xpath(path)):
            raise UsageError(f"it refers to {path[:200]}, which {file.name} lacks. Check it.")
        return list(found)

    def _file_of(self, element: Element) -> Path:
        return self._files[element.getroottree().getroot()]


def setting(element: Element, *names: str) -> str:
    """The first of these attributes that it has. Writers differ in their letter case."""
    return next((element.get(name).lower() for name in names if element.get(name)), "")


def dimensions(element: Element) -> tuple[int, ...]:
    stated = setting(element, "Dimensions", "NumberOfElements")
    if math.prod(shape := tuple(map(int, stated.split()))) > 1 << 40:
        raise UsageError(f"it claims an array of shape {shape}. Get a new copy.")
    return shape


def _as_xpath(pointer: str) -> str:
    scheme, _, path = pointer.strip().removesuffix(")").partition("(")
    return re.sub(r"/(\d+)", r"/*[\1]", path) if scheme == "element" else path


def _box(start: np.ndarray, stride: np.ndarray, count: np.ndarray) -> tuple[slice, ...]:
    return tuple(map(slice, start, start + stride * (count - 1) + 1, stride))


def _evaluated(node: ast.expr, given: dict[str, np.ndarray]) -> np.ndarray:
    """JOIN and the four operations of arithmetic. No code is run."""
    match node:
        case ast.Name(name) if name in given:
            return given[name]
        case ast.Constant(int() | float() as number):
            return np.array(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluated(operand, given)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluated(left, given), _evaluated(right, given))
        case ast.Call(ast.Name("JOIN" | "join"), parts):
            return np.stack([_evaluated(part, given).ravel() for part in parts], 1)
    raise UsageError("it has a Function other than JOIN, +, -, * and /. Save its result instead.")
