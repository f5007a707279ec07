"""From a study in OpenFOAM to the streamlines of a case that was never solved.

The lid-driven cavity is solved at eight viscosities, and one case is left decomposed, as a
parallel run leaves it. It needs OpenFOAM's programs on the path (on Debian: apt install openfoam)
and the extra `mesh`, and takes a few minutes.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import matplotlib.pyplot as plt
import numpy as np
import pyvista

VISCOSITIES, NEW_VISCOSITY = np.geomspace(5e-4, 1e-2, 8), 1.8e-3
SIDE, FRAMES, DT = 0.1, 20, 0.025
WALLS = "movingWall {{ type {}; }} fixedWalls {{ type {}; }} frontAndBack {{ type empty; }}"
FILES = {
    "system/blockMeshDict": f"""scale {SIDE};
        vertices ((0 0 0) (1 0 0) (1 1 0) (0 1 0) (0 0 0.1) (1 0 0.1) (1 1 0.1) (0 1 0.1));
        blocks (hex (0 1 2 3 4 5 6 7) (20 20 1) simpleGrading (1 1 1));
        boundary (
            movingWall {{ type wall; faces ((3 7 6 2)); }}
            fixedWalls {{ type wall; faces ((0 4 7 3) (2 6 5 1) (1 5 4 0)); }}
            frontAndBack {{ type empty; faces ((0 3 2 1) (4 5 6 7)); }}
        );""",
    "system/controlDict": f"""application icoFoam; startFrom startTime; startTime 0;
        stopAt endTime; endTime {FRAMES * DT}; deltaT {DT / 10};
        writeControl timeStep; writeInterval 10; writeFormat binary;""",
    "system/decomposeParDict": "numberOfSubdomains 4; method simple; simpleCoeffs { n (2 2 1); }",
    "system/fvSchemes": """ddtSchemes { default Euler; } gradSchemes { default Gauss linear; }
        divSchemes { default Gauss linear; } laplacianSchemes { default Gauss linear orthogonal; }
        interpolationSchemes { default linear; } snGradSchemes { default orthogonal; }""",
    "system/fvSolution": """solvers {
            "p.*" { solver PCG; preconditioner DIC; tolerance 1e-7; }
            U { solver smoothSolver; smoother symGaussSeidel; tolerance 1e-7; }
        }
        PISO { nCorrectors 2; pRefCell 0; pRefValue 0; }""",
    "0/U": "dimensions [0 1 -1 0 0 0 0]; internalField uniform (0 0 0);\n"
    f"boundaryField {{ {WALLS.format('fixedValue; value uniform (1 0 0)', 'noSlip')} }}",
    "0/p": "dimensions [0 2 -2 0 0 0 0]; internalField uniform 0;\n"
    f"boundaryField {{ {WALLS.format('zeroGradient', 'zeroGradient')} }}",
}


def foam(case: Path, *words: str) -> None:
    # Debian's programs find their settings only through this variable.
    environment = {"WM_PROJECT_DIR": "/usr/share/openfoam"} | dict(os.environ)
    subprocess.run(words, cwd=case, env=environment, stdout=subprocess.DEVNULL, check=True)


def set_up(case: Path, viscosity: float) -> Path:
    transport = {"constant/transportProperties": f"nu [0 2 -1 0 0 0 0] {viscosity:.4g};"}
    for name, text in (FILES | transport).items():
        kind = {"0/U": "volVectorField", "0/p": "volScalarField"}.get(name, "dictionary")
        (file := case / name).parent.mkdir(parents=True, exist_ok=True)
        header = f"version 2.0;\nformat ascii;\nclass {kind};\nobject {file.name};"
        file.write_text(f"FoamFile\n{{\n{header}\n}}\n{text}\n")
    foam(case, "blockMesh")
    return case


def decompose(case: Path) -> None:
    foam(case, "decomposePar", "-time", "0:")
    for folder in case.glob("0.*"):
        shutil.rmtree(folder)


def pdeloom(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "pdeloom", *map(str, words)], check=True)


def last_frame(file: Path) -> pyvista.UnstructuredGrid:
    reader = pyvista.get_reader(file)
    reader.set_active_time_point(reader.number_time_points - 1)
    return reader.read()[0]


def draw_streamlines(flow: pyvista.UnstructuredGrid, axes: plt.Axes) -> None:
    seeds = pyvista.Line((0.06, 0.005, 0.005), (0.06, 0.07, 0.005), resolution=11)
    lines = flow.cell_data_to_point_data().streamlines_from_source(
        seeds, "U", max_length=2 * SIDE, max_step_length=0.2
    )
    for line in lines.cell:
        axes.plot(*line.points[:, :2].T, color="C0", linewidth=0.8)
    axes.set(xlim=(0, SIDE), ylim=(0, SIDE), aspect=1, xticks=[], yticks=[])


def main() -> None:
    folder = Path(mkdtemp(prefix="cavity-", dir="."))
    for number, viscosity in enumerate(VISCOSITIES):
        foam(set_up(folder / f"cases/case{number}", viscosity), "icoFoam")
    decompose(folder / "cases/case3")

    pdeloom("import", folder / "cases", "--out", folder / "data")
    # An unsolved case has one frame, so the model reads one.
    settings = ["history=1", "steps=1500", "engine=plain", "name=cavity"]
    pdeloom("train", "mesh-quick", "--data", folder / "data", *settings)
    new, out = set_up(folder / "new", NEW_VISCOSITY), folder / "flow.pvd"
    pdeloom("predict", "models:/cavity/latest", "--input", new, "--steps", FRAMES, "--out", out)

    # Only now is the new case solved, to see how good the prediction was.
    foam(new, "icoFoam")
    (new / "new.foam").touch()
    flows = {"pdeloom": last_frame(out), "icoFoam": last_frame(new / "new.foam")}
    figure, panels = plt.subplots(1, 2, figsize=(8, 4.6), layout="constrained")
    for (name, flow), axes in zip(flows.items(), panels, strict=True):
        draw_streamlines(flow, axes)
        axes.set_title(f"{name}, nu = {NEW_VISCOSITY:g}, t = {FRAMES * DT:g}")
    figure.savefig(folder / "streamlines.png")
    predicted, solved = (flow.cell_data["U"] for flow in flows.values())
    error = np.linalg.norm(predicted - solved) / np.linalg.norm(solved)
    print(f"Relative L2 error of U: {error:.3f}\nPicture: {folder / 'streamlines.png'}")


if __name__ == "__main__":
    main()
