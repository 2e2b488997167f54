"""From photos to metres."""
