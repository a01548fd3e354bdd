"""Profiles for people: measured, stored, explained, drawn and compared."""
