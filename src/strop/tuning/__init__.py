"""The tuner: it searches each kernel's schedules, times them, and keeps the winners in a tuning file."""
