"""Finding macros that a submit file uses but does not define."""

import re

from glidepool.frontend.submission import queue_statements, submit_text
from glidepool.frontend.submission.submit_text import Source

_BUILT_IN = {
    *("cluster", "clusterid", "process", "procid", "jobid", "node"),
    *("step", "row", "item", "itemindex"),
    *("year", "month", "day", "submit_time", "submit_file", "spool", "dollar"),
    *("arch", "opsys", "opsysver", "opsysandver", "opsysmajorver", "islinux", "iswindows"),
    *("job", "retry", "dagmanjobid"),
}
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")
_DEFINITION = re.compile(r"(?m)^[ \t]*([\w.]+)[ \t]*@?=")
_USE = re.compile(r"(?<!\$)\$\((\w+)\)")  # but not $$(name), which the node fills in


def warn_of_undefined(given: Source) -> list[str]:
    """A warning for each such macro, since HTCondor replaces it with nothing and says nothing."""
    text = "\n".join((_COMMENT.sub("", given.text), *given.assignments, given.queue_line()))
    defined = {name.lower() for name in _DEFINITION.findall(text)}
    defined |= _BUILT_IN | queue_statements.variables(text)
    first_uses = {use[1]: use.start() for use in reversed(list(_USE.finditer(text)))}
    warnings = []
    for name, position in first_uses.items():
        if name.lower() in defined:
            continue
        line = submit_text.line_number(text, position)
        warning = f"line {line}: nothing defines $({name}), so it is empty"
        if name.lower().startswith("proc"):
            warning += "; the job's number is $(Process)"
        warnings.append(warning)
    return warnings
