"""How elements travel to and from the caches: as chunks, as bytes, and through calls to Python."""
