"""The results format and all that is rendered from it. Nothing here imports a framework."""
