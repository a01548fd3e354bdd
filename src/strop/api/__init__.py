"""The public functions and classes. They join the compiler to the runtime."""
