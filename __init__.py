"""glidepool: pilot jobs that turn grid CEs and batch systems into one HTCondor pool.

The Python API is `glidepool.frontend.api`.
"""
