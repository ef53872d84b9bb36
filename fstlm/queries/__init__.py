"""Questions about what follows an output, and about what lies behind one."""
