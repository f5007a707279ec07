"""Users' files into datasets, and datasets into other layouts. See docs/importing.md.

A container opens a file as named arrays. Conventions and a format say what they and their axes
mean. `SourceFiles` joins the files into one described source, which `convert` stores, audits and
splits.
"""
