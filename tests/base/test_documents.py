import pytest

from pdeloom.base.documents import read_document
from pdeloom.base.errors import UsageError
from pdeloom.base.presets import presets
from pdeloom.data.recipe import read_recipe

TEXT = "name: été\nrate: 1e-3\nmodel:\n  width: 64\n"
CONTENT = {"name": "été", "rate": 0.001, "model": {"width": 64}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_windows_saves_them_at_a_path_with_spaces_and_accents(tmp_path, encoding, newline):
    path = tmp_path / "mes réglages.yaml"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_document(str(path), "config") == CONTENT


def test_a_recipe_means_the_same_with_a_bom_and_crlf(tmp_path):
    name, preset = next(iter(presets("recipe").items()))
    path = tmp_path / "ma recette à moi.yaml"
    path.write_bytes(preset.text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_recipe(str(path)).sources == read_recipe(name).sources


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_duplicate_key_is_an_error_with_its_line(tmp_path, newline):
    path = tmp_path / "c.yaml"
    path.write_bytes(f"{TEXT}  width: 32\n".replace("\n", newline).encode("utf-8-sig"))
    with pytest.raises(UsageError, match=r'c\.yaml, line 5: found duplicate key "width"'):
        read_document(str(path), "config")


def test_overrides_are_read_as_yaml_on_top_of_what_is_extended(tmp_path):
    (tmp_path / "base é.yaml").write_text(TEXT, "utf-8")
    (tmp_path / "c.yaml").write_text("extends: base é.yaml\nmodel: {depth: 2}\n", "utf-8")
    document = read_document(str(tmp_path / "c.yaml"), "config", ["rate=3e-4", "model.width=8"])
    assert document == {"rate": 0.0003, "model": {"width": 8, "depth": 2}}


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 25))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "key: value"),
        (TEXT.encode("cp1252"), "not UTF-8"),
        (b"a:\n\tb: 1\n", "line 2"),
        (b"a: !!python/name:os.getcwd\n", "line 1"),
        (b"a: 2020-13-45\n", "month"),
        (b"extends: c.yaml\n", "cycle"),
        (BOMB.encode(), "100,000 values"),
    ],
    ids=["empty", "cp1252", "tab", "python tag", "date", "cycle", "aliases"],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_document(str(tmp_path / "c.yaml"), "config")
