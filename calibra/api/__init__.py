"""What Python programs call: run, open, emulate and minimize. Each module loads only what it needs."""
