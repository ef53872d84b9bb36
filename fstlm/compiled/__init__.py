"""What the compiled parts of the engine are written with: structs, tables, maps and kernels."""
