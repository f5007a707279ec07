"""Tables as people and spreadsheets save them."""

import pytest

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.importers.containers.delimited import numbers_of, read_table

PLAIN = "run,nu,speed\n007,0.5,-1200\n010,1e-3,2\n"


def table_of(folder, text):
    (folder / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(Location.of(folder / "a.csv"), text_columns=1)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "   ").replace(".", ","),
        PLAIN.replace(",", " , ").replace("-1200", "−1200"),
        PLAIN.replace("0.5", '"0,5"'),
        "# " + PLAIN,
        "sep=,\nStudy of 2026,,,\nrevision,3,,\n,,,\n" + PLAIN.replace("\n", ",\n,,,\n"),
        PLAIN.replace("speed\n", "speed\n,[m2/s],[m/s]\n"),
    ],
)
def test_each_way_to_save_a_table_gives_the_same_one(tmp_path, text):
    expected = {"run": ["007", "010"], "nu": [0.5, 0.001], "speed": [-1200, 2]}
    assert table_of(tmp_path, text).to_dict("list") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN.replace("-1200", '"1,200"'), "line 2 has 1,200, whose comma may mark"),
        (PLAIN + "011,0,5,3\n012,1,1\n", "line 4 has more cells"),
        (PLAIN.replace(",2", ",2 m/s"), "line 3 has '2 m/s' in the column 'speed'"),
        ("run,speed\n#1,#N/A\n#2,3\n", "line 2 has '#N/A'"),
        (PLAIN.replace("nu", "speed"), "two columns"),
        (PLAIN.partition("\n")[2], "no line of column names"),
        ("", "no line of column names"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        numbers_of(table_of(tmp_path, text)["speed"])
