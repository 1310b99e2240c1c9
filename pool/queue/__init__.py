"""The border around the queue. HTCondor's job states and ClassAd text about jobs stay in here.

The factory sees an `interface.Queue`, which is our own schedd or an existing pool. Commands, which work
only on our own, use `schedd.Schedd`. Both say which jobs they mean with a `selection.Selection`.
"""
