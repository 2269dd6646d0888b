"""Views of a trace: the timeline's zoom index, totals, and the Chrome trace export."""
