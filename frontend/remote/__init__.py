"""Using a pool from another machine: `client` puts each call there, and `agent` answers it as that user.

Calls and answers are those of `factory.protocol.wire`, a line each. Either may be followed by a tar archive.
"""
