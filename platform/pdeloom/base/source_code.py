"""A user's Python code: naming it, importing it with permission, and telling its versions apart.

Configs and stored models name code as `module:name`. What no module exports (a class in a
notebook's cell or in the running script, a lambda, a closure) is named `__main__:name`. It reaches
workers through Ray, and is never stored.
"""

import dis
import hashlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator

from pdeloom.base.errors import UsageError, is_out_of_memory, suggest

# my_package.module:name
REFERENCE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")
ALLOW_VARIABLE = "PDELOOM_ALLOW_IMPORT"
MAIN = "__main__"
# A module's name, a class or a function, or several.
AllowImport = str | Callable[..., Any] | Iterable[str | Callable[..., Any]]

# What `__main__:name` means in this process, where that module itself does not have it.
_bound: dict[str, Any] = {}


def _checked_reference(text: str) -> str:
    if not REFERENCE.fullmatch(text):
        raise ValueError(f"'{text}' names no code. Write my_package.module:name.")
    return text


Reference = Annotated[str, AfterValidator(_checked_reference)]


def _module(reference: str) -> ModuleType:
    # As under `python -m`, but last, so that a file here hides no installed package.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return import_module(reference.partition(":")[0])
    except ImportError as error:
        raise UsageError(
            f"{reference} cannot be imported ({error}). Install it, or run from the folder that "
            "holds it."
        ) from None


def users_object(reference: str) -> Any:
    """The class or function that `module:name` names."""
    if reference in _bound:
        return _bound[reference]
    module, name = _module(reference), reference.partition(":")[2]
    if callable(found := getattr(module, name, None)):
        return found
    if _is_main(reference):
        raise UsageError(
            f"'{name}' was defined in a notebook or a script, and this process does not have it. "
            f"In Python, define it again and pass allow_import={name}. Or put it in a file such as "
            "my_code.py, and pass --allow-import my_code."
        )
    names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
    hint = suggest(name, names) if names else ""
    raise UsageError(f"{module.__name__} has no class or function '{name}'. {hint}")


def reference_to(code: Callable[..., Any], taken: Collection[str] = ()) -> str:
    """The name by which `users_object` finds `code`. One that it makes up is not in `taken`."""
    named = code.func if isinstance(code, partial) else code
    name = re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))
    module = sys.modules.get(getattr(code, "__module__", None) or MAIN)
    if module and module.__name__ != MAIN and module.__spec__ and vars(module).get(name) is code:
        return f"{module.__name__}:{name}"
    numbered = (f"{MAIN}:{name}" + f"_{number}" * (number > 1) for number in count(1))
    reference = next(one for one in numbered if one not in taken)
    _bound.pop(reference, None)
    if getattr(sys.modules[MAIN], reference.partition(":")[2], None) is not code:
        _bound[reference] = code
    return reference


def code_in_memory(imports: Iterable[str]) -> dict[str, Any]:
    """The part that another process cannot import. Ray carries it there, for `bind_code`."""
    return {name: users_object(name) for name in imports if name.startswith(f"{MAIN}:")}


def bind_code(code: Mapping[str, Any]) -> None:
    _bound.update(code)


def allowed_names(given: AllowImport) -> list[str]:
    names: list[str] = []
    for one in [given] if isinstance(given, str) or callable(given) else given:
        names.append(one if isinstance(one, str) else reference_to(one, names))
    return names


def check_imports(imports: Iterable[str], allowed: Iterable[str], what: str) -> None:
    """Refuse code that a stored file names, unless the user has named its module or package too.

    A class or function from a notebook may since have moved into one of the allowed modules.
    """
    names = [*allowed, *os.environ.get(ALLOW_VARIABLE, "").split(",")]
    modules = [module for name in names if (module := name.partition(":")[0].strip())]
    packages = tuple(f"{module}." for module in modules)
    for reference in imports:
        module, _, name = reference.partition(":")
        if f"{module}.".startswith(packages):
            continue
        if not _is_main(reference):
            raise UsageError(
                f"{what} names {reference}, and using it would import and run '{module}'. If you "
                f"trust that code, pass --allow-import {module} (in Python, "
                f'allow_import="{module}"), or set {ALLOW_VARIABLE}={module}.'
            )
        if not any(_bind_from(one, name) for one in modules):
            raise UsageError(
                f"{what} needs '{name}', which was defined in a notebook or a script. If you trust "
                f"that code, define it in Python and pass allow_import={name} or "
                f'allow_import="{MAIN}". Or put it in a file such as my_code.py, and pass '
                "--allow-import my_code."
            )


def _bind_from(module: str, name: str) -> bool:
    with suppress(UsageError):
        _bound[f"{MAIN}:{name}"] = users_object(f"{module}:{name}")
        return True
    return False


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """An error in a user's function becomes a mistake, so that no worker tries it again."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        # The first two frames are this one and the block's.
        frames = traceback.extract_tb(error.__traceback__)[2:]
        own = [frame for frame in frames if not _is_installed(Path(frame.filename))]
        where = "".join(f" ({frame.filename}, line {frame.lineno})" for frame in own[-1:])
        raise UsageError(f"{what} raised {type(error).__name__}: {error}{where}") from error


def source_of(module: str) -> Path:
    """The file, or the whole package, that it lies in."""
    top = sys.modules[_module(module).__name__.partition(".")[0]]
    return Path(next(iter(getattr(top, "__path__", [])), None) or str(top.__file__)).resolve()


def code_files(imports: Iterable[str]) -> list[Path]:
    """The files and packages that workers need, unless they are installed."""
    return [path for path in _sources(imports) if not _is_installed(path)]


def code_digest(imports: Collection[str]) -> str:
    in_memory = map(_object_digest, code_in_memory(imports).values())
    return "+".join([*map(source_digest, _sources(imports)), *in_memory])


def source_digest(path: Path) -> str:
    """Of a file, or of the modules in a folder and below."""
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
        digest.update(file.relative_to(path).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()[:16]


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _is_main(reference: str) -> bool:
    return reference.partition(":")[0] == MAIN


def _sources(imports: Iterable[str]) -> list[Path]:
    """Torch is left out: it is on every worker, and an upgrade of it changes no model."""
    own = (name for name in imports if re.split("[.:]", name)[0] not in (MAIN, "torch"))
    return list(dict.fromkeys(map(source_of, own)))


def _object_digest(code: Any) -> str:
    return hashlib.sha256(repr(_contents(code)).encode()).hexdigest()[:16]


def _contents(item: Any, depth: int = 0) -> Any:
    """Its operands, its operators and the plain values that it holds. Its text may be gone."""
    if isinstance(item, int | float | str | bytes):
        return item
    if isinstance(item, CodeType):
        # The opcodes themselves differ between a cell and a file that hold the same text.
        parts: list[Any] = [
            step.argrepr if step.opname == "BINARY_OP" else step.argval
            for step in dis.get_instructions(item)
            if step.argrepr and step.opcode not in dis.hasjrel
        ]
    elif inspect.isfunction(item):
        held = inspect.getclosurevars(item).nonlocals.values()
        parts = [item.__code__, item.__defaults__, *(v for v in held if not inspect.isclass(v))]
    elif isinstance(item, partial):
        parts = [item.func, item.args, *item.keywords.items()]
    elif inspect.isclass(item):
        parts = [value for value in vars(item).values() if inspect.isfunction(value)]
    elif callable(item):
        parts = [type(item), *getattr(item, "__dict__", {}).values()]
    else:
        parts = list(item) if isinstance(item, tuple) else []
    # A function may hold itself.
    return [_contents(part, depth + 1) for part in parts] if depth < 8 else None
