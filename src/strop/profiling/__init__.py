"""Events, reports and the timeline protocol."""
