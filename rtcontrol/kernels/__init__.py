"""What is behind `rtcontrol.jit`: compiling a kernel, keeping its machine code on disk, and loading that code."""
