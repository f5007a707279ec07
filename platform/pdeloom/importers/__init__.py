"""Users' files into datasets, and datasets into other layouts. See docs/importing.md.

A container opens a file as named arrays; a format says what their axes mean; `Intake` joins the
files into one described source; `convert` stores, audits and splits it.
"""
