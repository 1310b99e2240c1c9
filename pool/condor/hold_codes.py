"""The codes and subcodes by which a held job's ad says why it is held."""

BY_PERSON = 1
TRANSFER_OF_OUTPUT = 12
TRANSFER_OF_INPUT = 13
AT_SUBMISSION = 15
SPOOLING = 16
BY_STARTD = 21
BY_SYSTEM_POLICY = 26
OUT_OF_RESOURCES = 34
BY_HOOK = 48
AT_NODE = (6, 7, 8, TRANSFER_OF_OUTPUT, TRANSFER_OF_INPUT)
"""The job would not start, a standard stream would not open, or its files would not travel."""

# Subcodes. The first two are HTCondor's own, so that retry_request_memory and retry_request_disk
# work.
OVER_MEMORY = 102
OVER_DISK = 104
OUTLIVED_PILOTS = 7001
PLUGIN_FAILED = 1 << 8
"""A transfer plug-in's exit code 1, which HTCondor shifts to tell it from an errno."""

HELD_FOR_DATA = (
    f"HoldReasonCode =?= {TRANSFER_OF_INPUT} && isString(GlidepoolData)"
    " && isUndefined(GlidepoolGivenUp) && GlidepoolPart =!= false"
)
"""True of a held part of a dataset that the factory is about to send elsewhere, or give up on."""
