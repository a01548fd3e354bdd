"""Estimates the speed of Strop and LiteRT on Arm cores, from what an emulator executes."""
