"""The store: a journal that takes each run at once, and zarr arrays that it is published to."""
