"""XDMF as meshio, FEniCS, OpenGeoSys and codes on grids lay it out."""

import h5py
import meshio
import numpy as np
import pytest

from tests.importers.snapshots import (
    FRAMES,
    assert_is_the_wave,
    geometry,
    triangles,
    vtk_in_this_process,  # noqa: F401
    wave,
)

POINTS, CELLS = triangles()
MIDDLES = POINTS[CELLS].mean(1)
LINK = (
    '<xi:include {} xpointer="xpointer('
    "//Grid[@Name='mesh']/*[self::Topology or self::Geometry])\"/>"
)


class Writer:
    def __init__(self, folder):
        self.folder, self.count = folder, 0

    def item(self, values, selection=""):
        self.count += 1
        with h5py.File(self.folder / "data.h5", "a") as file:
            file[str(self.count)] = values
        sizes = " ".join(map(str, np.shape(values)))
        return f'<DataItem Dimensions="{sizes}" Format="HDF">data.h5:/{self.count}</DataItem>'

    def shape(self, cells=CELLS, kind="Triangle"):
        return (
            f'<Topology TopologyType="{kind}">{self.item(cells)}</Topology>'
            f'<Geometry GeometryType="XY">{self.item(POINTS)}</Geometry>'
        )

    def save(self, body, name="u.xdmf", head=""):
        (self.folder / name).write_text(
            f'{head}<Xdmf Version="3.0" xmlns:xi="http://www.w3.org/2001/XInclude">'
            f"<Domain>{body}</Domain></Xdmf>"
        )
        return self.folder / name


@pytest.fixture
def writer(tmp_path):
    (tmp_path / "run").mkdir()
    return Writer(tmp_path / "run")


def attribute(items, name="u", more='Center="Node"'):
    return f'<Attribute Name="{name}" {more}>{items}</Attribute>'


def series(step):
    grids = "".join(f'<Grid><Time Value="{t}"/>{step(t)}</Grid>' for t in range(FRAMES))
    return f'<Grid GridType="Collection" CollectionType="Temporal">{grids}</Grid>'


@pytest.mark.parametrize(("on_cells", "form"), [(False, "HDF"), (True, "HDF"), (False, "XML")])
def test_from_meshio(load, tmp_path, monkeypatch, on_cells, form):
    monkeypatch.chdir(tmp_path)
    with meshio.xdmf.TimeSeriesWriter("u.xdmf", form) as file:
        file.write_points_cells(POINTS, [("triangle", CELLS)])
        for t in range(FRAMES):
            data = {"cell_data": {"u": [wave(MIDDLES, t)]}}
            file.write_data(t, **data if on_cells else {"point_data": {"u": wave(POINTS, t)}})
    assert_is_the_wave(found := load(tmp_path / "u.xdmf"))
    assert (found.grid.points, *geometry(found)[1:]) == ((128, 1, 30) if on_cells else (81, 1, 32))


def mesh_first(w):
    frames = series(lambda t: LINK.format("") + attribute(w.item(wave(POINTS, t))))
    return w.save(f'<Grid Name="mesh">{w.shape()}</Grid>{frames}')


def mesh_in_another_file(w):
    w.save(f'<Grid Name="mesh">{w.shape()}</Grid>', "mesh.xdmf")
    link = LINK.format('href="mesh.xdmf"')
    return w.save(series(lambda t: link + attribute(w.item(wave(POINTS, t))))).parent


def a_file_for_each_time(w):
    for t in range(FRAMES):
        values = attribute(w.item(wave(POINTS, t)))
        w.save(f'<Grid><Time Value="{t}"/>{w.shape()}{values}</Grid>', f"u_{t}.xdmf")
    return w.save(f"<Grid>{w.shape()}</Grid>", "mesh.xdmf").parent


def checkpoint(w):
    """FEniCS numbers the values by degree of freedom."""
    dof, shape = np.random.default_rng(0).permutation(81), w.shape()
    dofs = w.item(dof[CELLS].reshape(-1, 1))
    about = 'ItemType="FiniteElementFunction" ElementFamily="CG" ElementDegree="1" '
    about += 'ElementCell="triangle" Center="Other"'

    def step(t):
        return shape + attribute(dofs + w.item(wave(POINTS, t)[np.argsort(dof), None]), more=about)

    return w.save(series(step))


def slab(w):
    """OpenGeoSys has mixed cells, one array for all times, and includes by position."""
    shape, values = w.shape(np.insert(CELLS, 0, 4, 1).ravel(), "Mixed"), w.item(ALL_TIMES)
    links = "".join(f'<xi:include xpointer="element(/1/1/1/1/{n})"/>' for n in (2, 3))

    def step(t):
        selected = values.replace("</", f"|{t} 0:1 1:1 81:{FRAMES} 81</")
        return (links if t else shape) + attribute(selected)

    return w.save(series(step))


def hyperslabs_and_references(w):
    """As PETSc writes, but with cells counted from 1."""
    cells = f'<DataItem ItemType="Function" Function="$0 - 1">{w.item(CELLS + 1)}</DataItem>'
    times = f'<DataItem Dimensions="{FRAMES}">{" ".join(map(str, range(FRAMES)))}</DataItem>'
    shape = f'<Topology Type="Triangle">{cells}</Topology><Geometry Type="X_Y">'
    shape += f"{w.item(POINTS[:, 0])}{w.item(POINTS[:, 1])}</Geometry>"
    links = '<Topology Reference="/Xdmf/Domain/Topology"/>'
    links += '<Geometry Reference="XML">/Xdmf/Domain/Geometry</Geometry>'
    slabs = (
        f'<DataItem ItemType="HyperSlab"><DataItem Dimensions="3 2">{t} 0 1 1 1 81</DataItem>'
        f"{w.item(ALL_TIMES)}</DataItem>"
        for t in range(FRAMES)
    )
    grids = "".join(f"<Grid>{links}{attribute(one)}</Grid>" for one in slabs)
    listed = f'<Time TimeType="List">{times}</Time>'
    return w.save(
        f'{shape}<Grid GridType="Collection" CollectionType="Temporal">{listed}{grids}</Grid>'
    )


def ranks(w):
    def piece(cells, t):
        return f"<Grid>{w.shape(cells)}{attribute(w.item(wave(POINTS, t)))}</Grid>"

    return w.save(series(lambda t: piece(CELLS[:50], t) + piece(CELLS[50:], t)))


ALL_TIMES = wave(POINTS, np.arange(FRAMES)[:, None])
LAYOUTS = [mesh_first, mesh_in_another_file, a_file_for_each_time, checkpoint, slab, ranks]


@pytest.mark.parametrize("layout", [*LAYOUTS, hyperslabs_and_references])
def test_each_layout_gives_one_mesh_and_all_frames(load, writer, layout):
    assert_is_the_wave(found := load(layout(writer)))
    assert (found.grid.points, *geometry(found)[1:]) == (81, 1, 32)


def test_a_series_for_each_function_and_a_static_array_are_one_run(load, writer):
    static = attribute(writer.item(POINTS[:, 0] ** 2), "k")
    body = f'<Grid Name="mesh">{writer.shape()}{static}</Grid>'
    body += series(lambda t: LINK.format("") + attribute(writer.item(wave(POINTS, t))))
    body += series(lambda t: writer.shape() + attribute(writer.item(t * POINTS), "v"))
    assert_is_the_wave(found := load(writer.save(body)))
    assert found.description.field_names == ("u", "v_x", "v_y")
    np.testing.assert_allclose(found.dataset.inputs()[0]["k"], POINTS[:, 0] ** 2)


def test_a_regular_grid_in_raw_binary(load, writer):
    x, y = np.meshgrid(1 + np.arange(5) / 4, np.arange(3) / 2)
    values = np.array([wave(np.stack([x, y], -1), time) for time in range(FRAMES)], ">f4")
    values.tofile(writer.folder / "u.bin")
    shape = '<Topology TopologyType="2DCoRectMesh" Dimensions="3 5"/><Geometry Type="Origin_DxDy">'
    shape += "<DataItem>0 1</DataItem><DataItem>0.5 0.25</DataItem></Geometry>"
    item = '<DataItem Format="Binary" Endian="Big" Dimensions="3 5" Seek="{}">u.bin</DataItem>'
    found = load(writer.save(series(lambda t: shape + attribute(item.format(60 * t)))))
    assert_is_the_wave(found)
    assert (found.grid.kind, found.grid.shape) == ("2D", (5, 3))


@pytest.mark.parametrize(
    ("head", "content", "cause"),
    [
        ('<!DOCTYPE Xdmf [<!ENTITY e SYSTEM "../other.txt">]>', "&e;", "draws on another file"),
        ("", '<xi:include href="../other.txt"/>', "not beside or below"),
        ("", '<DataItem Format="Binary">../other.txt</DataItem>', "not beside or below"),
        ("", '<DataItem Format="HDF">../other.txt:/u|0:1:1:1</DataItem>', "not beside or below"),
        ("", '<DataItem Reference="//Attribute/DataItem"/>', "nested over"),
        ("", '<DataItem ItemType="Function" Function="print(1)"/>', "Function other than"),
        ("", "<DataItem>1 2 3</DataItem>", "3 values for 81 points"),
    ],
)
def test_other_files_code_and_loops_are_refused(refusal, writer, tmp_path, head, content, cause):
    (tmp_path / "other.txt").write_text("1")
    file = writer.save(series(lambda _: writer.shape() + attribute(content)), head=head)
    assert cause in refusal(file)
