"""Output that a solver writes as a snapshot per time: VTK, XDMF, Exodus, OpenFOAM and CSV.

A reader gives each time's pieces. `joining` makes one mesh or grid of them, `point_order` puts
the values in the order of the first time, and `scratch` keeps them on disk as arrays over time.
All that needs VTK runs in `worker`, a process of its own, since VTK can crash.
"""
