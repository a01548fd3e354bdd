"""Measures where a run's time goes: Strop's own profile, and Arm NN's event reports and timeline protocol."""
