"""Using a pool from another machine: `client` sends each call, and `agent` answers as that user.

Calls and answers are those of `factory.protocol.wire`, a line each. Either may be followed by a
tar archive.
"""
