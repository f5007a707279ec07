"""OpenFOAM cases: written here by hand, and in slow tests by OpenFOAM itself."""

import gzip
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv

from tests.domains.test_meshes import QUICK
from tests.importers.snapshots import geometry, vtk_in_this_process  # noqa: F401

CUBES, TIMES = 6, range(8)
with_openfoam = pytest.mark.skipif(not shutil.which("icoFoam"), reason="OpenFOAM is not installed")


def row(values):
    return f"({' '.join(map(str, values))})"


def rows(items):
    return f"{len(items)}\n(\n" + "\n".join(map(str, items)) + "\n)\n"


def put(file, kind, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    header = f"version 2.0;\nformat ascii;\nclass {kind};\nobject {file.name};"
    file.write_text(f"FoamFile\n{{\n{header}\n}}\n{text}\n")


def put_field(file, values, ends=("type zeroGradient;",) * 2, before=""):
    kind = {1: "scalar", 6: "symmTensor"}[values[0].size]
    listed = rows([row(one) if one.ndim else one for one in values])
    text = f"dimensions [0 0 0 0 0 0 0];\n{before}\n"
    text += f"internalField nonuniform List<{kind}>\n{listed};\nboundaryField\n{{\n"
    text += f"inlet {{ {ends[0]} }}\noutlet {{ {ends[1]} }}\nsides {{ type empty; }}\n}}"
    put(file, f"vol{kind[0].upper()}{kind[1:]}Field", text)


def temperature(time, inlet=1.0):
    return inlet * np.exp(-np.arange(CUBES) / (1 + time)).round(6)


def write_rank(root, cubes, times, inlet, condition):
    """Some of the cubes of a row along x, from the inlet to the outlet."""
    n, mesh = len(cubes), root / "constant/polyMesh"
    corners = ((0, 0), (1, 0), (1, 1), (0, 1))
    rings = [[4 * i + k for k in range(4)] for i in range(n + 1)]
    sides = [
        [4 * i + k, 4 * i + (k + 1) % 4, 4 * i + 4 + (k + 1) % 4, 4 * i + 4 + k]
        for i, k in np.ndindex(n, 4)
    ]
    points = [row((x, *yz)) for x in range(cubes.start, cubes.stop + 1) for yz in corners]
    put(mesh / "points", "vectorField", rows(points))
    faces = [*rings[1:-1], *sides, rings[0][::-1], rings[-1]]
    put(mesh / "faces", "faceList", rows([f"4{row(face)}" for face in faces]))
    put(mesh / "owner", "labelList", rows([*range(n - 1), *np.repeat(range(n), 4), 0, n - 1]))
    put(mesh / "neighbour", "labelList", rows(range(1, n)))
    seam = f"type processor; myProcNo {int(cubes.start > 0)}; neighbProcNo {int(not cubes.start)};"
    ends = [("inlet", "type patch;"), ("outlet", "type patch;")]
    ends[0] = ends[0] if cubes.start == 0 else ("procBoundary1to0", seam)
    ends[1] = ends[1] if cubes.stop == CUBES else ("procBoundary0to1", seam)
    patches = [f"sides {{ type empty; nFaces {4 * n}; startFace {n - 1}; }}"]
    patches += [
        f"{a} {{ {b} nFaces 1; startFace {5 * n - 1 + i}; }}" for i, (a, b) in enumerate(ends)
    ]
    put(mesh / "boundary", "polyBoundaryMesh", rows(patches))
    for time in times:
        put_field(
            root / f"{time}/T", temperature(time, inlet)[cubes], (condition, "type zeroGradient;")
        )


def write_case(case, nu=0.01, inlet=1.0, times=TIMES, decomposed=False, condition=None):
    condition = condition or f"type fixedValue; value uniform {inlet};"
    parts = {"processor0": range(2), "processor1": range(2, CUBES)} if decomposed else {}
    for name, cubes in parts.items():
        write_rank(case / name, cubes, times, inlet, condition)
    write_rank(case, range(CUBES), times[:1] if decomposed else times, inlet, condition)
    transport = f"transportModel Newtonian; // nu 7;\nnu nu [0 2 -1 0 0 0 0] {nu};"
    put(case / "constant/transportProperties", "dictionary", transport)
    return case


def parameters(found):
    names = [given.name for given in found.description.inputs if given.kind == "parameter"]
    return {name: [float(one[name]) for one in found.dataset.inputs()] for name in names}


def test_a_tensor_has_named_components_with_or_without_a_system_folder(load, tmp_path):
    case = write_case(tmp_path / "case")
    for time in TIMES:
        (case / f"{time}/T").unlink()
        put_field(case / f"{time}/R", np.add.outer(temperature(time), [11, 12, 13, 22, 23, 33]))
    bare = load(case)
    put(case / "system/controlDict", "dictionary", "")
    for found in (bare, load(case)):
        firsts = dict(zip(found.description.field_names, found.values[0, 0, :, 0], strict=True))
        assert firsts == {"R_xx": 12, "R_xy": 13, "R_xz": 14, "R_yy": 23, "R_yz": 24, "R_zz": 34}


def test_a_decomposed_case_is_the_whole_one(load, refusal, tmp_path):
    whole = load(write_case(tmp_path / "a/case"))
    found = load(case := write_case(tmp_path / "b/case", decomposed=True))
    np.testing.assert_allclose(found.values[0, :, 0], [*map(temperature, TIMES)], rtol=1e-6)
    assert (found.description, geometry(found)[1]) == (whole.description, 6)
    (inputs,) = found.dataset.inputs()
    assert [inputs[f"patch_{end}"].nonzero()[0] for end in ("inlet", "outlet")] == [[0], [5]]
    shutil.rmtree(case / "processor1/7")
    assert "time(s) 7, which only some ranks have" in load(case).notes
    shutil.rmtree(case / "processor1")
    assert "processor1 is missing" in refusal(case)


def test_numbers_that_differ_are_parameters_and_an_unsolved_case_gives_its_own(cli, load, tmp_path):
    nus, inlets = [0.01, 0.02, 0.04, 0.08], [1.0, 2.0, 3.0, 4.0]
    for n, (nu, inlet) in enumerate(zip(nus, inlets, strict=True)):
        case = write_case(tmp_path / f"cases/{n}", nu, inlet, decomposed=n == 1)
        put(case / "system/controlDict", "dictionary", f"deltaT {nu};")
        put(case / "constant/g", "uniformDimensionedVectorField", "value (0 -9.81 0);")
    found = load(tmp_path / "cases")
    assert parameters(found) == {"inlet_T": inlets, "nu": pytest.approx(nus)}
    assert found.description.coefficients == {"g_x": 0, "g_y": -9.81, "g_z": 0}
    model = cli.json("train", *QUICK, "history=1", "--data", found.dataset.root)["registered"]

    def predicted(nu, *flags):
        case = write_case(tmp_path / "new", nu, 2.0, times=[0])
        words = ["--input", case, "--steps", 1, "--out", tmp_path / "out.pvd", *flags]
        cli.json("predict", model, *words)
        return pv.read(tmp_path / "out.pvd")[0].cell_data["T"]

    assert np.abs(predicted(0.015) - predicted(0.07)).max() > 1e-5
    np.testing.assert_array_equal(predicted(0.015), predicted(0.07, "--coefficient", "nu=0.015"))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("type fixedValue; value uniform $speed;", {"inlet_T": [1, 2]}),
        ("$usual; refValue uniform ${{speed}}; value uniform {};", {"inlet_T_refValue": [1, 2]}),
        ("type fixedValue; value nonuniform List<scalar> 1({});", {"inlet_T": [1, 2]}),
        (
            "type uniformFixedValue; uniformValue table ((0 0) (5 {}));",
            {"inlet_T_uniformValue_3": [1, 2]},
        ),
        ("type calculated; value uniform {};", {}),
    ],
)
def test_boundary_values_however_they_are_written(load, tmp_path, condition, expected):
    for speed in (1, 2):
        case = write_case(tmp_path / f"cases/{speed}", inlet=speed)
        (case / "settings").write_text(f"speed {speed}; usual {{ type mixed; }}")
        ends = condition.format(speed), "type zeroGradient;"
        put_field(case / "0/T", temperature(0, speed), ends, '#include "../settings"')
    assert parameters(load(tmp_path / "cases")) == expected


def test_code_is_never_run_and_text_that_differs_is_named(load, tmp_path):
    code = f'#{{ std::ofstream("{tmp_path}/ran") << 1; os << 1; #}}'
    for reynolds in (100, 200):
        coded = f"type codedFixedValue; value uniform 1; name a; code {code};"
        case = write_case(tmp_path / f"cases/{reynolds}", inlet=reynolds, condition=coded)
        text = f'Re {reynolds}; nu #calc "1.0/$Re"; k #eval{{ 1/{reynolds} }};\n'
        text += f"c #codeStream {{ code {code}; }}; RAS {{ model kind{reynolds}; }}"
        put(case / "constant/transportProperties", "dictionary", text)
    found = load(tmp_path / "cases")
    assert parameters(found) == {"Re": [100, 200]}
    assert "Left out: k, RAS_model, which the cases set differently" in found.notes
    assert not (tmp_path / "ran").exists()


def test_a_field_that_the_first_time_lacks_and_one_that_only_it_has(load, tmp_path):
    case = write_case(tmp_path / "case")
    put_field(case / "0/porosity", np.arange(6.0))
    for time in TIMES[1:]:
        put_field(case / f"{time}/age", time * np.arange(6.0))
    first = load(case)
    assert first.description.field_names == ("T",)
    advice = re.search(r"Left out: age, .*? pass (--frames \S+)\.", first.notes)[1]
    second = load(case, *advice.split())
    place = second.description.field_names.index("age")
    np.testing.assert_allclose(second.values[0, :, place], np.outer(TIMES[1:], range(6)))
    np.testing.assert_allclose(second.dataset.inputs()[0]["porosity"], range(6))


def test_a_moving_mesh_and_a_truncated_field_are_refused(refusal, tmp_path):
    case = write_case(tmp_path / "case")
    (case / "5/T").write_text((case / "5/T").read_text().partition("0.606531")[0])
    assert "5/T does not hold a value for each of the 6 cells" in refusal(case)
    (case / "3/polyMesh").mkdir()
    moved = (case / "constant/polyMesh/points").read_text().replace("(6 ", "(7 ")
    (case / "3/polyMesh/points").write_text(moved)
    assert "mesh at time 3 is not the first one" in refusal(case)


def test_a_study_with_a_template_and_a_patch_that_one_case_lacks(load, refusal, tmp_path):
    put(tmp_path / "cases/template/system/controlDict", "dictionary", "")
    put(tmp_path / "cases/template/constant/g", "dictionary", "")
    for name in ("outlet", "valve"):
        boundary = write_case(tmp_path / "cases" / name) / "constant/polyMesh/boundary"
        boundary.write_text(boundary.read_text().replace("outlet", name))
    inputs = load(tmp_path / "cases").dataset.inputs()
    marked = [[one[f"patch_{name}"].sum() for name in ("outlet", "valve")] for one in inputs]
    assert marked == [[1, 0], [0, 1]]
    assert "Run blockMesh" in refusal(tmp_path / "cases/template")


def test_regions_are_one_mesh(load, tmp_path):
    case = tmp_path / "case"
    for region, cubes in (("air", range(2)), ("wall", range(2, CUBES))):
        write_rank(root := tmp_path / region, cubes, TIMES, 1.0, "type zeroGradient;")
        boundary = root / "constant/polyMesh/boundary"
        boundary.write_text(re.sub(r"processor;.*?nFaces", "wall; nFaces", boundary.read_text()))
        put(root / "constant/thermo", "dictionary", f"kappa {len(cubes)};")
        for folder in root.iterdir():
            shutil.copytree(folder, case / folder.name / region)
    put(case / "system/controlDict", "dictionary", "")
    found = load(case)
    np.testing.assert_allclose(found.values[0, :, 0], [*map(temperature, TIMES)], rtol=1e-6)
    assert found.description.coefficients == {"air_kappa": 2, "wall_kappa": 4}


@pytest.mark.parametrize("way", ["plain", "variable", "comment", "gzip", "relay", "link"])
def test_a_case_never_draws_on_a_file_outside_it(refusal, tmp_path, way):
    case = write_case(tmp_path / "case")
    (tmp_path / "other").write_text("speed 1;")
    put(case / "system/relay", "dictionary", '#include "../../other"')
    directive = {
        "variable": '#include "$FOAM_CASE/../other"',
        "comment": '#include /* why */"../../other"',
        "relay": '#include "<system>/relay"',
        "link": "",
    }.get(way, '#include "../../other"')
    put_field(file := case / "3/T", temperature(3), before=directive)
    if way == "gzip":
        file.with_suffix(".gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    if way == "link":
        (case / "constant/g").symlink_to(tmp_path / "other")
    assert "not beside or below" in refusal(case)


@pytest.mark.slow
@with_openfoam
@pytest.mark.parametrize("form", ["binary", "ascii; writeCompression on"])
def test_openfoams_own_output_whole_decomposed_and_as_vtk(load, tmp_path, form):
    from examples.openfoam_cavity import decompose, foam, set_up

    case = set_up(tmp_path / "cases/a", 0.01)
    settings = case / "system/controlDict"
    settings.write_text(settings.read_text().replace("binary", form))
    foam(case, "icoFoam")
    decompose(shutil.copytree(case, tmp_path / "cases/b"))
    found = load(tmp_path / "cases")
    np.testing.assert_array_equal(*found.values)
    assert (found.description.field_names, parameters(found)) == (("U_x", "U_y", "p"), {})
    assert not any(given.per_trajectory for given in found.description.inputs)
    places, inputs = geometry(found)[0], found.dataset.inputs()[1]
    np.testing.assert_array_equal(inputs["patch_movingWall"], places[:, 1] > 0.095)
    foam(case, "foamToVTK", "-no-point-data")
    theirs = load(case / "VTK")
    assert theirs.description.dt == pytest.approx(0.025)
    order = [theirs.description.field_names.index(name) for name in ("U_x", "U_y", "p")]
    np.testing.assert_allclose(theirs.values[0][:, order], found.values[0], atol=1e-6)


@pytest.mark.slow
@with_openfoam
def test_the_example_predicts_an_unsolved_cavity(tmp_path):
    example = Path(__file__).parents[2] / "examples/openfoam_cavity.py"
    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"error of U: (\S+)", done.stdout)[1]) < 0.1
    flow = pv.read(next(tmp_path.glob("*/flow/flow_00019.vtu"))).cell_data_to_point_data()
    line = flow.streamlines("U", start_position=(0.06, 0.05, 0.005), max_length=0.3).points
    # It circles the vortex, which lies below the lid.
    turned = np.unwrap(np.arctan2(line[:, 1] - 0.07, line[:, 0] - 0.06))
    assert np.ptp(turned) > 2 * np.pi
    assert any(tmp_path.glob("*/streamlines.png"))
