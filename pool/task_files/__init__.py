"""The access point's side of a task's files: inputs as they were at submission, and results put in their places.

A submission makes a `store` and copies its `inputs` there. Before each attempt the job's shadow runs the `hook`,
which points HTCondor at those copies and at an inbox. When the results have arrived, the `receiver` has `delivery`
move them to their places and write the `record`; only then does HTCondor learn that the job has ended.
"""
