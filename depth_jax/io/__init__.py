"""Files in and out: photos, depth maps, video, tables and pictures, and the one safe way to write them."""
