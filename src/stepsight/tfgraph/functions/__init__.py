"""The traced functions of a pipeline's stages: reading, cutting and vectorising them."""
