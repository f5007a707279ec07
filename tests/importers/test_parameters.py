"""`--parameters`: a table of a folder's runs."""

import numpy as np
import pytest

from tests.files import TIMES, TX, advected, netcdf

NU = {"007": 0.01, "008": 0.025, "010": 1.5}
PLAIN = "case,nu,Reynolds_number\n007,0.01,100\n008,0.025,40\n010,1.5,2\n"


@pytest.fixture
def flags(tmp_path):
    """Each run is in a folder of its own, and the table lies among them."""
    for seed, name in enumerate(NU):
        netcdf(tmp_path / f"runs/{name}/out.nc", {"u": (TX, advected(seed=seed)[0])})

    def write(text, encoding="utf-8"):
        (tmp_path / "runs/cases.csv").write_bytes(text.encode(encoding))
        return tmp_path / "runs", "--parameters", tmp_path / "runs/cases.csv"

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace(",", "\t"), "utf-16"),
        ("Fall;nu;Reynolds_number;;\n10;1,5;2;;\n7;0,01;100;;\n;;;;\n8;2,50E-02;40;;\n", "cp1252"),
        (PLAIN.replace("\n0", "\n.\\Runs\\0"), "utf-8"),
        (PLAIN.replace("7,", "7/out,").replace("8,", "8/out.nc,"), "utf-8"),
    ],
)
def test_a_table_as_spreadsheets_save_it(load, flags, text, encoding):
    got = load(*flags(text, encoding))
    assert list(got.dataset.inputs()) == [
        {"nu": nu, "Reynolds_number": re} for nu, re in zip(NU.values(), (100, 40, 2), strict=True)
    ]
    assert got.source.origin["files"][-1]["location"].endswith("cases.csv")


def test_what_a_table_holds_beside_its_parameters_is_named(load, flags):
    got = load(
        *flags("run,nu,g,remark,cost\n7,1,9.8,ok,5\n8,2,9.8,,6\n9,,,failed,\n10,3,9.8,ok,7"),
        "--ignore",
        "cost",
    )
    assert (got.description.input_names, got.description.coefficients) == (("nu",), {"g": 9.8})
    assert "remark" in got.notes
    assert "no run that was read: '9'" in got.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("008", "009"), "008/out.nc: no row"),
        (PLAIN.replace("0.025", ""), "line 3"),
        (PLAIN.replace("0.025", "0.025 Pa s"), "line 3"),
        (PLAIN + "007,0.02,100\n", "lines 2 and 5"),
        (PLAIN.replace("nu", "u"), "Rename the column"),
    ],
)
def test_a_table_that_does_not_fit_names_the_cause(refusal, flags, text, message):
    assert message in refusal(*flags(text))


def test_numbered_files_in_numbered_folders_get_their_folders_row(load, tmp_path):
    for run in range(3):
        netcdf(tmp_path / f"runs/{run}/0.nc", {"u": (TX, advected(seed=run)[0])})
    (table := tmp_path / "p.csv").write_text("run,nu\n0,5\n1,6\n2,7\n")
    got = load(tmp_path / "runs", "--parameters", table)
    assert [inputs["nu"] for inputs in got.dataset.inputs()] == [5, 6, 7]


def test_runs_with_other_parameters_are_not_joined_by_their_times(load, tmp_path):
    for number in range(2):
        times = TIMES + 1.2 * number
        netcdf(tmp_path / f"runs/r{number}.nc", {"u": (TX, advected(1, times)[0])}, time=times)
    (table := tmp_path / "p.csv").write_text("file,nu\nr0,1\nr1.nc,2\n")
    assert np.shape(load(tmp_path / "runs", "--parameters", table).values)[:2] == (2, 12)
