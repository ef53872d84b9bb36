"""The tools with which the search's compiled code is written.

A function marked `@kernel` or `@compiled` is compiled by Numba, with its annotations as its
signature. Python can call only a kernel. Their data are classes marked `@layout`, whose annotated
fields are shared with Python. A `Table` is a list of rows that grows, and every index into one is
checked, in every run. `ask` calls a Python method from compiled code, and lets its exceptions pass.

Three things to know before you edit compiled code:

- Numba fixes a module's constants when it compiles, so a test can patch only those that Python
  copies into a struct, such as a `Policy`.
- Numba fails on a call inside `:=`.
- Any edit to a file with compiled code makes the next run compile everything again.
"""
