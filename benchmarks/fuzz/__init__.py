"""Feeds Strop's readers damaged files. Each must be read or refused: a crash, a hang or a traceback is a finding."""
