"""The statistics: arrays in, named results out. Nothing here knows of AnnData."""
