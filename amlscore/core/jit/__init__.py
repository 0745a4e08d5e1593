"""Numba compilation: the kernel decorators, their cache and LLVM intrinsics."""
