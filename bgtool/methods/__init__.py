"""The ways to make branches. `registry.py` lists them, and `method.py` says what each must give."""
