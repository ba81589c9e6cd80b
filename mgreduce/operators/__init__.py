"""Each reduction declared once: its partial, merge and finalize."""
