"""Methods that reduce a template's frames to one vector: one file each, one registry."""
