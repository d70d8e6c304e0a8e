"""Reads pairs from files and datasets. Its public names are in `maskdec.data.pairs`.

It lives outside the `maskdec` package, whose import loads torch, so that looking at a file takes no time.

A file goes through three steps: `files` picks the reader of its format, which gives a `Table` of cells; `headers`
takes the column names off its top; and `pairs` takes the source and the target from the columns that `columns` chooses.
"""
