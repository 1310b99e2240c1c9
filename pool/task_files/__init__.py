"""The access point's side of a task's files: its inputs as submitted, and its results.

A submission makes a `store` and copies its `inputs` there. Before each attempt the job's shadow
runs the `hook`, which points HTCondor at those copies and at an inbox. When the results have
arrived, the `receiver` has `delivery` move them to their places and write the `record`. Only then
does HTCondor learn that the job has ended.
"""
